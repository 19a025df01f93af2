"""What the console charts: each model's calls over time, summed at several widths so that any range is a few rows."""

from collections import defaultdict
from collections.abc import Mapping
from operator import add as plus
from typing import Any

import msgspec

from cameleer_llm.store import usage
from cameleer_llm.store.transaction import Transaction
from cameleer_llm.store.usage import COUNTS, Totals, add_to

MAX_FAULT_CHARS = 300
DAY = 86400
KEPT_FOR = {10: 3600, 60: 3 * 3600, 3600: 14 * DAY, DAY: 400 * DAY}
"""By the seconds that a row covers."""

# Each of these is a column, so changing them takes a migration.
FAULTS = ("rate_limit", "quota", "authentication", "provider", "timeout", "connection", "bad_reply")
"""The kinds of failure that are a provider's, and not the request's."""
TROUBLES = (*FAULTS, "bad_request", "hung_up", "refused", "unanswered")
"""Why attempts failed. The last two count the gateway's own replies: a 4xx, and a 5xx."""
WAIT_MS = (2, 5, 10, 25, 50, 100, 150, 250, 400, 650, 1000, 1500, 2500, 4000, 6500, 10_000, 15_000, 25_000, 40_000,
           65_000, 120_000, 300_000)  # fmt: skip
"""The upper bounds of the latency buckets. One more takes the rest."""

_SUMS = (*COUNTS, *TROUBLES, *(f"within_{ms}" for ms in WAIT_MS), "slower")


class Traffic(Totals, gc=False):
    troubles: list[int] = msgspec.field(default_factory=lambda: [0] * len(TROUBLES))
    waits: list[int] = msgspec.field(default_factory=lambda: [0] * (len(WAIT_MS) + 1))
    """Successful attempts, by the time to their first content."""
    last_fault: str = ""

    def count(self, trouble: str) -> None:
        self.troubles[TROUBLES.index(trouble)] += 1

    def merge(self, other: "Traffic") -> None:
        self.add(other)
        self.troubles = list(map(plus, self.troubles, other.troubles))
        self.waits = list(map(plus, self.waits, other.waits))
        self.last_fault = other.last_fault or self.last_fault

    def wait_ms(self, share: float) -> float | None:
        """A percentile, interpolated within its bucket."""
        rank, below = share * sum(self.waits), 0
        for count, low, high in zip(self.waits, (0, *WAIT_MS), (*WAIT_MS, WAIT_MS[-1]), strict=True):
            if count and below + count >= rank:
                return low + (high - low) * (rank - below) / count
            below += count
        return None


def add(tx: Transaction, batch: Mapping[tuple[str, str], Traffic]) -> None:
    """Writes a worker's batch everywhere that it is summed, so that the sums agree."""
    usage.add(tx, {series: each for series, each in batch.items() if each.calls or each.hits})
    models: defaultdict[str, Traffic] = defaultdict(Traffic)
    for (_, model), each in batch.items():
        models[model].merge(each)
    rows = (
        (seconds, int(tx.now // seconds * seconds), model, *each.counts(), *each.troubles, *each.waits)
        for seconds in KEPT_FOR
        for model, each in models.items()
    )
    add_to(tx, "traffic", ("seconds", "start", "model"), _SUMS, rows)
    for seconds, kept_for in KEPT_FOR.items():
        tx.write("DELETE FROM traffic WHERE seconds = ? AND start < ?", seconds, int(tx.now - kept_for))
    for model, each in models.items():
        if message := each.last_fault[:MAX_FAULT_CHARS]:
            tx.write("DELETE FROM last_faults WHERE model = ? OR at < ?", model, tx.now - KEPT_FOR[3600])
            tx.write("INSERT INTO last_faults (model, at, message) VALUES (?, ?, ?)", model, tx.now, message)


def over_time(tx: Transaction, seconds: int, since: int, model: str | None = None) -> dict[int, Traffic]:
    return _summed(tx, "start", seconds, since, model)


def by_model(tx: Transaction, seconds: int, since: int) -> dict[str, Traffic]:
    return _summed(tx, "model", seconds, since, None)


def _summed(tx: Transaction, by: str, seconds: int, since: int, model: str | None) -> dict[Any, Traffic]:
    sql = f"""SELECT {by}, {", ".join(f"SUM({name})" for name in _SUMS)} FROM traffic
        WHERE seconds = ? AND start >= ? AND model = COALESCE(?, model) GROUP BY {by}"""
    counts, troubles = len(COUNTS), len(COUNTS) + len(TROUBLES)
    return {
        group: Traffic(*sums[:counts], troubles=sums[counts:troubles], waits=sums[troubles:])  # type: ignore[misc]
        for group, *sums in tx.rows(sql, seconds, since, model)
    }


def last_faults(tx: Transaction) -> dict[str, tuple[float, str]]:
    return {model: (at, text) for model, at, text in tx.rows("SELECT model, at, message FROM last_faults")}
