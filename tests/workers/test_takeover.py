"""Workers that are really killed, or stopped past their leases, on both databases."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from cameleer_llm.testing import Answer
from tests.agent.common import REFUND, once_then_done
from tests.engine.support import until
from tests.gateway.keyed import STORE, key
from tests.workers.support import PATIENCE, is_alive, pause, started, write_routes

LEASES = [f"-pcamel.{name}=2000" for name in ("main.sourceLease", "saga.lease", "agent.lease")]
ROUTES = """
- from:
    uri: timer:t?delay=0&period=100&includeMetadata=true
    steps:
      - to: bean:pid
      - setBody: {simple: '${body} ${exchangeProperty.CamelTimerCounter}'}
      - to: BACKEND/tick
- from: {uri: 'timer:once?delay=0&repeatCount=1', steps: [to: 'BACKEND/once']}
- from: {uri: 'file:in?initialDelay=0&delay=50', steps: [to: 'BACKEND/file']}
- from:
    uri: platform-http:/trip
    steps:
      - setBody: {constant: trip}
      - saga: {compensation: 'BACKEND/undo', steps: [to: 'BACKEND/hold', to: 'BACKEND/book']}
- from:
    uri: ai-tool:refund?tags=shop&parameter.order_id=string&parameter.amount=number
    steps: [to: 'bean:pid', to: 'BACKEND/pay']
- from:
    uri: platform-http:/ask
    steps:
      - setBody: {constant: Refund it}
      - agent: {model: 'MODEL', tags: shop, onComplete: 'BACKEND/done'}
"""


@pytest.mark.parametrize("fault", [pytest.param("kill", marks=pytest.mark.slow), "pause"])
async def test_a_sibling_takes_over_timers_folders_sagas_and_runs(store, backend, sim, fault):
    may_answer = asyncio.Event()

    async def answer(call):
        if call.path == "/hold":
            await may_answer.wait()
        return {}

    def bodies(path):
        return [call.body for call in backend.to(path)]

    def ticks_of(pid):
        return [body for body in bodies("/tick") if body.startswith(f"{pid} ")]

    backend.answer = answer
    sim.script(Answer(tool_calls=[REFUND]), Answer("Too late", delay=PATIENCE), "Done")
    write_routes(ROUTES.replace("BACKEND", backend.url).replace("MODEL", sim.endpoint("anthropic")))
    async with started("--workers", "2", "--store", store, *LEASES) as server:
        await until(lambda: bodies("/tick") and bodies("/once"), PATIENCE)
        victim = int(bodies("/tick")[-1].split()[0])
        trip, ask = [
            asyncio.ensure_future((await server.client_of(victim)).post(p)) for p in ("/trip", "/ask")
        ]
        await until(lambda: bodies("/hold") and sim.count == 2, PATIENCE)
        if fault == "kill":
            os.kill(victim, signal.SIGKILL)
        else:
            await pause(victim, store)
        may_answer.set()
        Path("x").write_text("x")
        Path("x").rename("in/x")

        await until(lambda: bodies("/undo") and bodies("/done") and bodies("/file"), PATIENCE)
        await until(lambda: bodies("/tick")[-1] not in ticks_of(victim), PATIENCE)
        if fault == "pause":
            os.kill(victim, signal.SIGCONT)
            assert (await trip).status == 503
            await server.logs("timer:t has stopped in this process")
        else:
            await server.logs("is ready", times=3)
        ticks = len(bodies("/tick"))
        await until(lambda: len(bodies("/tick")) > ticks + 2, PATIENCE)
        ask.cancel()
        await asyncio.gather(trip, ask, return_exceptions=True)

    numbers = [body.split()[1] for body in bodies("/tick")]
    assert len(numbers) == len(set(numbers))
    counts = {path: len(bodies(f"/{path}")) for path in ("once", "hold", "book", "undo")}
    assert counts == {"once": 1, "hold": 1, "book": 0, "undo": 1}
    assert (bodies("/pay"), bodies("/done"), bodies("/file")) == ([str(victim)], ["Done"], ["x"])


APPROVED = """
- beans: [{name: keep, type: objects.keep}]
- from:
    uri: ai-tool:refund?tags=shop&approval=true&parameter.order_id=string&parameter.amount=number
    steps: [to: 'bean:pid', to: 'BACKEND/pay']
- from: {uri: 'ai-tool:whose?tags=open', steps: [to: 'bean:pid']}
- from:
    uri: platform-http:/ask
    steps:
      - filter: {simple: "${header.live} == 'yes'", steps: [to: 'bean:keep']}
      - setBody: {constant: Refund it}
      - agent: {model: 'MODEL', tags: shop, onComplete: 'BACKEND/done'}
"""


@pytest.mark.slow
async def test_approvals_and_mcp_work_whichever_worker_is_reached(backend, sim):
    async def ask(pid, live):
        reply = await (await server.client_of(pid)).post("/ask", headers={"live": live})
        return (await reply.json())["pending"][0]["id"]

    async def approve(client, call_id):
        done = len(backend.to("/done"))
        assert (await client.post(f"/calls/{call_id}/approve")).status == 200
        await until(lambda: len(backend.to("/done")) > done, PATIENCE)
        assert backend.to("/done")[-1].body == "Done"
        return int(backend.to("/pay")[-1].body)

    sim.default = once_then_done(REFUND)
    write_routes(APPROVED.replace("BACKEND", backend.url).replace("MODEL", sim.endpoint("anthropic")))
    Path("objects.py").write_text("def keep(variables):\n    variables['live'] = object()\n")
    admin = await key("admin", "--admin", "--tools", "open")
    exposed = "-pcamel.server.mcpEnabled=true", "-pcamel.server.mcpTags=open"
    async with started("--workers", "2", "--store", STORE, *exposed) as server:
        server.headers, (first, second) = admin, server.pids
        # A session that one worker opened goes on at the other.
        accept = {"accept": "application/json, text/event-stream"}
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        for pid, method, params in (first, "initialize", hello), (second, "tools/call", {"name": "whose"}):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            reply = await (await server.client_of(pid)).post("/mcp", json=message, headers=accept)
            assert (reply.status, reply.headers.get("mcp-session-id")) == (200, None)
        assert (await reply.json())["result"]["content"][0]["text"] == str(second)

        for holder, other in (first, second), (second, first):
            assert await approve(await server.client_of(other), await ask(holder, live="yes")) == holder
        # One that is slow for a while does not lose its run to a sibling that cannot go on with it.
        waiting = await ask(first, live="yes")
        client = await server.client_of(second)
        await pause(first, STORE)
        asyncio.get_running_loop().call_later(5, os.kill, first, signal.SIGCONT)
        assert await approve(client, waiting) == first

        waiting = await ask(first, live="no")
        os.kill(first, signal.SIGKILL)
        await until(lambda: not is_alive(first))
        assert await approve(client, waiting) != first
    assert len(backend.to("/pay")) == 4
