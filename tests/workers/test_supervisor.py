"""`cameleer run --workers N`, as real processes."""

import asyncio
import os
import re
import signal
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from cameleer_llm.server.gateway.metrics import MAX_SERIES, Sum
from tests.engine.support import until
from tests.gateway.keyed import configure, endpoint
from tests.servers import free_port
from tests.workers.support import is_alive, launched, started, write_routes

TWO = "--workers", "2"
IN_MEMORY = """
- beans: [{name: seen, type: MemoryIdempotentRepository}]
- from: {uri: 'direct:a', steps: [idempotentConsumer: {simple: x, idempotentRepository: seen, steps: []}]}
"""


async def chat(client, model="m"):
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
    reply = await client.post("/v1/chat/completions", json=body)
    return reply.status, await reply.text()


async def scrape(client):
    families = text_string_to_metric_families(await (await client.get("/metrics")).text())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


async def test_workers_share_a_port_and_their_metrics_and_a_dead_one_is_replaced(sim):
    port, answered = free_port(), ("cameleer_requests_total", "200", "m")
    itself = f"llm:chat-completion?baseUrl=http://127.0.0.1:{port}/v1&model=loop&apiKey=k"
    configure(f'm = "{endpoint(sim)}"\nloop = "{itself}"')
    write_routes()
    async with started(*TWO, "--config", "gateway.toml", "--port", str(port)) as server:
        first, second = pids = server.pids
        assert server.log.count("Listening on") == 1
        for pid, calls in zip(pids, (2, 3), strict=True):
            client = await server.client_of(pid)
            assert [(await chat(client))[0] for _ in range(calls)] == [200] * calls
        before = await scrape(await server.client_of(first))
        assert before == await scrape(await server.client_of(second))
        assert before[answered] == before["cameleer_request_seconds_count", "m"] == 5
        assert sum(v for k, v in before.items() if k[0] == "cameleer_provider_calls_total") == sim.count == 5

        os.kill(first, signal.SIGKILL)
        await server.logs("is ready", times=3)
        assert f"(pid {first}) was ended by signal 9" in server.log
        client = await server.client_of(server.pids[0])
        assert await scrape(client) == before
        await chat(client)

        # One that is asked to stop hands in its last figures.
        await chat(await server.client_of(second))
        os.kill(second, signal.SIGTERM)
        await server.logs("is ready", times=4)
        assert (await scrape(await server.client_of(server.pids[1])))[answered] == 7

        # Each request is made once and comes back once, whichever worker it comes back to.
        for pid in server.pids:
            assert "from the gateway itself" in (await chat(await server.client_of(pid), "loop"))[1]
        looped = await scrape(await server.client_of(server.pids[0]))
        assert sum(v for k, v in looped.items() if k[0] == "cameleer_requests_total" and "loop" in k) == 2

        async with launched("r.yaml", *TWO, "--port", str(port)) as rival:
            assert await rival.ended() == 1
            assert "already in use" in rival.log


@pytest.mark.slow
@pytest.mark.parametrize("ending, status", [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
async def test_every_worker_drains_and_ends_with_the_supervisor(backend, ending, status):
    may_answer = asyncio.Event()

    async def answer(call):
        await may_answer.wait()
        return web.Response(text="answered")

    backend.answer = answer
    write_routes(f"- from: {{uri: 'platform-http:/slow', steps: [to: '{backend.url}']}}")
    async with started(*TWO) as server:
        requests = [asyncio.ensure_future((await server.client_of(pid)).get("/slow")) for pid in server.pids]
        await until(lambda: len(backend.calls) == 2)
        server.process.send_signal(ending)
        await asyncio.sleep(0.3)
        may_answer.set()
        assert [await (await request).text() for request in requests] == ["answered"] * 2
        assert await server.ended() == status
        await until(lambda: not any(map(is_alive, server.pids)))
    assert not Path(".cameleer").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "route, arguments, complaint",
    [
        ("- from: {uri: 'direct:a', steps: [lgo: hi]}", (), "Unknown step 'lgo'"),
        ("- from: {uri: 'file:r.yaml/in', steps: [log: hi]}", (), "Cannot make the folder"),
        (IN_MEMORY, (), "each would have its own 'seen'"),
        ("", ("--store", "memory:"), "Workers cannot share the store memory:"),
    ],
)
async def test_a_mistake_is_reported_once_and_nothing_starts(route, arguments, complaint):
    write_routes(route)
    async with launched("r.yaml", "--workers", "3", *arguments) as server:
        assert await server.ended() == 1
    assert server.log.count(complaint) == len(server.log.splitlines()) == 1


@pytest.mark.slow
async def test_a_worker_that_keeps_failing_is_tried_ever_less_often():
    write_routes()
    async with started(*TWO) as server:
        first, second = server.pids
        Path("r.yaml").write_text("- lgo")
        os.kill(first, signal.SIGKILL)
        await server.logs("is replaced in", times=2)
        assert re.findall(r"replaced in (\S+)", server.log)[:2] == ["0.25", "0.5"]
        await server.client_of(second)


@pytest.mark.slow
async def test_a_frozen_worker_is_replaced_but_a_suspended_server_is_not():
    write_routes("- from: {uri: 'direct:a', steps: [throttle: {constant: 1}]}")
    async with started(*TWO, "-p", "camel.main.workerTimeout=3s") as server:
        first, second = server.pids
        os.killpg(server.process.pid, signal.SIGSTOP)
        await asyncio.sleep(4)
        os.killpg(server.process.pid, signal.SIGCONT)
        os.kill(first, signal.SIGSTOP)
        await server.logs("is ready", times=3)
        assert re.findall(r"pid (\d+) has been frozen for 3 s", server.log) == [str(first)]
        assert (is_alive(first), is_alive(second)) == (False, True)
        await server.client_of(server.pids[0])
    assert server.log.count("counts for each worker apart") == 1


@pytest.mark.slow
async def test_the_limit_on_messages_is_the_whole_servers():
    write_routes()
    async with started(*TWO, "-p", "camel.main.durationMaxMessages=12") as server:
        async with aiohttp.ClientSession(server.url, headers={"connection": "close"}) as client:
            for _ in range(12):
                assert (await client.get("/pid")).status == 200
        assert await server.ended() == 0
    assert "replaced" not in server.log


def test_the_sum_is_bounded_and_loses_nothing():
    total = Sum()
    for worker in range(3):
        total.add_growth({}, {"requests": {(f"{worker}.{n}", "200"): [1] for n in range(MAX_SERIES)}})
    rows = total.with_gauges_of([])["requests"]
    assert (len(rows), sum(n for (n,) in rows.values())) == (MAX_SERIES + 1, 3 * MAX_SERIES)
