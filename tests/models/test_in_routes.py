"""Model endpoints as steps of a route, and the two commands that call models."""

import asyncio
import json
import re
import subprocess
import sys

import httpx
import pytest

from cameleer_llm import ConfigError, ModelError, Runtime
from cameleer_llm.components.models.thinking import ThinkingFilter
from cameleer_llm.testing import Answer, Fault
from tests.models.common import APIS, CAMELEER, CITY, PNG, PROJECT, serving, until


@pytest.fixture
def route(tmp_path):
    def build(*steps, more=(), **arguments):
        steps = [{"to": step} if isinstance(step, str) else step for step in steps]
        (tmp_path / "route.yaml").write_text(
            json.dumps([{"from": {"uri": "direct:in", "steps": steps}}, *more])
        )
        return Runtime(tmp_path / "route.yaml", store="memory:", **arguments)

    return build


async def send(runtime, body="Hi", **headers):
    async with runtime:
        return await runtime.send("direct:in", body, headers=headers)


async def test_a_turn_that_only_calls_a_tool_does_not_turn_a_conversation_into_text(sim, route):
    call = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    turns = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Seen"},
    ]
    await send(route(sim.endpoint("openai-chat")), turns)
    assert [each["role"] for each in sim.requests[0].body["messages"]] == ["user", "assistant", "tool"]


async def test_an_output_class_is_found_beside_the_routes(sim, route, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_shapes.py").write_text("import msgspec\nclass Town(msgspec.Struct):\n    name: str")
    sim.script('{"name": "Oslo"}')
    assert (
        await send(route(sim.endpoint("openai-chat", output_class="own_shapes:Town")))
    ).body == '{"name": "Oslo"}'
    assert sim.requests[0].body["response_format"]["json_schema"]["name"] == "Town"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("streaming", [False, True])
async def test_every_scheme_answers(sim, route, api, streaming):
    sim.script(Answer("Hello there", input_tokens=9, output_tokens=2))
    message = await send(route(sim.endpoint(api, streaming=streaming)))
    assert (message.body, sim.requests[0].stream) == ("Hello there", streaming)
    assert (message.headers["CamelOpenAITotalTokens"], message.headers["CamelOpenAIFinishReason"]) == (
        11,
        "stop",
    )


async def test_cache_and_cost_headers_describe_the_last_call(sim, route):
    sim.script(
        Answer("A", input_tokens=1000, cache_read_tokens=600, cache_write_tokens=300, output_tokens=10)
    )
    uri = sim.endpoint("anthropic", "claude-haiku-4-5", response_cache="exact", user_message="Same")
    async with route(uri) as runtime:
        paid = (await runtime.send("direct:in")).headers
        free = (await runtime.send("direct:in", headers=paid)).headers
    assert (paid["CamelAiCacheReadTokens"], paid["CamelAiCacheWriteTokens"]) == (600, 300)
    assert paid["CamelAiCost"] == pytest.approx((100 + 600 * 0.1 + 300 * 1.25 + 10 * 5) / 1e6)
    assert (free["CamelAiCost"], free["CamelOpenAITotalTokens"], free["CamelAiSource"]) == (0, 0, "cache")
    assert "CamelAiCacheReadTokens" not in free


async def test_headers_beat_options_which_beat_the_body(sim, route):
    uri = sim.endpoint("openai-chat", "a", user_message="Option", temperature=1, system_message="Rules")
    await send(route(uri))
    await send(route(uri), CamelOpenAIUserMessage="Header", CamelOpenAITemperature=0.0, CamelOpenAIModel="b")
    seen = [
        (r.model, r.body["temperature"], [m["content"] for m in r.body["messages"]]) for r in sim.requests
    ]
    assert seen == [("a", 1, ["Rules", "Option"]), ("b", 0, ["Rules", "Header"])]


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        ({"order": 'a"b'}, {}, '{"order":"a\\"b"}'),
        ("\ufeffCafé".encode(), {}, "Café"),
        ([{"role": "user", "content": "A turn"}], {}, "A turn"),
        (PNG, {"CamelFileName": "dot.png"}, "data:image/png"),
        (b"%PDF", {"Content-Type": "application/pdf"}, "data:application/pdf"),
    ],
)
async def test_a_body_becomes_a_prompt(sim, route, body, headers, expected):
    await send(route(sim.endpoint("openai-chat")), body, **headers)
    content = sim.requests[0].body["messages"][0]["content"]
    assert content == expected or (isinstance(content, list) and expected in str(content))


@pytest.mark.parametrize(("body", "complaint"), [(None, "no prompt"), (PNG, "CamelOpenAIMediaType")])
async def test_a_body_that_is_no_prompt_is_refused(sim, route, body, complaint):
    with pytest.raises(ModelError, match=complaint):
        await send(route(sim.endpoint("openai-chat")), body)


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_schema_from_a_file_even_for_a_list(sim, route, tmp_path, streaming):
    (tmp_path / "cities.json").write_text(json.dumps({"type": "array", "items": CITY}), "utf-8-sig")
    sim.script('{"response": [{"city": "Oslo"}]}')
    uri = sim.endpoint("openai-chat", json_schema="resource:classpath:cities.json", streaming=streaming)
    assert json.loads((await send(route(uri))).body) == [{"city": "Oslo"}]
    assert sim.requests[0].body["response_format"]["json_schema"]["name"] == "camel_schema"


async def test_memory_keeps_the_latest_whole_turns(sim, route):
    sim.script(*(Answer(f"A{n}", reasoning="Hm") for n in range(4)))
    uri = sim.endpoint("anthropic", conversation_memory=True, max_history_messages=5)
    await send(route(*(step for n in range(4) for step in ({"setBody": {"constant": f"Q{n}"}}, uri))))
    assert re.findall(rb'"text":"(\w\d)"', sim.requests[3].raw) == [b"Q1", b"A1", b"Q2", b"A2", b"Q3"]
    assert sim.requests[3].raw.count(b"signature") == 2


async def test_a_chunk_processors_failure_is_handled_once_and_names_its_route(sim, route):
    failed_in = []

    async def note(exchange):
        failed_in.append(exchange.properties["CamelFailureRouteId"])

    failing = {"uri": "direct:chunk", "steps": [{"throwException": {"exceptionType": "KeyError"}}]}
    more = [
        {"route": {"id": "chunk", "from": failing}},
        {"onException": {"exception": ["KeyError"], "steps": [{"to": "mock:note"}]}},
    ]
    uri = sim.endpoint("gemini", chunk_processor="direct:chunk")
    with pytest.raises(KeyError):
        await send(route(uri, more=more, mocks={"mock:note": note}))
    assert failed_in == ["chunk"]


@pytest.mark.parametrize("consumer", ["chunkProcessor", "split"])
async def test_chunks_are_handled_as_they_arrive(sim, route, consumer):
    sim.script(Answer("One two three", then="stall"))
    chunks = []

    async def collect(exchange):
        chunks.append(exchange.body)

    if consumer == "split":
        steps = [
            sim.endpoint("gemini", streaming=True),
            {"split": {"simple": "${body}", "steps": [{"to": "mock:c"}]}},
        ]
    else:
        steps = [sim.endpoint("gemini", chunk_processor="mock:c")]
    call = asyncio.create_task(send(route(*steps, mocks={"mock:c": collect})))
    await until(lambda: "".join(chunks).startswith("One two"))
    call.cancel()
    await until(lambda: sim.requests[0].disconnected)
    assert len(chunks) > 1


async def test_a_stream_that_nobody_reads_is_closed(sim, route):
    sim.script(Answer("One", then="stall"))
    async with route(sim.endpoint("gemini", streaming=True), {"setBody": {"constant": "Other"}}) as runtime:
        assert (await runtime.send("direct:in", "Hi")).body == "Other"
        await until(lambda: sim.requests[0].disconnected)


@pytest.mark.parametrize(
    ("text", "answer", "thought"),
    [
        (" <think>\nWhy < not </thin>?</think>\n\nBecause <think>", "Because <think>", "Why < not </thin>?"),
        (" <thing>", " <thing>", ""),
        ("<thi", "<thi", ""),
        ("<think>Cut off", "", "Cut off"),
    ],
)
def test_thinking_is_stripped_however_it_is_cut(text, answer, thought):
    for size in range(1, len(text) + 1):
        strip = ThinkingFilter(active=True)
        shown = "".join(strip.feed(text[at : at + size]) for at in range(0, len(text), size)) + strip.end()
        assert (shown, strip.thought) == (answer, thought)


async def test_embeddings_and_similarity(sim, route):
    uri = sim.endpoint("openai-embeddings", None, embedding_model="small")
    one = await send(route(uri), "a")
    two = await send(route(uri), ["a", "b"], CamelOpenAIReferenceEmbedding=one.body)
    assert (two.body[0], two.headers["CamelOpenAIEmbeddingCount"]) == (one.body, 2)
    assert two.headers["CamelOpenAISimilarityScore"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("own", "inherits"), [("", True), ("?provider=ollama&baseUrl={}", False), ("?baseUrl={}/other", False)]
)
async def test_the_components_key_stays_with_its_vendor(sim, route, own, inherits):
    defaults = {"apiKey": "component-key", "baseUrl": sim.url, "model": "m"}
    properties = {f"camel.component.openai.{name}": value for name, value in defaults.items()}
    await send(route("openai:chat-completion" + own.format(sim.url), properties=properties))
    assert ("authorization" in sim.requests[0].headers) is inherits


async def test_mistakes_and_missing_keys_stop_the_start(route):
    with pytest.raises(ConfigError, match=r"(?s)route.yaml:1.*Did you mean 'groq'.*'streaming'.*sslProtocol"):
        await send(
            route(*(f"llm:responses?model=m&{o}" for o in ("provider=grok", "streming=1", "sslProtocol=x")))
        )
    keyless = route("llm:chat-completion?provider=ollama&model=m&fallbackModels=groq/m")
    keyless.load()
    with pytest.raises(ConfigError, match="GROQ_API_KEY"):
        await send(keyless)


async def test_a_route_uses_the_configs_vendors(sim, route, tmp_path):
    (tmp_path / "own.toml").write_text(f'[providers.acme]\nbase_url = "{sim.url}"')
    message = await send(route("llm:chat-completion?provider=acme&model=m", config=tmp_path / "own.toml"))
    assert message.headers["CamelAiProvider"] == "acme"


# Commands


def test_the_quickstart_answers_with_no_key_even_behind_a_proxy(tmp_path):
    with serving(PROJECT / "routes/quickstart", tmp_path, HTTP_PROXY="http://127.0.0.1:1") as url:
        answer = httpx.post(f"{url}/ask", content="What is a camel?")
    assert answer.status_code == 200 and "simulat" in answer.text and "What is a camel?" in answer.text


def test_one_variable_points_the_quickstart_elsewhere(sim, tmp_path):
    sim.script("From elsewhere", Fault(401, "A private reason"), Answer("Endless", then="stall"))
    endpoint = sim.endpoint("openai-chat", provider="groq", streaming=True)
    with serving(PROJECT / "routes/quickstart", tmp_path, LLM_ENDPOINT=endpoint) as url:
        assert httpx.post(f"{url}/ask?CamelOpenAIModel=dear", content="Hi").text == "From elsewhere"
        refused = httpx.post(f"{url}/ask", content="Hi")
        with httpx.stream("POST", f"{url}/ask", content="Hi") as streamed:
            assert "Endless".startswith(next(streamed.iter_text()))
        asyncio.run(until(lambda: sim.requests[2].disconnected))
    assert (refused.status_code, sim.requests[0].model) == (
        502,
        "sim-model",
    ) and "private" not in refused.text


def cameleer_ask(*arguments, piped=""):
    return subprocess.run(
        [CAMELEER, "ask", *arguments], input=piped, capture_output=True, text=True, timeout=60
    )


def test_ask_streams_an_answer_to_a_prompt_a_pipe_and_a_file(sim, tmp_path):
    (tmp_path / "dot.png").write_bytes(PNG)
    sim.script(Answer("A [bold]dot", input_tokens=7, output_tokens=3))
    done = cameleer_ask(sim.endpoint("anthropic"), "What", "is", "-ua", tmp_path / "dot.png", piped="this?\n")
    assert (done.returncode, done.stdout) == (0, "A [bold]dot\n") and "7 tokens in, 3 out" in done.stderr
    text, image = sim.requests[0].body["messages"][0]["content"]
    assert (text["text"], image["type"], sim.requests[0].stream) == ("What is\n\nthis?", "image", True)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["groq/m", "Hi"], "GROQ_API_KEY"),
        (["grok/m", "Hi"], "Did you mean"),
        (["simulator/demo"], "no prompt"),
    ],
)
def test_ask_fails_in_one_line(arguments, complaint):
    done = cameleer_ask(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1) and complaint in done.stderr
