import asyncio
import gc
import json
import logging
import socket
import time
from pathlib import Path

import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from cameleer_llm import ConfigError
from cameleer_llm.core.stream import Stream
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.gateway.keyed import configure, endpoint, key, serving, until, usage
from tests.gateway.sdks import FORMATS, HI, OWN_API, PATHS, SDK_ERRORS, gateway
from tests.gateway.test_streams import END, SSE, chunk


def down(model):
    return lambda request: Fault(503) if request.model == model else "Hello"


async def test_a_group_rests_the_endpoint_that_fails(sim):
    sim.default = down("bad")
    configure(f'm = {{ endpoints = ["{endpoint(sim, "bad")}", "{endpoint(sim, "good")}"] }}')
    async with serving() as served:
        for number in range(20):
            response = await served.post("chat", messages=[{"role": "user", "content": f"Q{number}"}])
            assert response.status == 200
    assert 1 <= sum(request.model == "bad" for request in sim.requests) <= 2


async def test_a_fallback_serves_only_keys_that_may_use_it(sim):
    sim.default = down("bad")
    first = endpoint(sim, "bad", maxRetries=0)
    configure(f'spare = "{endpoint(sim, "good")}"\nm = {{ endpoints = ["{first}"], fallbacks = ["spare"] }}')
    wide, narrow = await key("wide"), await key("narrow", "--models", "m")
    async with serving() as served:
        assert (await served.post("chat", narrow)).status >= 500
        assert [request.model for request in sim.requests] == ["bad"]
        response = await served.post("chat", wide)
    assert (response.status, response.headers["x-cameleer-attempts"]) == (200, "2")
    assert response.headers["x-cameleer-model"].endswith("good")


async def test_a_mistyped_fallback_stops_the_start(sim):
    configure(f'spare = "{endpoint(sim)}"\nm = {{ endpoints = ["{endpoint(sim)}"], fallbacks = ["spar"] }}')
    with pytest.raises(ConfigError, match="Did you mean 'spare'"):
        async with serving():
            pass


@pytest.mark.parametrize("answer", [Answer("Late", delay=20), Answer("word " * 200, chunk_delay=0.1)])
async def test_a_hang_up_ends_the_providers_call_and_is_counted(sim, answer):
    sim.default = answer
    configure(f'm = "{endpoint(sim)}"')
    async with serving() as served:
        call = asyncio.create_task(served.post("chat", stream=True))
        await until(lambda: sim.requests)
        await asyncio.sleep(0.3)
        call.cancel()
        await until(lambda: sim.requests[0].disconnected)
    [row] = await usage()
    assert (row["calls"], row["estimated"]) == (1, 1)


async def test_a_model_that_points_at_the_gateway_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    configure(f'm = "llm:chat-completion?provider=custom&model=m&baseUrl=http://127.0.0.1:{port}/v1"')
    async with serving(port=port) as served, asyncio.timeout(10):
        response = await served.post("chat")
    assert response.status >= 500 and b"the gateway itself" in response.raw


@pytest.mark.parametrize("form", FORMATS)
async def test_bad_requests_and_the_operators_bad_key(sim, form):
    sim.default = Fault(401)
    async with gateway(m=endpoint(sim)) as served:
        assert (await served.http.post(PATHS[form], data=b"{")).status == 400
        assert (await served.http.get(PATHS[form])).status == 405
        assert (await served.post(form, model=endpoint(sim))).status == 404
        assert (await served.post(form, model="openai/x?baseUrl=" + sim.url)).status == 404
        assert not sim.requests
        assert (await served.post(form)).status == 502


async def test_embeddings_and_token_counts(sim):
    async with gateway(m=endpoint(sim)) as served:
        async with openai.AsyncOpenAI(base_url=f"{served.url}/v1", api_key="unused") as client:
            packed = await client.embeddings.create(model="m", input=["a", "b"])
            plain = await client.embeddings.create(model="m", input=["a", "b"], encoding_format="float")
        counted = await served.http.post("/v1/messages/count_tokens", json={"model": "m", "messages": HI})
        assert json.loads(await counted.read())["input_tokens"] > 0
    assert packed.data[1].embedding == pytest.approx(plain.data[1].embedding, abs=1e-6)
    assert plain.data[0].embedding != plain.data[1].embedding


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_route_answers_as_a_model(sim, streamed):
    sim.default = "A camel is an animal."
    route = {"from": {"uri": "direct:support", "steps": [{"to": endpoint(sim)}]}}
    await asyncio.to_thread(Path("support.yaml").write_text, json.dumps([route]))
    async with gateway("support.yaml", support="direct:support") as served:
        for sdk in served.sdks.values():
            assert (await sdk.ask("support", streamed=streamed)).text == "A camel is an animal."


@pytest.mark.parametrize("form", FORMATS)
async def test_no_fallback_is_spliced_into_an_answer_that_has_begun(sim, form):
    sim.script(Answer("Half of an answer", then="error"))
    async with gateway(m=endpoint(sim, fallbackModels="simulator/spare")) as served:
        with pytest.raises(SDK_ERRORS):
            await served.sdks[form].ask("m", HI, True)
    assert len(sim.requests) == 1


async def test_each_retry_after_is_waited_out_or_passed_on(sim):
    times = []

    def limited(request):
        times.append(time.monotonic())
        return Fault(429, retry_after=[0.2, 0.5, 300][len(times) - 1])

    sim.default = limited
    async with gateway(m=endpoint(sim, maxRetries=5, retryDelay=1)) as served:
        response = await served.post("chat")
    assert times[1] - times[0] >= 0.2 and times[2] - times[1] >= 0.5
    assert (response.status, response.headers["retry-after"], len(times)) == (429, "300", 3)


@pytest.mark.parametrize("form", FORMATS)
async def test_a_key_that_the_provider_echoes_shows_nowhere(sim, form, caplog):
    planted = "sk-planted-0123456789"
    caplog.set_level(logging.DEBUG)
    model = sim.endpoint(OWN_API[form], apiKey=planted, maxRetries=0)
    async with gateway(m=model) as served:
        for status in (400, 401, 429, 500):
            sim.script(Fault(status, f"The key {planted} is no good."))
            response = await served.post(form)
            assert response.status >= 400 and planted not in f"{response.raw} {response.headers}"
        assert planted not in await (await served.http.get("/metrics")).text()
    assert planted in str(sim.requests[0].headers) and planted not in caplog.text


async def test_a_body_past_the_limit_is_refused_in_the_clients_format(sim):
    async with gateway(m=endpoint(sim)) as served:
        reader, writer = await asyncio.open_connection(*served.url.removeprefix("http://").split(":"))
        writer.write(b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9999999999\r\n\r\n")
        writer.write(b" " * 500_000)
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 5)
        assert b" 413 " in head and b"request_too_large" in await reader.read(1000)
        writer.close()


async def test_a_slow_reader_slows_the_provider():
    frame, frames, sent = chunk({"content": "x" * 50_000}), 4000, 0

    async def flood(request):
        nonlocal sent
        response = web.StreamResponse(headers=SSE)
        await response.prepare(request)
        for _ in range(frames):
            await response.write(frame)
            sent += 1
        return response

    async with (
        RawTestServer(flood) as provider,
        gateway(
            m=f"llm:chat-completion?provider=custom&model=m&baseUrl={provider.make_url('/v1')}"
        ) as served,
        served.http.post(PATHS["chat"], json={"model": "m", "messages": HI, "stream": True}) as response,
    ):
        stalled_at = None
        while stalled_at != sent:
            stalled_at = sent
            await asyncio.sleep(0.3)
        assert stalled_at < frames / 4
        await response.content.readexactly(len(frame) * stalled_at)
        await until(lambda: sent > stalled_at)
        response.close()


async def test_streams_that_end_fail_or_are_left_leave_nothing_behind(sim):
    answers = [
        Verbatim([chunk({"content": "Hi"}), *END], headers=SSE),
        Answer("Hi there", then="reset"),
        Answer("Hi there", then="stall"),
        Fault(400),
    ]
    sim.default = lambda request: answers[int(request.body["messages"][0]["content"])]

    async def call(kind):
        body = {"model": "m", "messages": [{"role": "user", "content": str(kind)}], "stream": True}
        async with served.http.post(PATHS["chat"], json=body) as response:
            await (response.content.readany() if kind == 2 else response.read())

    async with gateway(m=endpoint(sim, maxRetries=0)) as served:
        await call(0)
        tasks = len(asyncio.all_tasks())
        for _ in range(5):
            await asyncio.gather(*map(call, [0, 1, 2, 3] * 10))
        await until(lambda: len(asyncio.all_tasks()) <= tasks)
        gc.collect()
        assert sum(isinstance(each, Stream) for each in gc.get_objects()) == 0


@pytest.mark.parametrize("form", FORMATS)
async def test_conversations_are_spread_and_each_keeps_its_endpoint(sim, form):
    group = [sim.endpoint(OWN_API[form], model=name) for name in ("one", "other")]
    field, kind = ("input", "input_text") if form == "responses" else ("messages", "text")
    later = [{"role": "assistant", "content": "Yes"}, {"role": "user", "content": "Go on"}]
    configure(f"m = {{ endpoints = {json.dumps(group)} }}")
    async with serving() as served:
        for number in range(12):
            marked = [{"type": kind, "text": f"Q{number}", "cache_control": {"type": "ephemeral"}}]
            await served.post(form, **{field: [{"role": "user", "content": marked}]})
            await served.post(form, **{field: [{"role": "user", "content": f"Q{number}"}, *later]})
    models = [request.model for request in sim.requests]
    assert models[::2] == models[1::2] and set(models) == {"one", "other"}


async def test_a_vendor_that_takes_one_system_message_gets_one(sim):
    said = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Be kind."}, *HI]
    async with gateway(m=f"llm:chat-completion?provider=vllm&model=m&baseUrl={sim.url}/v1") as served:
        await served.post("chat", messages=said)
    assert sim.requests[0].body["messages"] == [{"role": "system", "content": "Be brief.\n\nBe kind."}, *HI]


@pytest.mark.parametrize("form", ["chat", "messages"])
async def test_one_model_is_described_and_other_paths_are_refused_in_the_clients_format(sim, form):
    route = {"from": {"uri": "rest:get:/v1/models/mine", "steps": [{"setBody": {"constant": "Mine"}}]}}
    await asyncio.to_thread(Path("mine.yaml").write_text, json.dumps([route]))
    async with gateway("mine.yaml", smart=sim.endpoint("gemini")) as served:
        client = served.sdks[form].api._client
        for name in ("smart", "simulator/demo"):
            assert (await client.models.retrieve(name)).id == name
        with pytest.raises(SDK_ERRORS, match="Did you mean 'smart'") as unknown:
            await client.models.retrieve("smrt")
        with pytest.raises(SDK_ERRORS, match=r"no GET /v1/files.*/v1/messages"):
            await client.get(f"{served.url}/v1/files", cast_to=object)
        assert await (await served.http.get("/v1/models/mine")).text() == "Mine"
    assert unknown.value.status_code == 404
    assert (unknown.value.response.json().get("type") == "error") == (form == "messages")


@pytest.mark.parametrize("piece", [3, 5000, 10**6])
async def test_a_body_arrives_whole_in_pieces_of_any_size(sim, piece):
    prompt = " ".join(map(str, range(min(piece * 100, 100_000))))
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}]}).encode()

    async def pieces():
        for start in range(0, len(body), piece):
            yield body[start : start + piece]

    configure(f'm = "{endpoint(sim)}"')
    async with serving() as served:
        assert (await served.http.post(PATHS["chat"], data=pieces())).status == 200
    assert sim.requests[0].body["messages"][0]["content"] == prompt
