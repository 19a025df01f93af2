"""The cache and coalescing in a real Redis. Two Models share nothing but Redis, as two processes do."""

import asyncio
import logging
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
import msgspec
import pytest
import redis

from cameleer_llm import Agent, ConfigError, Model, ModelError, Runtime, tool
from cameleer_llm.config import load_config
from cameleer_llm.policies import outages, shared
from cameleer_llm.testing import Answer, Fault
from tests.engine.support import until
from tests.gateway import keyed
from tests.models.common import WEATHER, ask

STALL = Answer("never ends", then="stall")


@pytest.fixture
def cache(redis_server, monkeypatch, tmp_path):
    """A client of the Redis that every model in the test uses. A busy machine must not pass for an outage."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAMELEER_CACHE", f"{redis_server.url}?socket_timeout=20")
    monkeypatch.setattr(outages, "_health", {})  # An earlier test's server may have had this port.
    with redis.Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture
def model(sim, cache):
    return lambda **options: Model(sim.endpoint("openai-chat"), **{"response_cache": "exact"} | options)


def is_followed(cache):
    return any(cache.hexists(key, "followed") for key in cache.keys("*:flight:*"))


def once(condition, step):
    """A step that the simulator holds back. It has a thread of its own."""

    def wait(_):
        deadline = time.monotonic() + 30
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.01)
        return step

    return wait


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_copy_is_free_and_keeps_its_turn_id(sim, model, streamed):
    sim.script(Answer("Näher", tool_calls=[("weather", {"city": "Oslo"})], reasoning="Hm"))
    paid = await ask(model(), streamed=streamed, tools=[WEATHER])
    for copy in [await ask(model(), streamed=each, tools=[WEATHER]) for each in (False, True)]:
        assert (copy.source, copy.cost, copy.usage.total_tokens) == ("cache", 0, 0)
        assert (copy.turn_id, copy.message, copy.raw) == (paid.turn_id, paid.message, paid.raw)
    assert (sim.count, paid.source) == (1, "provider")


def test_embeddings_and_typed_output_through_the_sync_facade(sim, model):
    class City(msgspec.Struct):
        name: str

    with model() as one, model() as other:
        vectors = one.embed_sync(["a", "b"]).vectors
        assert other.embed_sync(["a", "b"]).vectors == vectors
        sim.script('{"name": "Oslo"}')
        assert [each.complete_sync("Where?", output=City).output for each in (one, other)] == [
            City("Oslo")
        ] * 2
    assert sim.count == 2


async def test_endpoints_and_scopes_that_differ_share_nothing(sim, model, cache, monkeypatch):
    others = [
        {},
        {"model": "other"},
        {"base_url": f"{sim.url}/openai/v1"},
        {"temperature": 0.5},
        {"additional_body_property": {"logit_bias": {50256: -100}}},
        {"system_message": "Be brief"},
        {"api_key": "another-secret"},
        {"additional_header": {"X-Team": "secret-team"}},
        {"fallback_models": [sim.endpoint("anthropic")]},
        {"fallback_models": [sim.endpoint("anthropic", apiKey="fallback-secret")]},
    ]
    for expected in ("provider", "cache"):
        assert {(await ask(model(**each))).source for each in others} == {expected}
        assert (await ask(model(), scope="bob")).source == expected
        for key in ("one-secret", "two-secret"):
            monkeypatch.setenv("OPENAI_API_KEY", key)
            uri = sim.endpoint("openai-chat", apiKey=None, provider="openai", responseCache="exact")
            assert (await ask(Model(uri))).source == expected
    stored = [*cache.keys(), *cache.mget(cache.keys("*:answer:*"))]
    assert not any(b"secret" in each or b"simulated-key" in each for each in stored)


async def test_a_model_with_its_own_http_client_keeps_to_memory(model, cache):
    async with httpx.AsyncClient() as client:
        own = model(http_client=client)
        assert [(await ask(own)).source for _ in range(2)] == ["provider", "cache"]
    assert cache.keys() == []


async def test_the_oldest_goes_first_and_everything_expires(sim, model, cache, monkeypatch):
    small = model(response_cache_size=2, response_cache_ttl=100, coalesce=True)
    sources = [(await ask(small, prompt)).source[0] for prompt in "abacba"]
    assert "".join(sources) == "ppcpcp"
    assert len(cache.keys()) == 3
    assert all(0 < cache.pttl(key) <= 100_000 for key in cache.keys("*"))
    cache.flushdb()
    monkeypatch.setattr(shared, "MAX_ANSWER_BYTES", 5000)
    sim.script(Answer("cut", finish="length"), "long" * 2000)
    await ask(small), await ask(small)
    assert cache.keys() == []


@pytest.mark.parametrize(
    "spoil",
    [
        lambda value: b"",
        lambda value: value[:-40],
        lambda value: value.replace(shared.VERSION, b"cameleer-2 "),
        lambda value: value.replace(b'"message"', b'"massage"'),
    ],
)
async def test_an_unreadable_value_is_a_miss_and_is_replaced(model, cache, spoil):
    await ask(model())
    (key,) = cache.keys("*:answer:*")
    cache.set(key, spoil(cache.get(key)))
    assert [(await ask(model())).source for _ in range(2)] == ["provider", "cache"]


async def test_coalescing_alone_shares_a_call_and_caches_nothing(sim, model, cache):
    sim.script(once(lambda: is_followed(cache), Answer("cut", finish="length")))
    models = [model(response_cache="off", coalesce=True) for _ in range(2)]
    replies = await asyncio.gather(*map(ask, models))
    assert sorted(reply.source for reply in replies) == ["coalesced", "provider"]
    assert (await ask(models[0])).source == (await ask(models[1])).source == "provider"


@pytest.mark.parametrize("failure", [Fault(400), Answer("half an answer", then="cut")])
async def test_followers_carry_on_when_the_leader_fails(sim, model, cache, failure):
    sim.script(once(lambda: is_followed(cache), failure), "fine")
    calls = [ask(model(coalesce=True, max_retries=0), streamed=True) for _ in range(3)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert Counter(isinstance(each, ModelError) or each.text for each in outcomes) == {True: 1, "fine": 2}
    assert sim.count == 2


async def test_a_follower_carries_on_when_redis_dies(sim, model, cache, redis_server):
    sim.script(STALL, "fine")
    async with model(coalesce=True).stream("Hi"):
        follower = asyncio.create_task(ask(model(coalesce=True)))
        await until(lambda: is_followed(cache))
        redis_server.stop()
        assert (await follower).text == "fine"


async def test_agents_that_share_a_turn_do_its_effect_once(sim, model):
    refunds = []

    @tool
    def refund(order: str) -> str:
        """Pays back."""
        refunds.append(order)
        return "paid"

    sim.script(Answer(tool_calls=[("refund", {"order": "EU-1"})]), "Done")
    for _ in range(2):
        async with Agent(model(), tools=[refund], store="sqlite:///state.db") as agent:
            assert (await agent.run("Refund EU-1")).text == "Done"
    assert (refunds, sim.count) == (["EU-1"], 2)


async def test_a_hang_up_cancels_a_call_only_if_no_other_process_waits(sim, model, cache):
    sim.script(STALL, once(lambda: leader.done(), "shared"))
    async with model(coalesce=True).stream("Hi"):
        pass
    await until(lambda: sim.requests[0].disconnected and not cache.keys())
    leader = asyncio.create_task(ask(model(coalesce=True)))
    await until(lambda: sim.count == 2)
    follower = asyncio.create_task(ask(model(coalesce=True)))
    await until(lambda: is_followed(cache))
    leader.cancel()
    assert ((await follower).text, sim.count) == ("shared", 2)


async def test_a_live_leader_keeps_its_lease(sim, model, cache, monkeypatch):
    monkeypatch.setattr(shared, "LEASE_MS", 2000)
    sim.script(STALL)
    async with model(coalesce=True).stream("Hi"):
        (flight,) = cache.keys("*:flight:*")
        ends = cache.pexpiretime(flight)
        await until(lambda: cache.pexpiretime(flight) > ends)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
async def test_followers_take_over_from_a_process_that_dies_or_hangs(sim, model, cache, fault):
    sim.script(STALL, "fine")
    program = f"""
from cameleer_llm import Model
from cameleer_llm.policies import shared
shared.LEASE_MS = 600
Model({sim.endpoint("openai-chat")!r}, response_cache="exact", coalesce=True).complete_sync("Hi")
"""
    with subprocess.Popen([sys.executable, "-c", program]) as leader:
        try:
            await until(lambda: sim.count, 60)
            leader.send_signal(fault)
            replies = await asyncio.gather(*(ask(model(coalesce=True), streamed=n % 2) for n in range(4)))
        finally:
            leader.kill()
    assert ({reply.text for reply in replies}, sim.count) == ({"fine"}, 2)
    assert len({key.split(b":")[2] for key in cache.keys("*")}) == 1


async def test_a_hundred_calls_over_three_gateways_make_one_request(sim, cache):
    keyed.configure(f'm = "{keyed.endpoint(sim, coalesce="true", responseCache="exact")}"')
    sim.default = once(lambda: is_followed(cache), Answer("one two three", chunk_delay=0.01))
    async with AsyncExitStack() as stack:
        starts = [stack.enter_async_context(keyed.serving_in_a_process()) for _ in range(3)]
        gateways = await asyncio.gather(*starts)

        async def post(number, streamed):
            body = {
                "model": "m",
                "messages": [{"role": "user", "content": f"{streamed}"}],
                "stream": streamed,
            }
            async with gateways[number % 3].http.post("/v1/chat/completions", json=body) as reply:
                assert (reply.status, reply.headers["x-cameleer-model"]) == (200, "custom/priced")
                return reply.headers["x-cameleer-cache"], await reply.read()

        for count, streamed in enumerate((False, True), 1):
            replies = await asyncio.gather(*(post(number, streamed) for number in range(100)))
            assert (sim.count, Counter(state for state, _ in replies)["miss"]) == (count, 1)
            assert all(b"three" in body and body.endswith(b"[DONE]\n\n") == streamed for _, body in replies)
            if not streamed:
                bodies = [msgspec.json.decode(body) | {"usage": None} for _, body in replies]
                assert all(body == bodies[0] for body in bodies)
                assert len({body for state, body in replies if state != "miss"}) == 1


async def test_routes_share_it(sim, cache):
    uri = sim.endpoint("anthropic", responseCache="exact")
    Path("ask.yaml").write_text(f"- from: {{uri: 'direct:ask', steps: [to: '{uri}']}}")
    for source in ("provider", "cache"):
        async with Runtime("ask.yaml") as runtime:
            assert (await runtime.send("direct:ask", "Hi")).headers["CamelAiSource"] == source


@pytest.mark.parametrize("in_redis", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
async def test_copies_report_what_was_dropped(sim, cache, monkeypatch, in_redis, streamed):
    if not in_redis:
        monkeypatch.delenv("CAMELEER_CACHE")
    keyed.configure(f'm = "{sim.endpoint("anthropic", responseCache="exact", coalesce="true")}"')
    sim.script(Answer("Hello", delay=0.05))
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "flavour": 1, "stream": streamed}
    async with keyed.serving() as gateway:

        async def post():
            async with gateway.http.post("/v1/chat/completions", json=body) as reply:
                await reply.read()
                return reply.headers.get("x-cameleer-dropped")

        assert [*await asyncio.gather(post(), post()), await post()] == ["flavour"] * 3
    assert sim.count == 1


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_follower_reports_the_usage_of_a_leader_that_left(sim, streamed):
    model = Model(sim.endpoint("openai-chat"), coalesce=True)
    sim.script(once(lambda: leader.done(), Answer("Hello", output_tokens=7)))
    leader, *followers = [asyncio.create_task(ask(model, streamed=streamed)) for _ in range(3)]
    await until(lambda: sim.count)
    leader.cancel()
    replies = await asyncio.gather(*followers)
    assert sorted((each.source, each.usage.output_tokens) for each in replies) == [
        ("coalesced", 0),
        ("provider", 7),
    ]


@pytest.mark.parametrize("hangs", [False, True])
async def test_an_outage_is_bypassed_and_service_returns(model, redis_server, monkeypatch, caplog, hangs):
    monkeypatch.setenv("CAMELEER_CACHE", f"{redis_server.url}?socket_timeout=0.3")
    monkeypatch.setattr(outages, "PROBE_SECONDS", 0.02)
    scripts, run = [], outages.RedisLink.run
    monkeypatch.setattr(outages.RedisLink, "run", lambda *given: scripts.append(given[1]) or run(*given))
    redis_server.process.send_signal(signal.SIGSTOP) if hangs else redis_server.stop()
    async with model(coalesce=True) as cached:
        await asyncio.gather(*(ask(cached, f"Number {number}") for number in range(40)))
        scripts.clear()
        assert [(await ask(cached)).source for _ in range(5)] == ["provider"] * 5
        assert set(scripts) <= {outages._NOTHING}, "no call waits for a server that is known to be down"
        redis_server.process.send_signal(signal.SIGCONT) if hangs else redis_server.start()
        await until(lambda: "is back" in caplog.text)
        async with asyncio.timeout(30):
            while (await ask(cached)).source != "cache":
                pass
    assert len([each for each in caplog.records if each.levelno >= logging.WARNING]) == 2


async def test_a_full_server_still_gives_its_answers(model, cache, caplog):
    await ask(model())
    cache.config_set("maxmemory", 1)
    assert [(await ask(model(), prompt)).source for prompt in ("New", "New", "Hi")] == [
        "provider",
        "provider",
        "cache",
    ]
    assert caplog.text.count("maxmemory") == 1


async def test_passwords_and_unix_sockets(model, redis_server, monkeypatch, caplog):
    path = redis_server.folder / "socket"
    redis_server.restart("--unixsocket", str(path), "--requirepass", "right/secret")
    for url, source in [
        (f"unix://:right%2Fsecret@{path}", "provider"),
        (f"redis://:right%2Fsecret@127.0.0.1:{redis_server.port}", "cache"),
        (f"redis://:wrong-secret@127.0.0.1:{redis_server.port}", "provider"),
    ]:
        monkeypatch.setenv("CAMELEER_CACHE", f"{url}?socket_timeout=20")
        async with model() as each:
            assert (await ask(each)).source == source
    assert "password" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1",
        "redis://:se/cret@127.0.0.1",
        "redis://127.0.0.1:1/cret",
        "redis://127.0.0.1:1?cret=1",
        "redis://:#cret@127.0.0.1:1",
        "redis://me:?cret@127.0.0.1:1",
    ],
)
def test_a_bad_url_is_refused_without_being_shown(sim, monkeypatch, url):
    monkeypatch.setenv("CAMELEER_CACHE", url)
    with pytest.raises(ConfigError, match="A Redis URL is") as caught:
        Model(sim.endpoint("openai-chat"), coalesce=True)
    assert "cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "advice"),
    [("cache = true", "responseCache=exact"), ('[models]\ncache = "redis://127.0.0.1:1"', "top of the file")],
)
def test_a_misplaced_setting_is_explained(tmp_path, text, advice):
    (tmp_path / "cameleer.toml").write_text(text)
    with pytest.raises(ConfigError, match=advice):
        load_config(tmp_path / "cameleer.toml")


async def test_a_file_that_was_merely_found_cannot_name_the_cache(
    sim, model, cache, redis_server, monkeypatch
):
    monkeypatch.delenv("CAMELEER_CACHE")
    Path("cameleer.toml").write_text(f'cache = "{redis_server.url}?socket_timeout=20"')
    with pytest.raises(ConfigError, match="names a cache"):
        model()
    await ask(model(response_cache="off"))
    assert cache.keys() == []
    await ask(model(config="cameleer.toml"))
    assert cache.keys()
    assert "redis:" not in repr(load_config())
