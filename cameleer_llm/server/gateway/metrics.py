"""Prometheus metrics. Requests only add to plain counters; the library's objects are made when it scrapes."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from cameleer_llm.accounts.books import MAX_SERIES, Books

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


class Metrics:
    def __init__(self, books: Books) -> None:
        self._books = books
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

    def exposition(self) -> tuple[bytes, str]:
        from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

        return generate_latest(self), CONTENT_TYPE_LATEST

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        requests = CounterMetricFamily(
            "cameleer_requests", "Gateway requests; 499 is a hang-up.", labels=["model", "status"]
        )
        for (model, status), number in self._requests.items():
            requests.add_metric([model, str(status)], number)
        yield requests
        durations = HistogramMetricFamily(
            "cameleer_request_seconds", "Time to a reply's last byte.", labels=["model"]
        )
        for model, (*counts, total) in self._durations.items():
            durations.add_metric(
                [model],
                list(zip([*map(str, BUCKET_SECONDS), "+Inf"], accumulate(counts), strict=True)),
                total,
            )
        yield durations
        in_flight = GaugeMetricFamily("cameleer_requests_in_flight", "Requests in progress.", labels=["key"])
        for name, account in self._books.accounts.items():
            in_flight.add_metric([name], account.in_flight)
        yield in_flight
        usage = self._books.since_start()
        for field, (name, meaning) in _PER_KEY_AND_MODEL.items():
            family = CounterMetricFamily(name, meaning, labels=["key", "model"])
            for labels, totals in usage.items():
                family.add_metric(labels, getattr(totals, field))
            yield family
