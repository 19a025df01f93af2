"""Mixed requests at three nodes, a tenth of them cut off, while each node's size is watched: `make soak`."""

import argparse
import asyncio
import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp

from tests.faults.callers import Callers
from tests.faults.cluster import Cluster
from tests.faults.witnesses import STALL_SECONDS, Provider

CALLERS, ROUNDS = 48, 10
MIX = {"chat": 40, "metered_chat": 30, "cached_chat": 25, "pay": 1, "run_agent": 0.5, "book_trip": 0.5}
ALLOWED_GROWTH = {"MB": 5, "tasks": 5, "sockets": CALLERS}
"""From a node's highest reading in the first half to its last. Pools of idle connections come and go."""


async def size_of(node, callers):
    process = Path("/proc", str(node.process.pid))
    sockets = 0
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            sockets += descriptor.readlink().name.startswith("socket:")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    tasks = int((await callers.post("/tools/tasks", {}, node=node)).text)
    return {"MB": int(status["VmRSS"].split()[0]) // 1024, "tasks": tasks, "sockets": sockets}


def cpu_seconds_of(node):
    user, system = Path("/proc", str(node.process.pid), "stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def soak(requests, seed, leaks):
    """Gives each node's size after each round."""
    chance, sizes, cut_off = random.Random(seed), [], Counter()
    cluster = Cluster("postgresql", Provider(random.Random(seed), fault_share=0.02))
    async with cluster.running(), aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        callers, began = Callers(cluster, http, chance), time.monotonic()
        cpu_at_start = sum(map(cpu_seconds_of, cluster.nodes))

        async def keep_calling(until_count):
            while (count := callers.statuses.total() + cut_off.total()) < until_count:
                kind = chance.choices(list(MIX), list(MIX.values()))[0]
                # Many end before their caller would leave, so the share is steered.
                leaves_after = chance.uniform(0.001, 0.05) if cut_off.total() < count / 10 else None
                try:
                    await asyncio.wait_for(getattr(callers, kind)(), leaves_after)
                except TimeoutError:
                    cut_off[kind] += 1

        for number in range(1, ROUNDS + 1):
            await asyncio.gather(*(keep_calling(requests * number / ROUNDS) for _ in range(CALLERS)))
            for node in cluster.nodes * 40 * leaks:
                await callers.post("/tools/leak", {}, node=node)
            await asyncio.sleep(2 * STALL_SECONDS)  # What callers left behind runs to its end.
            sizes.append([await size_of(node, callers) for node in cluster.nodes])
            print(f"{time.monotonic() - began:4.0f} s", *sizes[-1], flush=True)
        print(f"Answers by status: {dict(callers.statuses)}. Cut off: {cut_off.total()}.")
        cpu_seconds = sum(map(cpu_seconds_of, cluster.nodes)) - cpu_at_start
        print(f"The nodes used {cpu_seconds / requests * 1000:.2f} ms of CPU for each request.")
        assert not callers.unanswered_chats, callers.unanswered_chats[:3]
        assert set(cluster.backend.payments.values()) <= {1}, "A payment was repeated"
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--leak", action="store_true", help="a control, in which all three must be seen to grow"
    )
    options = parser.parse_args()
    sizes, growing = asyncio.run(soak(options.requests, options.seed, options.leak)), []
    for name, allowed in ALLOWED_GROWTH.items():
        by_node = zip(*sizes, strict=True)
        growth = max(node[-1][name] - max(size[name] for size in node[: ROUNDS // 2]) for node in by_node)
        growing.append(growth > allowed)
        print(f"{'GROWS' if growing[-1] else 'level'}  {name}: {growth:+} over the second half, at most")
    sys.exit(not all(growing) if options.leak else any(growing))


if __name__ == "__main__":
    main()
