"""The console's pages and `cameleer usage`, as the history grows to a million usage rows."""

import asyncio
import json
import time
from functools import partial

from benchmarks import gateways, load
from benchmarks.processes import mock_url
from benchmarks.rows import Row, linear
from cameleer_llm.store import Store, Transaction, access_keys
from cameleer_llm.store.traffic import DAY, KEPT_FOR
from cameleer_llm.store.usage import COUNTS

KEYS, MODELS = 25, 20
HOURS = {"ms, 100,000 rows": 200, "ms, 1,000,000 rows": 2000}
NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < ?)"


def fill(hours: int, tx: Transaction) -> None:
    """Each key calls each model once an hour. The sums are those that a server would have kept."""
    for number in range(KEYS):
        access_keys.create(tx, f"key-{number}", access_keys.Grants(budget=100))
    tx.change(
        f"""{NUMBERS} INSERT INTO usage (hour, key_name, model, calls, failures, hits, input_tokens, output_tokens,
            cache_read_tokens, cache_write_tokens, cost, estimated, unpriced)
        SELECT ? - n / {KEYS * MODELS}, 'key-' || (n / {MODELS} % {KEYS}), 'model-' || (n % {MODELS}),
            1, 0, 0, 250, 40, 0, 0, 0.001, 0, 0 FROM numbers""",
        hours * KEYS * MODELS,
        int(tx.now // 3600),
    )
    for seconds in (3600, DAY):
        tx.change(
            f"""INSERT INTO traffic (seconds, start, model, calls, cost, within_400)
            SELECT {seconds}, hour * 3600 / {seconds} * {seconds}, model, SUM(calls), SUM(cost), SUM(calls)
            FROM usage WHERE hour * 3600 > ? GROUP BY 2, 3""",
            tx.now - KEPT_FOR[seconds],
        )
    sums = ", ".join(f"SUM({name})" for name in COUNTS)
    tx.change(f"INSERT INTO usage_days SELECT key_name, hour / 24, model, {sums} FROM usage GROUP BY 1, 2, 3")


def server(stack, hours):
    async def fill_store():
        store = Store(f"sqlite:///{gateway.folder}/.cameleer/state.db")
        await store.run(partial(fill, hours))
        await store.close()

    gateway = gateways.Ours(stack, stack.once(mock_url, "now"))
    asyncio.run(fill_store())
    return gateway


def page(gateway, path):
    return json.loads(load.fetch(gateway.port, f"/console/api/pages/{path}", {"x-api-key": gateway.key})[0])


# Each but the keys gives the number of calls that it shows, which must be all of them.
VIEWS = {
    "overview, a year": lambda gateway: page(gateway, "overview?range=1y")["total"]["calls"],
    "providers, a year": lambda gateway: sum(
        each["calls"] for each in page(gateway, "providers?range=1y")["models"]
    ),
    "keys": lambda gateway: page(gateway, "keys")["keys"],
    "`cameleer usage`": lambda gateway: sum(
        each["calls"] for each in json.loads(gateway.cameleer("usage", "--json"))
    ),
}


def prepare(view, stack):
    def milliseconds(hours):
        gateway = stack.once(server, hours)
        began = time.perf_counter()
        seen = VIEWS[view](gateway)
        spent = time.perf_counter() - began
        if view == "keys":
            assert [bool(key["month"]["answers"]) for key in seen] == [True] * KEYS, seen
        else:
            assert seen == hours * KEYS * MODELS, seen
        return spent * 1000

    milliseconds(min(HOURS.values()))  # The first view also imports its code.
    return lambda: {metric: milliseconds(hours) for metric, hours in HOURS.items()}


ROWS = [
    Row("history", "A view's data, on SQLite", list(VIEWS), prepare, [linear(view, *HOURS) for view in VIEWS])
]
