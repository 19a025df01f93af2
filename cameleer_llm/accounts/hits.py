"""The policy around the cache and coalescing: it counts the answers that cost nothing, and what they saved."""

from dataclasses import dataclass
from functools import partial
from typing import Generic

from cameleer_llm.accounts.books import Books
from cameleer_llm.core.reply import Result
from cameleer_llm.core.stream import C, Callee, R, Stream


@dataclass(frozen=True, slots=True)
class Hits(Generic[C, R]):
    inner: Callee[C, R]
    books: Books

    async def open(self, request: C) -> Stream[R]:
        stream = await self.inner.open(request)
        if stream.source != "provider" and (request.scope or self.books.counts_everyone):
            stream.when_whole(partial(self._count, request.scope))
        return stream

    def _count(self, key: str, result: Result) -> None:
        if result.source == "provider":  # A follower, who took the place of a leader that left.
            return
        model, cost = result.metered or (f"{result.provider}/{result.model}", 0.0)
        totals = self.books.totals_of(key, model)
        totals.hits += 1
        if result.source == "coalesced":
            totals.coalesced += 1
            totals.saved_by_coalescing += cost
        elif result.source == "cache":
            totals.saved_by_cache += cost
