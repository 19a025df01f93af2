"""Real processes, killed with SIGKILL at seeded random moments. `make crash-campaign` runs it at full length."""

import asyncio
import json
import os
import random
import re
import signal
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer

from cameleer_llm.testing import Answer

KILLS = int(os.environ.get("CAMELEER_KILLS", "15"))
STEPS = [["a", "b"], ["c"]]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and waitid")


def model(request):
    """Pays for two orders at once, then for a third, then answers."""
    run_id, turn = re.search(rb"Pay for ([\w-]+)", request.raw)[1].decode(), request.raw.count(b'"assistant"')
    if turn == len(STEPS):
        return "Done"
    return Answer(tool_calls=[("pay", {"order": f"{run_id}-{step}"}) for step in STEPS[turn]])


@asynccontextmanager
async def back_end():
    """Counts every payment. It deduplicates only when it is given a key."""
    effects, keys = Counter(), set()

    async def pay(request):
        await asyncio.sleep(0.001)
        if (key := request.query.get("key")) not in keys:
            effects[request.query["order"]] += 1
            keys.update([key] if key else [])
        await asyncio.sleep(0.001)
        return web.Response(text="Paid")

    app = web.Application()
    app.router.add_post("/pay", pay)
    async with LoopbackServer(app) as server:
        yield str(server.make_url("")), effects


class Worker:
    def __init__(self, process):
        self.process, self.took = process, None

    async def ready(self):
        assert await self.line() == ["ready"]

    async def live(self, run_id, mode, kill_after=None):
        """The run's status and its unknown orders, or None if the kill came first."""
        self.process.stdin.write(f"{run_id} {mode}\n".encode())
        pid = int((await self.line())[1])
        began = time.monotonic()
        if kill_after is not None:
            await asyncio.sleep(kill_after)
            os.kill(pid, signal.SIGKILL)
        result = None
        while (words := await self.line()) != ["ended"]:
            result, self.took = words[1:], time.monotonic() - began
        self.process.stdin.write(b"\n")
        return result

    async def line(self):
        line = await asyncio.wait_for(self.process.stdout.readline(), 30)
        assert line, "The worker has died"
        return line.decode().split()


@asynccontextmanager
async def worker(sim, url, lease="0.15s"):
    script = Path(__file__).with_name("crash_worker.py")
    arguments = [script, sim.endpoint("openai-chat"), url, "sqlite:///state.db", lease]
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdin=-1, stdout=-1)
    try:
        yield Worker(process)
    finally:
        process.stdin.close()
        await process.wait()


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
async def test_no_crash_repeats_an_effect(sim, mode):
    sim.default, chance = model, random.Random(mode)
    kills, endings = 0, Counter()
    async with back_end() as (url, effects), worker(sim, url) as process:
        await process.ready()
        for number in range(2):
            await process.live(f"warm{number}", mode)
        span = process.took
        for number in range(20 * KILLS):
            run_id = f"run{number}"
            # The first life is killed somewhere in a run's span. Some are killed again as they recover.
            delays = [chance.uniform(0, span), *([chance.uniform(0.1, 0.2 + span)] * (chance.random() < 0.3))]
            for delay in delays:
                kills += await process.live(run_id, mode, delay) is None
            status, *unknown = await process.live(run_id, mode)
            paid = {order: count for order, count in effects.items() if order.startswith(f"{run_id}-")}
            assert set(paid.values()) <= {1}, f"{run_id} repeated an effect"
            if status == "completed":
                assert len(paid) == 3
            else:
                assert (mode, status) == ("plain", "waiting") and unknown, run_id
                assert all(order.startswith(f"{run_id}-") for order in unknown)
            endings[status] += 1
            endings["unknown calls that had happened"] += sum(order in paid for order in unknown)
            if kills >= KILLS:
                break
    print(json.dumps({"mode": mode, "kills": kills, "effects": effects.total(), **endings}))
    assert kills >= KILLS and max(effects.values()) == 1


async def test_eight_processes_racing_on_one_key_make_one_effect(sim):
    sim.default = lambda request: (
        "Done" if b'"assistant"' in request.raw else Answer(tool_calls=[("pay", {"order": "the-one"})])
    )
    async with back_end() as (url, effects), AsyncExitStack() as stack:
        racers = [await stack.enter_async_context(worker(sim, url, "30s")) for _ in range(8)]
        await asyncio.gather(*(racer.ready() for racer in racers))
        endings = await asyncio.gather(*(racer.live(f"racer{n}", "keyed") for n, racer in enumerate(racers)))
    assert (endings, effects) == ([["completed"]] * 8, {"the-one": 1})
