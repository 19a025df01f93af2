"""The figures behind /metrics. Requests only add to plain counters."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable

import msgspec

from cameleer_llm.accounts.books import MAX_SERIES
from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.engine.lifecycle import Engine

BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


Figures = dict[str, dict[tuple[str, ...], list[float]]]
"""Tables of rows, by their labels. A counter's first label is its model."""
GAUGE = "in_flight"


class Metrics:
    def __init__(self, engine: Engine) -> None:
        self.ask_for_sum: Callable[[], Awaitable[Figures]] | None = None
        """Set in one of several workers."""
        self._books = engine.shared(Hosting).books
        self._requests: Counter[tuple[str, int]] = Counter()
        self._durations: defaultdict[str, list[float]] = defaultdict(lambda: [0] * (len(BUCKET_SECONDS) + 2))
        """The count in each bucket, and then the sum."""

    def count(self, model: str, status: int, seconds: float) -> None:
        if model not in self._durations and len(self._durations) >= MAX_SERIES:
            model = "other"
        self._requests[model, status] += 1
        durations = self._durations[model]
        durations[bisect_left(BUCKET_SECONDS, seconds)] += 1
        durations[-1] += seconds

    def own_figures(self) -> Figures:
        usage = self._books.since_start()
        return {
            "requests": {(model, str(status)): [n] for (model, status), n in self._requests.items()},
            "durations": {(model,): [*row] for model, row in self._durations.items()},
            "usage": {(model, key): [*msgspec.structs.astuple(row)] for (key, model), row in usage.items()},
            GAUGE: {(name,): [account.in_flight] for name, account in self._books.accounts.items()},
        }

    async def exposition(self) -> tuple[bytes, str]:
        from cameleer_llm.server.gateway.exposition import written

        figures = await self.ask_for_sum() if self.ask_for_sum else self.own_figures()
        # With thousands of series this takes long enough to hold up requests.
        return await asyncio.to_thread(written, figures)


class Sum:
    """The counters of all the workers that a server has had.

    It only ever adds what a worker has gained. Summed afresh, a cost could come out a rounding error
    lower than before, which Prometheus would take for a restart.
    """

    def __init__(self) -> None:
        self._counters: Figures = {}

    def add_growth(self, before: Figures, now: Figures) -> None:
        for name in now.keys() - {GAUGE}:
            table, earlier = self._counters.setdefault(name, {}), before.get(name, {})
            for labels, row in now[name].items():
                if row == (last := earlier.get(labels, [0.0] * len(row))):
                    continue
                has_room = labels in table or len(table) < MAX_SERIES
                sums = table.setdefault(labels if has_room else ("other", *labels[1:]), [0.0] * len(row))
                sums[:] = (total + max(new - old, 0) for total, new, old in zip(sums, row, last, strict=True))

    def with_gauges_of(self, living: Iterable[Figures]) -> Figures:
        gauges: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0])
        for figures in living:
            for labels, (value,) in figures.get(GAUGE, {}).items():
                gauges[labels][0] += value
        return self._counters | {GAUGE: gauges}
