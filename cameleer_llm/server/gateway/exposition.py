"""The metrics as Prometheus reads them. The library's objects are made only when it scrapes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from cameleer_llm.server.gateway.metrics import BUCKET_SECONDS, GAUGE, Figures
from cameleer_llm.store.usage import COUNTS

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


def written(figures: Figures) -> tuple[bytes, str]:
    """The text, and its content type."""
    return generate_latest(_Collector(figures)), CONTENT_TYPE_LATEST


class _Collector:
    def __init__(self, figures: Figures) -> None:
        self._figures = defaultdict(dict, figures)

    def collect(self) -> Iterator[Metric]:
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
        for labels, (number,) in self._figures[GAUGE].items():
            in_flight.add_metric(labels, number)
        yield in_flight
        for field, (name, meaning) in _PER_KEY_AND_MODEL.items():
            family, column = CounterMetricFamily(name, meaning, labels=["model", "key"]), COUNTS.index(field)
            for labels, row in self._figures["usage"].items():
                family.add_metric(labels, row[column])
            yield family
