"""Prometheus metrics. Requests only add to plain counters; the library's objects are made when it scrapes."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any

import msgspec

from cameleer_llm.accounts.books import MAX_SERIES
from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.store.usage import COUNTS

BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_PER_KEY_AND_MODEL = {
    "calls": ("cameleer_provider_calls", "Attempts at a provider."),
    "failures": ("cameleer_provider_failures", "Attempts that failed or were cut."),
    "hits": ("cameleer_cache_hits", "Answers from the cache or a shared call."),
    "input_tokens": ("cameleer_input_tokens", "Input tokens, cached ones included."),
    "output_tokens": ("cameleer_output_tokens", "Output tokens, reasoning included."),
    "cache_read_tokens": ("cameleer_cache_read_tokens", "Input tokens read from a prompt cache."),
    "cache_write_tokens": ("cameleer_cache_write_tokens", "Input tokens written to a prompt cache."),
    "cost": ("cameleer_cost_dollars", "What the priced calls cost."),
    "estimated": ("cameleer_estimated_calls", "Calls whose usage was estimated."),
    "coalesced": ("cameleer_coalesced_hits", "The hits that shared a call in flight."),
    "saved_by_cache": ("cameleer_saved_by_cache_dollars", "What cached answers had cost the first time."),
    "saved_by_coalescing": ("cameleer_saved_by_coalescing_dollars", "What shared answers cost their leader."),
    "saved_by_prompt_cache": ("cameleer_saved_by_prompt_cache_dollars", "The discount on cached input."),
    "prompt_cache_premium": ("cameleer_prompt_cache_premium_dollars", "The surcharge for caching input."),
}


Figures = dict[str, dict[tuple[str, ...], list[float]]]
"""Tables of rows, by their labels. A counter's first label is its model."""
_GAUGE = "in_flight"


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
            _GAUGE: {(name,): [account.in_flight] for name, account in self._books.accounts.items()},
        }

    async def exposition(self) -> tuple[bytes, str]:
        from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

        figures = await self.ask_for_sum() if self.ask_for_sum else self.own_figures()
        # With thousands of series this takes long enough to hold up requests.
        return await asyncio.to_thread(generate_latest, _Collector(figures)), CONTENT_TYPE_LATEST


class Sum:
    """The counters of all the workers that a server has had.

    It only ever adds what a worker has gained. Summed afresh, a cost could come out a rounding error
    lower than before, which Prometheus would take for a restart.
    """

    def __init__(self) -> None:
        self._counters: Figures = {}

    def add_growth(self, before: Figures, now: Figures) -> None:
        for name in now.keys() - {_GAUGE}:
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
            for labels, (value,) in figures.get(_GAUGE, {}).items():
                gauges[labels][0] += value
        return self._counters | {_GAUGE: gauges}


class _Collector:
    def __init__(self, figures: Figures) -> None:
        self._figures = defaultdict(dict, figures)

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        requests = CounterMetricFamily(
            "cameleer_requests", "Gateway requests; 499 is a hang-up.", labels=["model", "status"]
        )
        for labels, (number,) in self._figures["requests"].items():
            requests.add_metric(labels, number)
        yield requests
        durations = HistogramMetricFamily(
            "cameleer_request_seconds", "Time to a reply's last byte.", labels=["model"]
        )
        for labels, (*counts, total) in self._figures["durations"].items():
            buckets = zip([*map(str, BUCKET_SECONDS), "+Inf"], accumulate(counts), strict=True)
            durations.add_metric(labels, list(buckets), total)
        yield durations
        in_flight = GaugeMetricFamily("cameleer_requests_in_flight", "Requests in progress.", labels=["key"])
        for labels, (number,) in self._figures[_GAUGE].items():
            in_flight.add_metric(labels, number)
        yield in_flight
        for field, (name, meaning) in _PER_KEY_AND_MODEL.items():
            family, column = CounterMetricFamily(name, meaning, labels=["model", "key"]), COUNTS.index(field)
            for labels, row in self._figures["usage"].items():
                family.add_metric(labels, row[column])
            yield family
