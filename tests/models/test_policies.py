import asyncio
import json
import time
from email.utils import formatdate
from urllib.parse import quote

import pytest

from cameleer_llm import Message, Model, ModelError, TextDelta, Usage
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.models.common import APIS, WEATHER, ask, until

both_ways = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture
def waits(monkeypatch):
    """The retry policy's waits, recorded and skipped."""
    recorded = []

    class Clock:
        @staticmethod
        async def sleep(seconds):
            recorded.append(seconds)

    monkeypatch.setattr("cameleer_llm.policies.retry.asyncio", Clock)
    return recorded


def chat(sim, **options):
    return Model(sim.endpoint("openai-chat"), **options)


# Retries


@pytest.mark.parametrize("fault", [*map(Fault, (408, 409, 425, 429, 500, 503, 529)), Fault(reset=True)])
async def test_a_passing_fault_is_retried(sim, waits, fault):
    sim.script(fault, fault, "Third time")
    reply = await chat(sim).complete("Hi")
    assert (reply.text, len(reply.failed_attempts)) == ("Third time", 2)


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 413, 422])
async def test_a_lasting_fault_is_not(sim, waits, status):
    sim.default = Fault(status)
    with pytest.raises(ModelError) as failure:
        await chat(sim).complete("Hi")
    assert (failure.value.status, sim.count) == (status, 1)


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic", "gemini"])
async def test_an_exhausted_quota_is_not_retried(sim, waits, api):
    sim.default = Fault(429, quota=True)
    with pytest.raises(ModelError) as failure:
        await Model(sim.endpoint(api)).complete("Hi")
    assert (failure.value.kind, sim.count) == ("quota", 1)


async def test_back_off_doubles_with_jitter_up_to_ten_seconds(sim, waits):
    sim.default = Fault(500)
    with pytest.raises(ModelError, match="All 8 attempts failed"):
        await chat(sim, max_retries=7).complete("Hi")
    for wait, ceiling in zip(waits, [0.5, 1, 2, 4, 8, 10, 10], strict=True):
        assert 0.75 * ceiling <= wait <= ceiling
    assert waits[-1] != waits[-2]


@pytest.mark.parametrize("api", ["openai-chat", "anthropic", "gemini"])
async def test_each_retry_after_is_obeyed(sim, waits, api):
    sim.script(Fault(429, retry_after=1), Fault(429, retry_after=5))
    await Model(sim.endpoint(api)).complete("Hi")
    assert 1 <= waits[0] < 2 and 5 <= waits[1] < 6


async def test_other_hints_are_obeyed(sim, waits):
    sim.script(
        Verbatim("", status=429, headers={"retry-after-ms": "2500", "retry-after": "3"}),
        Verbatim("", status=503, headers={"retry-after": formatdate(time.time() + 30, usegmt=True)}),
        Verbatim("", status=400, headers={"x-should-retry": "true", "retry-after": "soon"}),
        Verbatim("", status=500, headers={"x-should-retry": "false"}),
    )
    with pytest.raises(ModelError):
        await chat(sim, max_retries=9).complete("Hi")
    assert 2.5 <= waits[0] < 3 and 20 < waits[1] < 31 and len(waits) == 3


@pytest.mark.parametrize(("asked", "options"), [(600, {}), (5, {"request_timeout": 2})])
async def test_a_wait_past_the_deadline_is_not_made(sim, waits, asked, options):
    sim.script(Fault(429, retry_after=asked))
    with pytest.raises(ModelError) as failure:
        await chat(sim, **options).complete("Hi")
    assert (failure.value.retry_after, waits) == (asked, [])


# Fallbacks


async def test_the_final_error_lists_every_attempt(sim, waits):
    sim.script(Fault(503, "Down"), Fault(503, "Still down"), Fault(401, "Who?"), Fault(400, "No such model"))
    fallbacks = ",".join(
        quote(sim.endpoint(api, f"{api}-model"), safe=":?=") for api in ("anthropic", "gemini")
    )
    with pytest.raises(ModelError) as failure:
        await Model(f"{sim.endpoint('openai-chat')}&maxRetries=1&fallbackModels={fallbacks}").complete("Hi")
    assert [(each.model, each.status, each.message) for each in failure.value.attempts] == [
        ("custom/sim-model", 503, "Down"),
        ("custom/sim-model", 503, "Still down"),
        ("anthropic/anthropic-model", 401, "Who?"),
        ("gemini/gemini-model", 400, "No such model"),
    ]
    assert all(each.message in str(failure.value) for each in failure.value.attempts)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("ending", ["error", "cut", "reset"])
async def test_a_stream_falls_back_until_its_first_content(sim, api, ending):
    sim.script(Answer(then=ending), "From the fallback")
    model = Model(sim.endpoint(api), max_retries=0, fallback_models=[sim.endpoint("anthropic", "other")])
    reply = await ask(model, streamed=True)
    assert (reply.text, reply.model, len(reply.failed_attempts)) == ("From the fallback", "other", 1)


@pytest.mark.parametrize("api", APIS)
async def test_no_second_answer_is_spliced_in(sim, waits, api):
    sim.script(Fault(500), Answer("Half", then="error"))
    seen = []
    with pytest.raises(ModelError) as failure:
        async with Model(sim.endpoint(api), fallback_models=sim.endpoint("gemini")).stream("Hi") as stream:
            async for text in stream.text():
                seen.append(text)
    assert ("".join(seen), sim.count, len(failure.value.attempts)) == ("Half", 2, 2)


async def test_a_fallback_takes_over_in_mid_conversation(sim):
    sim.script(Answer(reasoning="Hm", tool_calls=[("weather", {"city": "Oslo"})]), Fault(529), "Clear")
    model = Model(
        sim.endpoint("anthropic"), max_retries=0, fallback_models=sim.endpoint("gemini", "gemini-3.5-flash")
    )
    first = await model.complete("Hi", tools=[WEATHER])
    second = await model.complete(
        ["Hi", first.message, Message.tool(first.tool_calls[0].id, "ok")], tools=[WEATHER]
    )
    assert (second.text, second.provider) == ("Clear", "gemini")


async def test_a_fallback_inherits_the_prompt_but_no_secret_and_nothing_it_would_refuse(sim, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "its-own-key")
    sim.script(Fault(400))
    model = chat(
        sim,
        system_message="Rules",
        max_tokens=77,
        temperature=0.2,
        additional_header={"X-Team": "a"},
        additional_body_property={"user": "u"},
        fallback_models=sim.endpoint("anthropic", "claude-opus-5", api_key=None),
    )
    await model.complete("Hi", seed=1)
    sent = sim.requests[1]
    assert (sent.body["system"][0]["text"], sent.body["max_tokens"]) == ("Rules", 77)
    assert sent.headers["x-api-key"] == "its-own-key"
    assert not {"authorization", "x-team"} & set(map(str.lower, sent.headers))
    assert (
        chat(sim, fallback_models="groq/x").pipeline.targets[1].base_url == "https://api.groq.com/openai/v1"
    )


# The cache


@pytest.mark.parametrize("first", [False, True])
@both_ways
async def test_a_hit_is_free_and_the_same_turn(sim, first, streamed):
    sim.script(Answer("Once", reasoning="Hm", tool_calls=[("weather", {"city": "Oslo"})]))
    model = Model(sim.endpoint("anthropic", "claude-haiku-4-5"), response_cache="exact")
    paid = await ask(model, streamed=first, tools=[WEATHER])
    free = await ask(model, streamed=streamed, tools=[WEATHER])
    assert (free.message, free.turn_id, free.finish) == (paid.message, paid.turn_id, "tool_calls")
    assert (free.usage, free.cost, free.source, sim.count) == (Usage(), 0, "cache", 1)
    assert paid.cost > 0
    paid.tool_calls[0].arguments["city"] = free.tool_calls[0].arguments["city"] = "Changed"
    assert (await model.complete("Hi", tools=[WEATHER])).tool_calls[0].arguments == {"city": "Oslo"}


async def test_the_key_covers_everything_that_is_sent(sim):
    sim.default = "{}"
    model = Model(sim.endpoint("openai-chat", "llama"), response_cache="exact")
    variations = [
        {},
        {"system": "A"},
        {"tools": [WEATHER]},
        {"temperature": 0},
        {"reasoning_effort": "low"},
        {"output": dict[str, int]},
        {"output": dict[str, str]},
        {"additional_body_property": {"num_ctx": 1}},
        {"additional_body_property": {"num_ctx": 2}},
        {"messages": [{"role": "user", "content": "Hi", "name": "al"}]},
    ]
    for variation in variations * 2:
        await ask(model, **variation)
    assert sim.count == len({request.raw for request in sim.requests}) == len(variations)


@both_ways
@pytest.mark.parametrize(
    "spoiled",
    [
        Fault(500),
        Answer("Half", then="cut"),
        Answer("Half", finish="length"),
        Answer("No", finish="content_filter"),
        Answer(""),
        Answer(tool_calls=[("weather", "{")]),
    ],
)
async def test_a_failed_or_cut_reply_is_never_cached(sim, streamed, spoiled):
    sim.script(spoiled, "Whole")
    model = chat(sim, response_cache="exact", max_retries=0)
    await asyncio.gather(ask(model, streamed=streamed), return_exceptions=True)
    assert (await ask(model, streamed=streamed)).text == "Whole"


async def test_an_abandoned_stream_is_not_cached(sim):
    sim.script(Answer("One two three", chunk_delay=0.05), "Whole")
    model = chat(sim, response_cache="exact")
    async with model.stream("Hi") as stream:
        assert isinstance(await anext(aiter(stream)), TextDelta)
    assert (await model.complete("Hi")).text == "Whole"


async def test_the_oldest_goes_first_and_entries_expire(sim, monkeypatch):
    model = chat(sim, response_cache="exact", response_cache_size=2)
    sources = [(await model.complete(prompt)).source for prompt in "ababcba"]
    assert [source == "cache" for source in sources] == [False, False, True, True, False, True, False]
    monkeypatch.setattr("cameleer_llm.policies.cache.monotonic", lambda: time.monotonic() + 301)
    assert (await model.complete("a")).source == "provider"


# Coalescing


@pytest.mark.parametrize("pattern", [[False], [True], [False, True], [True, False]])
@pytest.mark.parametrize("cache", ["off", "exact"])
async def test_fifty_identical_calls_make_one_request(sim, pattern, cache):
    sim.default = Answer("One for all", delay=0.05, input_tokens=9, output_tokens=3)
    model = Model(sim.endpoint("anthropic", "claude-haiku-4-5"), coalesce=True, response_cache=cache)
    leader, *followers = await asyncio.gather(
        *(ask(model, streamed=pattern[n % len(pattern)]) for n in range(50))
    )
    assert (sim.count, leader.usage, leader.source) == (1, Usage(9, 3), "provider")
    assert {(r.text, r.turn_id, r.usage, r.cost, r.source) for r in followers} == {
        ("One for all", leader.turn_id, Usage(), 0, "coalesced")
    }
    await model.complete("Hi")
    assert sim.count == (1 if cache == "exact" else 2)


@both_ways
async def test_a_cancelled_leader_does_not_fail_its_followers(sim, streamed):
    sim.script(Answer("Still here", delay=0.2))
    model = chat(sim, coalesce=True)
    leader, follower = (asyncio.create_task(ask(model, streamed=streamed)) for _ in range(2))
    await until(lambda: sim.count)
    leader.cancel()
    assert ((await follower).text, sim.count) == ("Still here", 1)


async def test_a_late_follower_gets_the_stream_from_its_start(sim):
    sim.script(Answer("One two three four", chunk_delay=0.03))
    model = chat(sim, coalesce=True)
    async with model.stream("Hi") as leader:
        await anext(leader.text())
        follower = asyncio.create_task(ask(model, streamed=True))
        await asyncio.sleep(0)
    assert ((await follower).text, sim.count) == ("One two three four", 1)


@both_ways
async def test_the_call_ends_when_its_last_caller_leaves(sim, streamed):
    sim.script(Answer("Endless", then="stall"), "Fresh")
    model = chat(sim, coalesce=True)
    callers = [asyncio.create_task(ask(model, streamed=streamed)) for _ in range(3)]
    await until(lambda: sim.count)
    for caller in callers:
        caller.cancel()
    await until(lambda: sim.requests[0].disconnected)
    assert (await model.complete("Hi")).text == "Fresh"


async def test_followers_share_a_failure_each_with_its_own_error(sim):
    sim.script(Fault(400, "No", delay=0.05))
    model = chat(sim, coalesce=True)
    errors = await asyncio.gather(*(model.complete("Hi") for _ in range(3)), return_exceptions=True)
    assert [(error.status, len(error.attempts)) for error in errors] == [(400, 1)] * 3
    assert (len(set(map(id, errors))), sim.count) == (3, 1)


async def test_a_whole_call_is_not_failed_by_a_stream_that_broke_midway(sim):
    sim.script(Answer("Half", then="cut", delay=0.05), "Whole")
    model = chat(sim, coalesce=True)
    streamed, whole = await asyncio.gather(ask(model, streamed=True), ask(model), return_exceptions=True)
    assert isinstance(streamed, ModelError) and whole.text == "Whole"


# Embeddings


@pytest.mark.parametrize(
    ("api", "options", "largest"),
    [
        ("openai-embeddings", {"provider": "openai"}, 2048),
        ("openai-responses", {}, 96),
        ("azure", {}, 2048),
        ("gemini", {"model": "gemini-embedding-001"}, 100),
        ("vertex", {"model": "gemini-embedding-2"}, 100),
        ("vertex", {"model": "text-embedding-005"}, 250),
        ("ollama", {}, 256),
    ],
)
async def test_embeddings_are_batched_and_stay_in_order(sim, waits, api, options, largest):
    texts = [f"text {n}" for n in range(2 * largest + 1)]
    model = Model(sim.endpoint(api, **options))
    sim.script(Fault(503))
    result = await model.embed(texts, dimensions=4)
    assert (sim.count, len(result.vectors), len(result.failed_attempts)) == (4, len(texts), 1)
    for position in (0, largest, -1):
        assert result.vectors[position] == pytest.approx(
            (await model.embed(texts[position], dimensions=4)).vectors[0]
        )
    assert len(result.vectors[0]) == 4 and (
        "gemini" in result.model or result.usage.input_tokens >= len(texts)
    )


async def test_long_texts_are_split_by_size(sim):
    await Model(sim.endpoint("openai-embeddings", provider="openai")).embed(["word " * 4000] * 20)
    assert sorted(len(request.body["input"]) for request in sim.requests) == [5, 15]


async def test_embeddings_are_cached_and_checked(sim):
    model = Model(sim.endpoint("openai-embeddings"), response_cache="exact", max_retries=0)
    paid, free = [await model.embed(["a", "b"]) for _ in range(2)]
    assert (free.vectors, free.usage, sim.count) == (paid.vectors, Usage(), 1)
    sim.script(Verbatim(json.dumps({"data": [{"embedding": [1.0]}]})))
    with pytest.raises(ModelError, match="1 vectors for 2 texts"):
        await model.embed(["c", "d"])
    with pytest.raises(ModelError, match=r"texts\[1\] is empty"):
        await model.embed(["a", ""])
    with pytest.raises(ModelError, match="has no embeddings"):
        await Model(sim.endpoint("anthropic")).embed("a")
