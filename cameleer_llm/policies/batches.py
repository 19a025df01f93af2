"""Splits an embedding request to fit its provider's limits."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cameleer_llm.core.reply import Embeddings
from cameleer_llm.core.request import EmbeddingRequest
from cameleer_llm.core.stream import Callee, Stream
from cameleer_llm.core.tasks import together
from cameleer_llm.core.usage import NO_USAGE

BATCHES_IN_FLIGHT = 4


@dataclass(frozen=True, slots=True)
class Batches:
    """Sits inside the fallback, so that one result never mixes two models' vectors."""

    inner: Callee[EmbeddingRequest, Embeddings]
    max_texts: int
    max_tokens: int

    async def open(self, request: EmbeddingRequest) -> Stream[Embeddings]:
        batches = list(self._split(request.texts))
        if len(batches) == 1:
            return await self.inner.open(request)
        slots = asyncio.Semaphore(BATCHES_IN_FLIGHT)

        async def embed(texts: Sequence[str]) -> Embeddings:
            async with slots:
                return await (await self.inner.open(replace(request, texts=texts))).whole()

        return Stream(_joined(await together(map(embed, batches))))

    def _split(self, texts: Sequence[str]) -> Iterator[Sequence[str]]:
        start = size = 0
        for position, text in enumerate(texts):
            # No tokenizer makes more tokens than bytes.
            tokens = len(text.encode(errors="replace")) if isinstance(text, str) else len(text)
            if position > start and (position - start == self.max_texts or size + tokens > self.max_tokens):
                yield texts[start:position]
                start, size = position, 0
            size += tokens
        yield texts[start:]


def _joined(results: list[Embeddings]) -> Embeddings:
    charges = [result.charged for result in results if result.charged is not None]
    metered = [result.metered for result in results if result.metered]
    return replace(
        results[0],
        vectors=[vector for result in results for vector in result.vectors],
        packed=[vector for result in results for vector in result.packed],
        usage=sum((result.usage for result in results), NO_USAGE),
        charged=sum(charges) if len(charges) == len(results) else None,
        metered=(metered[0][0], sum(cost for _, cost in metered)) if metered else None,
        failed_attempts=tuple(attempt for result in results for attempt in result.failed_attempts),
    )
