"""The idempotent repository in a real Redis."""

import asyncio
import signal
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
import redis

from cameleer_llm import ConfigError
from cameleer_llm.engine.durable.claims import redis_repositories
from cameleer_llm.store import LeaseLost, StoreError, sagas
from tests.engine.support import serve, server_process, until

STORE = "sqlite:///state.db"
ONCE = "- idempotentConsumer: {simple: '${body}', idempotentRepository: seen, %s steps: [%s]}"
EFFECT = ONCE % ("", "to: 'mock:effect'")
TRIP = ONCE % ("", "saga: {compensation: 'mock:undo', steps: [to: 'mock:book']}")
QUICK = {"camel.saga.lease": 300, "camel.saga.retryDelay": 20}


@pytest.fixture
def client(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture
def bean(redis_server):
    def bean(more="", kind="RedisIdempotentRepository", timeout=20):
        properties = f"repositoryName: orders, url: '{redis_server.url}?socket_timeout={timeout}', {more}"
        return f"- beans: [{{name: seen, type: '{kind}', properties: {{{properties}}}}}]"

    return bean


async def test_workers_share_keys_and_need_no_store(routes, start, bean, client):
    effect = routes.mock("mock:effect")
    camels = "#class:org.apache.camel.component.redis.processor.idempotent.SpringRedisIdempotentRepository"
    async with start(EFFECT, bean(), store=STORE) as one, start(EFFECT, bean(kind=camels)) as other:
        await asyncio.gather(*(each.send("direct:in", key) for each in (one, other) for key in "ab" * 20))
    assert sorted(effect.bodies) == ["a", "b"]
    assert [client.ttl(key) for key in client.keys("*")] == [-1, -1]
    assert not Path("state.db").exists()


@pytest.mark.parametrize(
    ("options", "effects"), [("", 2), ("eager: false,", 2), ("removeOnFailure: false,", 1)]
)
async def test_a_failure_frees_the_key(routes, start, bean, client, options, effects):
    effect = routes.mock("mock:effect", OSError(), None)
    async with start(ONCE % (options, "to: 'mock:effect'"), bean("expiry: 60")) as runtime:
        for _ in range(3):
            with suppress(OSError):
                await runtime.send("direct:in", "k")
    assert len(effect.bodies) == effects
    assert 0 < client.ttl("cameleer:idempotent:orders:k") <= 60


@pytest.mark.parametrize(
    ("memory", "policy", "expiry", "is_safe"),
    [
        ("50mb", "allkeys-lru", 0, False),
        ("50mb", "volatile-lru", 60, False),
        ("50mb", "volatile-lru", 0, True),
        ("50mb", "noeviction", 60, True),
        ("0", "allkeys-lru", 60, True),
    ],
)
async def test_a_server_that_could_evict_is_refused(
    start, bean, redis_server, memory, policy, expiry, is_safe
):
    redis_server.restart(
        "--maxmemory", memory, "--maxmemory-policy", policy, "--rename-command", "CONFIG", ""
    )
    try:
        async with start(EFFECT, bean(f"expiry: {expiry}")) as runtime:
            await runtime.send("direct:in", "k")
    except ConfigError as error:
        assert f"is {policy}. Set maxmemory-policy to noeviction" in str(error)
        assert not is_safe
    else:
        assert is_safe


async def test_a_setting_that_changes_later_is_noticed(start, bean, client):
    async with start(EFFECT, bean()) as runtime:
        client.config_set("maxmemory", "50mb", "maxmemory-policy", "allkeys-lfu")
        with pytest.raises(StoreError, match="maxmemory-policy"):
            await runtime.send("direct:in", "k")


async def test_an_outage_is_a_503_and_service_returns(routes, start, bean, redis_server):
    effect = routes.mock("mock:effect")
    redis_server.stop()
    route = f"- from: {{uri: 'platform-http:/pay', steps: [{EFFECT[2:]}]}}"
    async with serve(start(route, bean())) as http:
        assert ((await http.post("/pay", data="k")).status, effect.bodies) == (503, [])
        redis_server.start()
        assert [(await http.post("/pay", data="k")).status for _ in range(2)] == [200, 200]
    assert len(effect.bodies) == 1


@pytest.mark.parametrize("steps", [EFFECT.replace("effect", "book"), TRIP], ids=["plain", "saga"])
async def test_a_message_refused_by_a_hung_server_is_not_a_duplicate(
    backend, start, bean, redis_server, steps
):
    async with start(steps.replace("mock:", f"{backend.url}/"), bean(timeout=0.5)) as runtime:
        await runtime.send("direct:in", "warm")
        (repository,) = runtime.engine.shared(redis_repositories).values()
        hold = repository.hold

        async def hold_and_hang(key):
            repository.hold, held = hold, await hold(key)
            redis_server.process.send_signal(signal.SIGSTOP)
            return held

        repository.hold = hold_and_hang
        with pytest.raises(StoreError, match="no answer"):
            await runtime.send("direct:in", "k")
        redis_server.process.send_signal(signal.SIGCONT)
        await runtime.send("direct:in", "k")
        assert await runtime.engine.store.run(sagas.unfinished) == []
    assert [(call.path, call.body) for call in backend.calls] == [("/book", "warm"), ("/book", "k")]


async def test_a_lease_is_renewed_and_one_that_was_lost_starts_no_effect(start, bean, client):
    async with start(EFFECT, bean(), properties=QUICK) as runtime:
        (repository,) = runtime.engine.shared(redis_repositories).values()
        name, paused = "cameleer:idempotent:orders:k", await repository.hold("k")
        ends = client.hget(name, "ends")
        await until(lambda: client.hget(name, "ends") > ends)
        assert client.ttl(name) == -1
        client.hset(name, "ends", 1)
        await (await repository.hold("k")).keep()
        with pytest.raises(LeaseLost):
            await paused.keep()
        await paused.release()
        assert await repository.hold("k") is None


async def test_a_killed_workers_saga_is_undone_once_and_frees_its_key(start, bean, backend, redis_server):
    redis_server.restart("--appendonly", "yes", "--appendfsync", "always")
    backend.answer = lambda call: asyncio.sleep(60) if len(backend.calls) == 1 else 200
    steps = TRIP.replace("mock:", f"{backend.url}/")[2:]
    route = f"- from: {{uri: 'platform-http:/trip', steps: [{steps}]}}"
    Path("application.properties").write_text("camel.saga.lease=300\ncamel.saga.retryDelay=20")
    survivor = start(route, bean(), store=STORE)
    async with server_process("test.yaml", "--store", STORE) as doomed, aiohttp.ClientSession() as http:
        asking = asyncio.ensure_future(http.post(f"{doomed.url}/trip", data="k"))
        await until(lambda: backend.calls)
        doomed.kill()
        await asyncio.gather(asking, return_exceptions=True)
    redis_server.stop()
    async with serve(survivor) as http:
        await until(lambda: backend.to("/undo"))
        async with asyncio.timeout(20):
            while (await survivor.engine.store.run(sagas.unfinished))[0].steps:
                await asyncio.sleep(0.01)
            redis_server.start()
            while await survivor.engine.store.run(sagas.unfinished):
                await asyncio.sleep(0.01)
        for _ in range(2):
            assert (await http.post("/trip", data="k")).status == 200
    assert [call.path for call in backend.calls] == ["/book", "/undo", "/book"]


async def test_the_cache_is_the_default_server(routes, start, redis_server, client, monkeypatch):
    declared = "- beans: [{name: seen, type: RedisIdempotentRepository, properties: {repositoryName: a}}]"
    with pytest.raises(ConfigError, match="needs a 'url'"):
        start(EFFECT, declared).load()
    monkeypatch.setenv("CAMELEER_CACHE", redis_server.url)
    async with start(EFFECT, declared) as runtime:
        await runtime.send("direct:in", "k")
    assert client.keys() == [b"cameleer:idempotent:a:k"]
