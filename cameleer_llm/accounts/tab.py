"""What one attempt has reserved, and what it is charged and counted as when it ends."""

from bisect import bisect_left
from time import monotonic
from typing import cast

from cameleer_llm.accounts.account import Account
from cameleer_llm.accounts.books import Books
from cameleer_llm.accounts.bounds import (
    BYTES_IN_A_TYPICAL_TOKEN,
    Bounds,
    bounds_of,
    with_output_limit,
    without_optional_extras,
)
from cameleer_llm.accounts.share import Reservation
from cameleer_llm.accounts.tariff import Tariff
from cameleer_llm.core.errors import Kind, ModelError
from cameleer_llm.core.reply import Reply, Result
from cameleer_llm.core.request import Call, NativeRequest, to_json
from cameleer_llm.core.stream import C, R, Stream
from cameleer_llm.core.usage import NO_USAGE, Usage
from cameleer_llm.store.allowances import ROUNDING
from cameleer_llm.store.traffic import FAULTS, WAIT_MS, Traffic

LARGEST_OUTPUT_TOKENS = 400_000
"""More than any model writes when it is given no limit."""
LEAST_OUTPUT_TOKENS = 16
LOST_CALL_OUTPUT_TOKENS = 32_000
"""What such a call is taken to have written, if its worker dies under it."""
MAX_CHOICES = 128
TYPICAL_TOKENS_A_SECOND = 50
"""Reasoning, and a reply that is not streamed, are written unseen. If they are cut, time is the measure."""


class Tab:
    def __init__(self, books: Books, account: Account, tariff: Tariff, request: Call) -> None:
        self._books, self._account, self._tariff, self._request = books, account, tariff, request
        self._known_bounds: Bounds | None = None
        self._dollars: Reservation | None = None
        self._tokens: Reservation | None = None
        self._output_limit: int | None = None
        self._began = self._waited = 0.0

    def _bounds(self) -> Bounds:
        self._known_bounds = self._known_bounds or bounds_of(self._request)
        return self._known_bounds

    async def reserve(self, request: C) -> C:
        """Gives the request as the key can afford it. If this raises, nothing is reserved."""
        account, tariff, bounds = self._account, self._tariff, self._bounds()
        if account.tokens:
            self._tokens = await account.take_tokens(bounds.likely_input_tokens)
        if account.budget is None:
            return request
        try:
            if bounds.unbounded_by and isinstance(request, NativeRequest):
                request = cast(C, without_optional_extras(request))
                bounds = bounds_of(request)
            quote, asked = tariff.quote(bounds), bounds.output_tokens or tariff.own_limit
            limit = asked or tariff.default_limit
            worst = quote.for_output(limit or LARGEST_OUTPUT_TOKENS)
            returnable = 0.0 if limit else worst - quote.for_output(LOST_CALL_OUTPUT_TOKENS)
            if got := account.budget.take_now(worst, returnable):
                self._dollars = got
            elif asked or not quote.per_token:
                self._dollars = await account.take_dollars(worst, returnable)
            else:
                usual, least = (
                    min(worst, quote.for_output(n)) for n in (tariff.safe_limit, LEAST_OUTPUT_TOKENS)
                )
                self._dollars = await account.take_what_is_affordable(worst, returnable, usual, least)
                if self._dollars.amount < worst - ROUNDING:
                    self._output_limit = quote.output_for(self._dollars.amount)
                    request = with_output_limit(request, self._output_limit)
        except BaseException:
            self._release(0, 0.0)
            raise
        return request

    def begin(self) -> None:
        self._began = monotonic()

    def follow(self, stream: Stream[R]) -> None:
        self._waited = monotonic() - self._began
        stream.served_by, stream.output_limit = self._tariff.label, self._output_limit
        if stream.result is None:
            stream.when_cut(lambda: self._cut(stream.characters, stream.broken_by))
        stream.when_whole(self._paid)

    def _paid(self, result: Result) -> None:
        totals = self._count()
        totals.waits[bisect_left(WAIT_MS, self._waited * 1000)] += 1
        if result.usage != NO_USAGE:
            cost = self._charge(totals, result.usage, result.cost, is_estimate=False)
            if (
                self._known_bounds
                and (added := result.usage.input_tokens - self._known_bounds.input_tokens) > 0
            ):
                self._tariff.learn(added)
            if result.usage.cache_read_tokens or result.usage.cache_write_tokens:
                self._count_prompt_caching(totals, result)
        else:
            written = len(to_json(list(result.message.parts))) if isinstance(result, Reply) else 0
            result.usage_is_estimated = True
            result.usage, result.charged = self._estimate(totals, written)
            cost = result.charged
        result.metered = self._tariff.label, cost or 0.0

    def failed(self, error: BaseException) -> None:
        if not isinstance(error, ModelError):
            return self._cut(0, None)
        said = f"{error.status}: {error.message}" if error.status else error.message
        totals = self._count_failure(error.kind, said)
        if error.usage != NO_USAGE or error.cost is not None or error.kind not in ("timeout", "bad_reply"):
            self._charge(totals, error.usage, error.cost, is_estimate=False)
        else:  # The provider may well have done the work, and will charge for it.
            self._estimate(totals, self._unseen_characters() if error.kind == "timeout" else 0)
        return None

    def _cut(self, characters: int, kind: Kind | None) -> None:
        if kind in (None, "timeout"):
            characters = max(characters, self._unseen_characters())
        self._estimate(self._count_failure(kind, "The stream broke off."), characters)

    def _unseen_characters(self) -> int:
        bounds, seconds = self._bounds(), monotonic() - self._began
        limit = (
            self._output_limit or bounds.output_tokens or self._tariff.own_limit or self._tariff.default_limit
        )
        tokens = min(int(seconds * TYPICAL_TOKENS_A_SECOND), limit or LOST_CALL_OUTPUT_TOKENS)
        return min(bounds.choices, MAX_CHOICES) * tokens * BYTES_IN_A_TYPICAL_TOKEN

    def _count(self) -> Traffic:
        totals = self._books.totals_of(self._account.name, self._tariff.label)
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
        if rates := self._tariff.rates(usage.input_tokens, result.service_tier):
            plain = rates.cost(Usage(usage.input_tokens, usage.output_tokens))
            with_reads = rates.cost(Usage(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens))
            totals.saved_by_prompt_cache += max(plain - with_reads, 0.0)
            totals.prompt_cache_premium += max(rates.cost(usage) - with_reads, 0.0)

    def _estimate(self, totals: Traffic, characters: int) -> tuple[Usage, float | None]:
        usage = Usage(self._bounds().likely_input_tokens, -(-characters // BYTES_IN_A_TYPICAL_TOKEN))
        return usage, self._charge(totals, usage, None, is_estimate=True)

    def _charge(
        self, totals: Traffic, usage: Usage, cost: float | None, *, is_estimate: bool
    ) -> float | None:
        if cost is None:
            rates = self._tariff.rates(usage.input_tokens)
            cost = 0.0 if usage == NO_USAGE else rates.cost(usage) if rates else None
        if is_estimate and cost and self._dollars:
            cost = min(cost, self._dollars.amount)
        self._release(usage.input_tokens + usage.output_tokens, cost or 0.0)
        totals.input_tokens += usage.input_tokens
        totals.output_tokens += usage.output_tokens
        totals.cache_read_tokens += usage.cache_read_tokens
        totals.cache_write_tokens += usage.cache_write_tokens
        totals.cost += cost or 0.0
        totals.estimated += is_estimate
        totals.unpriced += cost is None
        return cost

    def _release(self, tokens: int, cost: float) -> None:
        if self._dollars and self._account.budget:
            self._account.budget.settle(self._dollars, cost)
        if self._tokens and self._account.tokens:
            self._account.tokens.settle(self._tokens, tokens)
