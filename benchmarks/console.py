"""Times the console's pages over a store with a million usage rows: python -m benchmarks.console [STORE_URL]"""

import asyncio
import statistics
import sys
import tempfile
import time

import aiohttp

from cameleer_llm import Runtime
from cameleer_llm.server import listening
from cameleer_llm.store import Store, Transaction, access_keys, traffic
from cameleer_llm.store.access_keys import Grants
from cameleer_llm.store.calls import CallRow
from cameleer_llm.store.runs import RunRow
from cameleer_llm.store.traffic import Traffic

KEYS, MODELS, HOURS, RUNS, WAITING = 70, 20, 30 * 24, 100_000, 1000
PAGES = ("overview?range=1h", "overview?range=7d", "overview?range=1y", "providers", "keys", "runs", "inbox")


def add_traffic(tx: Transaction, seconds_ago: int, keys: int) -> None:
    tx.now -= seconds_ago
    each = Traffic(calls=9, input_tokens=9000, cost=0.1, waits=[1] * (len(traffic.WAIT_MS) + 1))
    traffic.add(
        tx, {(f"key{key}", f"vendor/{model}"): each for key in range(keys) for model in range(MODELS)}
    )


def add_runs(tx: Transaction, numbers: range) -> None:
    for number in numbers:
        RunRow(f"run{number}", "step", "", "", '{"messages": []}', "completed", started_at=number).insert(tx)
        if number < WAITING:
            asked = (f"call{number}", "refund", '{"amount": 480}', "", "", "", "", f"run{number}")
            CallRow(*asked, None, None, None, 0, "awaiting", asked_at=number + 1).insert(tx)


async def fill(store: Store) -> str:
    for key in range(KEYS):
        await store.run_unsynced(access_keys.create, f"key{key}", Grants(budget=100))
    for hour in reversed(range(HOURS)):
        await store.run_unsynced(add_traffic, hour * 3600, KEYS)
    for seconds_ago in reversed(range(0, 3600, 10)):
        await store.run_unsynced(add_traffic, seconds_ago, 1)
    for first in range(0, RUNS, 1000):
        await store.run_unsynced(add_runs, range(first, first + 1000))
    [(rows,)] = await store.read(lambda tx: tx.rows("SELECT COUNT(*) FROM usage"))
    print(f"{rows:,} usage rows, {RUNS:,} runs and {WAITING:,} calls that wait")
    return await store.run(access_keys.create, "admin", Grants(admin=True))


async def main(store_url: str) -> None:
    runtime = Runtime(store=store_url, properties={"camel.server.port": 0})
    headers = {"x-api-key": await fill(runtime.engine.store)}
    async with (
        listening(runtime) as url,
        aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as http,
    ):
        for page in PAGES:
            times = []
            for _ in range(21):
                began = time.perf_counter()
                await (await http.get(f"/console/api/pages/{page}")).read()
                times.append(time.perf_counter() - began)
            print(f"{page:20} {statistics.median(times) * 1000:6.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/state.db"))
