"""What one endpoint charges, and so the most that a request to it can cost."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from cameleer_llm.accounts.account import over_limit
from cameleer_llm.accounts.bounds import Bounds
from cameleer_llm.core.request import to_json
from cameleer_llm.core.usage import Rates, listed_rates
from cameleer_llm.providers.target import Target

MAX_LEARNED_INPUT_TOKENS = 8000


class Quote(NamedTuple):
    fixed: float
    per_token: float
    """Of the output limit."""

    def for_output(self, tokens: int) -> float:
        return self.fixed + self.per_token * tokens

    def output_for(self, dollars: float) -> int:
        return int((dollars - self.fixed) / self.per_token + 1e-6)


class Tariff:
    def __init__(self, target: Target, prices: Mapping[str, Rates]) -> None:
        options, preset = target.options, target.preset
        self.label, self._target = target.label, target
        self._own_rates = target.rates_in(prices)
        self.is_listed = self._own_rates is None and preset.prices is not None
        self.own_limit = options.max_tokens
        self.safe_limit = preset.default_max_tokens
        """One that every model of the vendor's accepts."""
        # Where the API needs a limit, one is sent even if no one asks for it.
        needs_limit = target.api == "anthropic"
        self.default_limit = self.safe_limit + (options.thinking_budget or 0) if needs_limit else None
        own_input = to_json([options.system_message, options.developer_message, options.json_schema])
        self._added_input = len(own_input) + preset.hidden_input_tokens

    def rates(self, input_tokens: int, tier: str | None = None) -> Rates | None:
        vendor = self._target.preset.prices
        if self._own_rates is not None or vendor is None:
            return self._own_rates
        return listed_rates(vendor, self._target.model, tier, time.time(), input_tokens)

    def quote(self, bounds: Bounds) -> Quote:
        """Raises if there can be none."""
        input_tokens = bounds.input_tokens + self._added_input
        if (rates := self.rates(input_tokens, bounds.service_tier)) is None:
            raise over_limit(f"{self.label} has no known price, so a key with a budget cannot use it.", 403)
        if cause := bounds.unbounded_by:
            raise over_limit(
                f"With {cause} the cost has no bound, so a key with a budget cannot use it.", 403
            )
        dearest_input = max(rates.input, rates.cache_write or 0.0, rates.cache_write_1h or 0.0)
        per_token = bounds.choices * rates.output / 1e6
        hidden_output = per_token * self._target.preset.hidden_output_tokens
        return Quote(input_tokens * dearest_input / 1e6 + rates.per_request + hidden_output, per_token)

    def learn(self, added_input: int) -> None:
        """The provider has billed this many more tokens than a request could have held."""
        self._added_input = max(self._added_input, min(added_input, MAX_LEARNED_INPUT_TOKENS))
