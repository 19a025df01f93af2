"""Scripts, records, broken connections and scale."""

import asyncio
import json
import subprocess
import sys
import time

import aiohttp
import pytest

from cameleer_llm.testing import Answer, Fault, Simulator, Verbatim
from cameleer_llm.testing.simulator import server

CHAT = "/v1/chat/completions"
HI = {"model": "sim-model", "messages": [{"role": "user", "content": "Hi"}]}
STREAMED = HI | {"stream": True}


@pytest.fixture
async def http(sim):
    async with aiohttp.ClientSession(sim.url, connector=aiohttp.TCPConnector(limit=0)) as client:
        yield client


def text_of(exchange):
    return json.loads(exchange[1])["choices"][0]["message"]["content"]


def test_steps_are_taken_in_order_and_then_the_default(sim, post):
    sim.script("first", Fault(503), lambda received: received.model)
    assert text_of(post(CHAT, HI)) == "first"
    assert post(CHAT, HI)[0] == 503
    assert text_of(post(CHAT, HI)) == "sim-model"
    assert text_of(post(CHAT, HI)) == 'This answer comes from the simulator. You said: "Hi"'
    sim.default = lambda received: Answer(received.api)
    assert text_of(post(CHAT, HI)) == "openai-chat"
    assert (sim.count, sim.connections) == (5, 1)


def test_a_rejected_request_leaves_the_script_alone(sim, post):
    sim.script("kept")
    assert post(CHAT, HI | {"colour": "red"})[0] == 400
    assert text_of(post(CHAT, HI)) == "kept"
    assert [each.rejected for each in sim.requests] == ["Unknown parameter: 'colour'.", None]


def test_a_request_is_recorded_under_any_prefix(sim, post):
    post(f"/proxy{CHAT}?trace=1", STREAMED, {"X-Team": "blue"})
    [received] = sim.requests
    assert (received.path, received.headers["x-team"]) == (f"/proxy{CHAT}?trace=1", "blue")
    assert received.body == json.loads(received.raw) == STREAMED
    assert post("/v1/unheard-of", HI)[0] == 404


@pytest.mark.parametrize(("bound", "value"), [("MAX_KEPT_REQUESTS", 2), ("MAX_KEPT_BYTES", 200)])
def test_only_the_latest_requests_are_kept(sim, post, monkeypatch, bound, value):
    monkeypatch.setattr(server, bound, value)
    for seed in range(4):
        post(CHAT, HI | {"seed": seed})
    assert [each.body["seed"] for each in sim.requests] == [2, 3]
    assert sim.count == 4


def test_endpoint_uris(sim):
    assert (
        sim.endpoint("openai-chat")
        == f"llm:chat-completion?baseUrl={sim.url}/v1&apiKey=simulated-key&model=sim-model"
    )
    assert sim.endpoint("bedrock", "a:0", system_message="a b&c", streaming=True, apiKey=None) == (
        f"aws-bedrock:converse?baseUrl={sim.url}&region=us-east-1&model=a:0&systemMessage=a%20b%26c&streaming=true"
    )
    with pytest.raises(ValueError, match="openai-chat"):
        sim.endpoint("openai")


@pytest.mark.parametrize(
    "mistake", [{"then": "hang"}, {"finish": "stop"}, {"input_tokens": 1, "cache_read_tokens": 2}]
)
def test_an_impossible_answer_is_an_error(mistake):
    with pytest.raises(ValueError, match=next(iter(mistake))):
        Answer(**mistake)


def test_broken_arguments_are_sent_as_given(sim, post):
    sim.default = Answer(tool_calls=[("look", '{"a":')])
    [call] = json.loads(post(CHAT, HI)[1])["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == '{"a":'
    _, body = post("/v1/models/sim-model:generateContent", {"contents": [{"parts": [{"text": "Hi"}]}]})
    assert json.loads(body)["candidates"][0]["finishReason"] == "MALFORMED_FUNCTION_CALL"


def test_a_cut_reply_ends_cleanly_but_early(sim, post):
    sim.default = Answer("Hello", then="cut")
    _, streamed = post(CHAT, STREAMED)
    assert streamed.endswith(b'{"content":"Hello"},"finish_reason":null}]}\n\n')
    with pytest.raises(json.JSONDecodeError):
        json.loads(post(CHAT, HI)[1])


def test_delays(sim, post):
    sim.script(Answer("one two", delay=0.03, chunk_delay=0.01))
    started = time.monotonic()
    post(CHAT, STREAMED)
    assert time.monotonic() - started >= 0.055


async def test_verbatim_writes_arrive_apart(sim, http):
    sim.script(Verbatim([b"\xe8", b"\xaf\xbb"], status=418, headers={"x-odd": "yes"}))
    async with http.post(CHAT, json=HI) as response:
        assert (response.status, response.headers["x-odd"]) == (418, "yes")
        assert [chunk async for chunk, _ in response.content.iter_chunks() if chunk] == [b"\xe8", b"\xaf\xbb"]


@pytest.mark.parametrize("step", [Fault(reset=True), Answer("Hello", then="reset")])
@pytest.mark.parametrize("body", [HI, STREAMED])
def test_a_reset_is_not_the_clients_disconnect(sim, post, step, body):
    sim.script(step)
    with pytest.raises(ConnectionResetError):
        post(CHAT, body)
    assert not sim.requests[0].disconnected


async def test_a_client_that_leaves_a_stalled_stream_is_noticed(sim, http):
    sim.script(Answer("Hello", then="stall"))
    async with http.post(CHAT, json=STREAMED) as response:
        await response.content.readuntil(b"Hello")
        assert not sim.requests[0].disconnected
    async with asyncio.timeout(5):
        while not sim.requests[0].disconnected:
            await asyncio.sleep(0.005)


async def test_stopping_ends_a_stalled_stream_and_frees_the_port(sim, http):
    sim.script(Answer(then="stall"))
    async with http.post(CHAT, json=STREAMED) as response:
        sim.stop()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    with Simulator(port=sim.port):
        async with http.post(CHAT, json=HI) as response:
            assert response.status == 200


async def test_a_thousand_connections_at_once(sim, http):
    resource = pytest.importorskip("resource")
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2200:
        pytest.skip("needs 2,200 open files")
    sim.default = Answer("Hello", then="stall")
    responses = await asyncio.gather(*(http.post(CHAT, json=STREAMED) for _ in range(1000)))
    assert {response.status for response in responses} == {200}
    assert sim.connections == 1000
    for response in responses:
        response.close()


def test_a_64_megabyte_body(sim, post):
    status, _ = post(CHAT, HI | {"messages": [{"role": "user", "content": "x" * 64 * 2**20}]})
    assert status == 200
    assert len(sim.requests[0].raw) > 64 * 2**20


def test_importing_needs_neither_pytest_nor_botocore():
    code = "import sys, cameleer_llm.testing; print({'pytest', 'botocore'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
