"""Tokens, and what they cost."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any

import msgspec

Rate = Annotated[float, msgspec.Meta(ge=0)]

# Some vendors' prices change with the time of day, always on a quarter of an hour.
_PRICE_PERIOD_SECONDS = 900


class Usage(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    """One convention for every provider: input includes cached tokens, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour, at a higher price."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(int.__add__, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


NO_USAGE = Usage()


class Rates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens. A cache rate that is left out is the input rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None
    per_request: Rate = 0.0

    def cost(self, usage: Usage) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        write_1h = write if self.cache_write_1h is None else self.cache_write_1h
        per_million = (
            max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0) * self.input
            + usage.cache_read_tokens * read
            + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * write
            + usage.cache_write_1h_tokens * write_1h
            + usage.output_tokens * self.output
        )
        return per_million / 1e6 + self.per_request


def listed_rates(vendor: str, model: str, tier: str | None, when: float, input_tokens: int) -> Rates | None:
    """A model's rates in the genai-prices list, which is loaded on first use."""
    for above_tokens, rates in _rate_table(vendor, model, tier, int(when // _PRICE_PERIOD_SECONDS)):
        if input_tokens > above_tokens:
            return rates
    return None


@lru_cache(maxsize=1024)
def _rate_table(vendor: str, model: str, tier: str | None, period: int) -> list[tuple[int, Rates]]:
    """Rates by prompt size, largest first. Resolved once, because the library takes 90 µs a call."""
    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import TieredPrices

    try:
        _, listing = get_snapshot().find_provider_model(model, None, vendor, None)
    except LookupError:
        return []
    when = datetime.fromtimestamp(period * _PRICE_PERIOD_SECONDS, UTC)
    prices = listing.get_prices(when, {"service_tier": tier, "speed": tier} if tier else None)
    per_million = {
        name: price
        for name in ("input", "output", "cache_read", "cache_write", "cache_write_1h")
        if (price := getattr(prices, f"{name}_mtok")) is not None
    }

    def rate(price: Any, above_tokens: int) -> float:
        if not isinstance(price, TieredPrices):
            return float(price)
        return float([price.base, *(t.price for t in price.tiers if t.start <= above_tokens)][-1])

    def rates(above_tokens: int) -> Rates:
        listed = {name: rate(price, above_tokens) for name, price in per_million.items()}
        per_request = rate(prices.requests_kcount or 0, above_tokens) / 1000
        return Rates(**({"input": 0.0, "output": 0.0} | listed), per_request=per_request)

    starts = {
        t.start for price in per_million.values() if isinstance(price, TieredPrices) for t in price.tiers
    }
    return [(start, rates(start)) for start in sorted({-1, *starts}, reverse=True)]
