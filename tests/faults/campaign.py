"""Faults under load, judged by the provider's bill and the back end's log: `make fault-campaign`.

The seed fixes the order and the targets of the faults. Where each one falls is up to the machine.
"""

import argparse
import asyncio
import json
import math
import os
import random
import signal
import sys
import time
from collections import Counter

import aiohttp

from cameleer_llm.store import sagas
from tests.faults.callers import Callers
from tests.faults.cluster import BUDGET_CENTS, LEASE_SECONDS, Cluster, in_store, until
from tests.faults.witnesses import Provider

MIX = {
    "chat": 6,
    "cached_chat": 2,
    "spend": 8,
    "pay": 1,
    "pay_with_approval": 0.5,
    "run_agent": 1,
    "book_trip": 1,
}


class Faults:
    def __init__(self, cluster, chance):
        self._cluster, self._chance = cluster, chance
        self.counts, self._windows = Counter(), []

    async def strike_for(self, seconds):
        kinds = [self.kill, self.pause, self.restart_redis] + [self.crash_store] * bool(
            self._cluster.postgres
        )
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for fault in self._chance.sample(kinds, len(kinds)):
                await asyncio.sleep(self._chance.uniform(1, 3))
                node, began = self._chance.choice(self._cluster.nodes), time.monotonic()
                await fault(node, self._chance.choice(node.pids()))
                self.counts[fault.__name__] += 1
                if fault in (self.kill, self.pause):
                    self._windows.append((node, began, time.monotonic()))

    async def kill(self, node, pid):
        async def is_replaced():
            return pid not in node.pids() and len(node.pids()) == node.workers

        os.kill(pid, signal.SIGKILL)
        if node.workers == 1:
            await node.process.wait()
            await node.start()
        await until(is_replaced)

    async def pause(self, node, pid):
        os.kill(pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(LEASE_SECONDS * self._chance.uniform(1.3, 2.5))
        finally:
            os.kill(pid, signal.SIGCONT)

    async def crash_store(self, *_):
        await self._restart(self._cluster.postgres)

    async def restart_redis(self, *_):
        await self._restart(self._cluster.redis)

    async def _restart(self, server):
        await asyncio.to_thread(server.stop)
        await asyncio.sleep(self._chance.uniform(0.2, 1.5 * LEASE_SECONDS))
        await asyncio.to_thread(server.start)

    def excuse(self, heard):
        """Its node was dead or paused. Which worker had it cannot be told, so there any of them will do."""
        return any(
            node is heard.node and heard.began < end and began < heard.ended
            for node, began, end in self._windows
        )


async def campaign(kind, seed, seconds, at_once):
    """Gives the figures, and what each check found wrong."""
    chance = random.Random(seed)
    provider = Provider(random.Random(seed), fault_share=0.2)
    # A connection for each request spreads them over the workers.
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True, limit=0))
    async with session as http, Cluster(kind, provider).running() as cluster:
        callers, faults = Callers(cluster, http, chance), Faults(cluster, random.Random(seed))
        same = {"model": "slow", "messages": [{"role": "user", "content": "The same"}]}
        identical = await asyncio.gather(*(callers.post("/v1/chat/completions", same) for _ in range(100)))

        async def keep_calling():
            while not striking.done():
                await getattr(callers, chance.choices(list(MIX), list(MIX.values()))[0])()

        striking = asyncio.create_task(
            asyncio.sleep(seconds) if kind == "unshared" else faults.strike_for(seconds)
        )
        await asyncio.gather(striking, *(keep_calling() for _ in range(at_once)))

        async def no_saga_is_left():
            return not await in_store(cluster.nodes[0].store, sagas.unfinished)

        await until(no_saga_is_left)
        repeated = [order for order, count in cluster.backend.payments.items() if count > 1]
        lost = await _forgotten(callers, at_once)
        logs = "".join(node.log.read_text() for node in cluster.nodes)
        if (first := logs.find("Traceback")) >= 0:  # The logs go with the cluster.
            print(logs[max(first - 300, 0) : first + 5000], file=sys.stderr)

    trips, both = cluster.backend.trips(), ["flight", "hotel"]
    unanswered = [each[:2] for each in callers.unanswered_chats if not faults.excuse(each)]
    bills = {key: (cents, BUDGET_CENTS[key]) for key, cents in provider.billed_cents.items()}
    spent_out = [bills[key] for key in bills if callers.refusals[key]]
    figures = {
        "requests by status": dict(sorted(callers.statuses.items())),
        "faults": faults.counts,
        "provider's faults": provider.faults,
        "payments": len(cluster.backend.payments),
        "left to a person as unknown": callers.unknown,
        "answers asked for again": len(callers.acknowledged),
        "trips": len(trips),
        "sagas undone": len(cluster.backend.cancelled),
        "budgets run out": len(spent_out),
        "share of those billed": round(
            sum(b for b, _ in spent_out) / (sum(b for _, b in spent_out) or math.nan), 3
        ),
        "chats": callers.chats,
        "chats lost with their node": len(callers.unanswered_chats) - len(unanswered),
        "provider requests for 100 identical calls": provider.calls["slow"],
        "tracebacks logged": logs.count("Traceback"),
    }
    assert spent_out and trips and callers.acknowledged, f"Too little happened to judge by: {figures}"
    return figures, {
        "no payment is repeated": repeated,
        "a trip is whole and single, or undone": [
            (order, trips.get(order))
            for order in trips.keys() | callers.booked
            if sorted(trips.get(order, [])) != both
        ],
        "no acknowledged result is lost": lost,
        "no acknowledged approval is lost": callers.lost_approvals,
        "no budget is overrun": [(key, *bill) for key, bill in bills.items() if bill[0] > bill[1]],
        "a call with no content yet succeeds": unanswered,
        "100 identical calls make one request": [each.status for each in identical if each.status != 200]
        + ["another"] * (provider.calls["slow"] - 1),
    }


async def _forgotten(callers, at_once):
    """Repeats every acknowledged request. A second payment would have another receipt."""
    waiting, forgotten = iter(callers.acknowledged), []

    async def repeat():
        for request, answer in waiting:
            if (heard := await callers.insist(*request)).text != answer:
                forgotten.append((request[:2], answer, heard[:2]))

    await asyncio.gather(*(repeat() for _ in range(at_once)))
    return forgotten


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["postgresql", "sqlite", "unshared"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--callers", type=int, default=24)
    options = parser.parse_args()
    figures, findings = asyncio.run(campaign(options.kind, options.seed, options.seconds, options.callers))
    print(json.dumps(vars(options) | figures, indent=1))
    for check, wrong in findings.items():
        print(f"FAILS  {check}: {len(wrong)}, such as {wrong[:3]}"[:900] if wrong else f"holds  {check}")
    if options.kind == "unshared":
        sys.exit(None if all(findings.values()) else "The control must fail every check")
    sys.exit(any(findings.values()))


if __name__ == "__main__":
    main()
