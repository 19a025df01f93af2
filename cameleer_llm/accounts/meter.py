"""The policy next to the provider: it reserves each attempt's worst case, and settles it after."""

import asyncio
import time
from collections.abc import Mapping
from typing import Generic, cast

from cameleer_llm.accounts.books import Books, over_limit
from cameleer_llm.accounts.bounds import (
    Bounds,
    bounds_of,
    with_output_limit,
    without_optional_extras,
)
from cameleer_llm.accounts.tab import Tab
from cameleer_llm.core.errors import ModelError, invalid_request
from cameleer_llm.core.request import NativeRequest, to_json
from cameleer_llm.core.stream import C, Callee, R, Stream
from cameleer_llm.core.usage import Rates, listed_rates
from cameleer_llm.providers.target import Target
from cameleer_llm.store import StoreError
from cameleer_llm.store.allowances import ROUNDING

LARGEST_OUTPUT_TOKENS = 400_000
"""More than any model writes when it is given no limit."""
LEAST_OUTPUT_TOKENS = 16
LOST_CALL_OUTPUT_TOKENS = 32_000
"""What such a call is taken to have written, if its worker dies under it."""


class Meter(Generic[C, R]):
    def __init__(
        self, inner: Callee[C, R], target: Target, books: Books, prices: Mapping[str, Rates]
    ) -> None:
        self._inner, self._target, self.books = inner, target, books
        self.label = target.label
        self._own_rates = target.rates_in(prices)
        self._has_price_list = self._own_rates is not None or target.preset.prices is None
        # Where the API needs a limit, one is sent even if no one asks for it.
        self._default_limit = (
            target.preset.default_max_tokens + (target.options.thinking_budget or 0)
            if target.api == "anthropic"
            else None
        )
        options = target.options
        own_input = to_json([options.system_message, options.developer_message, options.json_schema])
        self.added_input = len(own_input) + target.preset.hidden_input_tokens
        """It grows if the provider is seen to add more."""

    async def open(self, request: C) -> Stream[R]:
        if not request.scope and not self.books.counts_everyone:
            return await self._inner.open(request)
        if not self._has_price_list:  # Loading it would hold up every other request.
            await asyncio.to_thread(self.rates, 0, None)
            self._has_price_list = True
        try:
            account = self.books.accounts.get(request.scope) or await self.books.find_account(request.scope)
        except StoreError as error:
            raise self._refused(over_limit(f"The key's limits cannot be read. {error}", 1, 503)) from None
        tab = Tab(self, account, request)
        try:
            if account.budget or account.tokens:
                request = await self._reserve(tab, request)
        except BaseException as error:
            tab.release(0, 0.0)
            if isinstance(error, StoreError):
                raise self._refused(over_limit("The store cannot record this call's cost.", 1, 503)) from None
            if isinstance(error, OverflowError):
                error = invalid_request("The output limit, or n, is too large.")
            raise self._refused(error) if isinstance(error, ModelError) else error from None
        tab.began = time.monotonic()
        try:
            stream = await self._inner.open(request)
        except BaseException as error:
            tab.failed(error)
            raise
        tab.waited = time.monotonic() - tab.began
        stream.served_by, stream.output_limit = self.label, tab.output_limit
        if stream.result is None:
            stream.when_cut(lambda: tab.cut(stream.characters, stream.broken_by))
        stream.when_whole(tab.paid)
        return stream

    def most_output(self, bounds: Bounds) -> int:
        limit = bounds.output_tokens or self._target.options.max_tokens or self._default_limit
        return limit or LOST_CALL_OUTPUT_TOKENS

    def _refused(self, error: ModelError) -> ModelError:
        error.record_attempt(self.label)
        return error

    def rates(self, input_tokens: int, tier: str | None) -> Rates | None:
        vendor = self._target.preset.prices
        if self._own_rates is not None or vendor is None:
            return self._own_rates
        return listed_rates(vendor, self._target.model, tier, time.time(), input_tokens)

    async def _reserve(self, tab: Tab, request: C) -> C:
        account, bounds = tab.account, tab.bounds()
        if rate := account.tokens:
            likely = bounds.likely_input_tokens
            tab.tokens = rate.take_now(likely) or await rate.take(likely)
            if tab.tokens is None:
                message = (
                    f"This key may use {rate.limit:,} tokens a minute, and this request has about {likely:,}."
                )
                raise over_limit(message, rate.ends_at - time.time())
        if (budget := account.budget) is None:
            return request
        if bounds.unbounded_by and isinstance(request, NativeRequest):
            request = cast(C, without_optional_extras(request))
            bounds = bounds_of(request)
        input_tokens = bounds.input_tokens + self.added_input
        if (rates := self.rates(input_tokens, bounds.service_tier)) is None:
            raise over_limit(
                f"{self.label} has no known price, so a key with a budget cannot use it.", 0, 403
            )
        if bounds.unbounded_by:
            raise over_limit(
                f"With {bounds.unbounded_by} the cost has no bound, so a key with a budget cannot use it.",
                0,
                403,
            )
        dearest_input = max(rates.input, rates.cache_write or 0.0, rates.cache_write_1h or 0.0)
        fixed, per_token = (
            input_tokens * dearest_input / 1e6 + rates.per_request,
            bounds.choices * rates.output / 1e6,
        )
        fixed += per_token * self._target.preset.hidden_output_tokens
        asked = bounds.output_tokens or self._target.options.max_tokens
        most = asked or self._default_limit or LARGEST_OUTPUT_TOKENS
        worst = fixed + per_token * most
        returnable = per_token * (most - LOST_CALL_OUTPUT_TOKENS) if most == LARGEST_OUTPUT_TOKENS else 0.0
        if got := budget.take_now(worst, returnable):
            tab.dollars = got
            return request
        if asked is None and per_token:  # Never more than the model is sure to accept as a limit.
            least = min(worst, fixed + per_token * LEAST_OUTPUT_TOKENS)
            usual = min(worst, fixed + per_token * self._target.preset.default_max_tokens)
            got = await account.share_of_budget(worst, returnable, least, usual)
        else:
            least, got = worst, await budget.take(worst, returnable)
        tab.dollars = got
        if got is None:
            raise account.out_of_budget(least)
        if got.amount < worst - ROUNDING:
            tab.output_limit = int((got.amount - fixed) / per_token + 1e-6)
            request = with_output_limit(request, tab.output_limit)
        return request
