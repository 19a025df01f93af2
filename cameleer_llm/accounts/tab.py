"""What one attempt has reserved, and what it is charged and counted as when it ends."""

import time
from bisect import bisect_left
from typing import TYPE_CHECKING, Any

from cameleer_llm.accounts.allowance import Reservation
from cameleer_llm.accounts.books import Account
from cameleer_llm.accounts.bounds import (
    BYTES_IN_A_TYPICAL_TOKEN,
    Bounds,
    bounds_of,
)
from cameleer_llm.core.errors import Kind, ModelError
from cameleer_llm.core.reply import Reply, Result
from cameleer_llm.core.request import Call, to_json
from cameleer_llm.core.usage import NO_USAGE, Usage
from cameleer_llm.store.traffic import FAULTS, WAIT_MS, Traffic

if TYPE_CHECKING:
    from cameleer_llm.accounts.meter import Meter

MAX_CHOICES = 128
MAX_LEARNED_INPUT_TOKENS = 8000
TYPICAL_TOKENS_A_SECOND = 50
"""Reasoning, and a reply that is not streamed, are written unseen. If they are cut, time is the measure."""


class Tab:
    __slots__ = (
        "_bounds",
        "_meter",
        "_request",
        "account",
        "began",
        "dollars",
        "output_limit",
        "tokens",
        "waited",
    )

    def __init__(self, meter: "Meter[Any, Any]", account: Account, request: Call) -> None:
        self._meter, self.account, self._request = meter, account, request
        self._bounds: Bounds | None = None
        self.dollars: Reservation | None = None
        self.tokens: Reservation | None = None
        self.output_limit: int | None = None
        self.began = self.waited = 0.0

    def bounds(self) -> Bounds:
        self._bounds = self._bounds or bounds_of(self._request)
        return self._bounds

    def paid(self, result: Result) -> None:
        totals = self._count()
        totals.waits[bisect_left(WAIT_MS, self.waited * 1000)] += 1
        if result.usage != NO_USAGE:
            cost = self._charge(totals, result.usage, result.cost, is_estimate=False)
            if self._bounds and (added := result.usage.input_tokens - self._bounds.input_tokens) > 0:
                self._meter.added_input = max(self._meter.added_input, min(added, MAX_LEARNED_INPUT_TOKENS))
            if result.usage.cache_read_tokens or result.usage.cache_write_tokens:
                self._count_prompt_caching(totals, result)
        else:
            written = len(to_json(list(result.message.parts))) if isinstance(result, Reply) else 0
            result.usage_is_estimated = True
            result.usage, result.charged = self._estimate(totals, written)
            cost = result.charged
        result.metered = self._meter.label, cost or 0.0

    def failed(self, error: BaseException) -> None:
        if not isinstance(error, ModelError):
            return self.cut(0, None)
        said = f"{error.status}: {error.message}" if error.status else error.message
        totals = self._count_failure(error.kind, said)
        if error.usage != NO_USAGE or error.cost is not None or error.kind not in ("timeout", "bad_reply"):
            self._charge(totals, error.usage, error.cost, is_estimate=False)
        else:  # The provider may well have done the work, and will charge for it.
            self._estimate(totals, self._unseen_characters() if error.kind == "timeout" else 0)
        return None

    def cut(self, characters: int, kind: Kind | None) -> None:
        if kind in (None, "timeout"):
            characters = max(characters, self._unseen_characters())
        self._estimate(self._count_failure(kind, "The stream broke off."), characters)

    def _unseen_characters(self) -> int:
        bounds, seconds = self.bounds(), time.monotonic() - self.began
        tokens = min(
            int(seconds * TYPICAL_TOKENS_A_SECOND), self.output_limit or self._meter.most_output(bounds)
        )
        return min(bounds.choices, MAX_CHOICES) * tokens * BYTES_IN_A_TYPICAL_TOKEN

    def _count(self) -> Traffic:
        totals = self._meter.books.totals_of(self.account.name, self._meter.label)
        totals.calls += 1
        return totals

    def _count_failure(self, kind: Kind | None, said: str) -> Traffic:
        totals = self._count()
        totals.failures += 1
        if kind in FAULTS:
            totals.count(kind)
            totals.last_fault = said
        else:  # What a provider says of a bad request may quote the prompt, so it is not kept.
            totals.count("bad_request" if kind else "hung_up")
        return totals

    def _count_prompt_caching(self, totals: Traffic, result: Result) -> None:
        usage = result.usage
        if rates := self._meter.rates(usage.input_tokens, result.service_tier):
            plain = rates.cost(Usage(usage.input_tokens, usage.output_tokens))
            with_reads = rates.cost(Usage(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens))
            totals.saved_by_prompt_cache += max(plain - with_reads, 0.0)
            totals.prompt_cache_premium += max(rates.cost(usage) - with_reads, 0.0)

    def _estimate(self, totals: Traffic, characters: int) -> tuple[Usage, float | None]:
        usage = Usage(self.bounds().likely_input_tokens, -(-characters // BYTES_IN_A_TYPICAL_TOKEN))
        return usage, self._charge(totals, usage, None, is_estimate=True)

    def _charge(
        self, totals: Traffic, usage: Usage, cost: float | None, *, is_estimate: bool
    ) -> float | None:
        if cost is None:
            rates = self._meter.rates(usage.input_tokens, None)
            cost = 0.0 if usage == NO_USAGE else rates.cost(usage) if rates else None
        if is_estimate and cost and self.dollars:
            cost = min(cost, self.dollars.amount)
        self.release(usage.input_tokens + usage.output_tokens, cost or 0.0)
        totals.input_tokens += usage.input_tokens
        totals.output_tokens += usage.output_tokens
        totals.cache_read_tokens += usage.cache_read_tokens
        totals.cache_write_tokens += usage.cache_write_tokens
        totals.cost += cost or 0.0
        totals.estimated += is_estimate
        totals.unpriced += cost is None
        return cost

    def release(self, tokens: int, cost: float) -> None:
        if self.dollars and self.account.budget:
            self.account.budget.settle(self.dollars, cost)
        if self.tokens and self.account.tokens:
            self.account.tokens.settle(self.tokens, tokens)
