"""The policy next to the provider: it reserves each attempt's worst case, and settles it after."""

import asyncio
from typing import Generic

from cameleer_llm.accounts.account import over_limit
from cameleer_llm.accounts.books import Books
from cameleer_llm.accounts.tab import Tab
from cameleer_llm.accounts.tariff import Tariff
from cameleer_llm.core.errors import ModelError, invalid_request
from cameleer_llm.core.stream import C, Callee, R, Stream
from cameleer_llm.store import StoreError


class Meter(Generic[C, R]):
    def __init__(self, inner: Callee[C, R], tariff: Tariff, books: Books) -> None:
        self._inner, self._tariff, self._books = inner, tariff, books
        self._needs_price_list = tariff.is_listed

    async def open(self, request: C) -> Stream[R]:
        books = self._books
        if not request.scope and not books.counts_everyone:
            return await self._inner.open(request)
        if self._needs_price_list:  # Loading it would hold up every other request.
            await asyncio.to_thread(self._tariff.rates, 0)
            self._needs_price_list = False
        try:
            account = books.accounts.get(request.scope) or await books.find_account(request.scope)
            tab = Tab(books, account, self._tariff, request)
            if account.budget or account.tokens:
                request = await tab.reserve(request)
        except (ModelError, StoreError, OverflowError) as error:
            refusal = _refusal(error)
            refusal.record_attempt(self._tariff.label)
            raise refusal from None
        tab.begin()
        try:
            stream = await self._inner.open(request)
        except BaseException as error:
            tab.failed(error)
            raise
        tab.follow(stream)
        return stream


def _refusal(error: Exception) -> ModelError:
    if isinstance(error, StoreError):
        return over_limit("The store cannot record this call's cost.", 503)
    return (
        error if isinstance(error, ModelError) else invalid_request("The output limit, or n, is too large.")
    )
