"""Tries one provider again, after a wait."""

import asyncio
import logging
import random
from dataclasses import dataclass
from typing import Generic

from cameleer_llm.core.errors import Attempt, ModelError
from cameleer_llm.core.logs import logged
from cameleer_llm.core.stream import C, Callee, R, Stream

MAX_BACKOFF_SECONDS = 10.0
MAX_RETRY_AFTER_SECONDS = 120.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Retry(Generic[C, R]):
    inner: Callee[C, R]
    max_retries: int
    first_delay: float
    longest_wait: float = MAX_RETRY_AFTER_SECONDS
    """A provider that asks for a longer wait is given up on, so that a fallback can answer."""

    async def open(self, request: C) -> Stream[R]:
        failed: tuple[Attempt, ...] = ()
        retries = 0
        while True:
            try:
                stream = await self.inner.open(request)
            except ModelError as error:
                failed = error.attempts = failed + error.attempts
                asked = error.retry_after or 0.0
                if not error.retryable or retries == self.max_retries or asked > self.longest_wait:
                    raise
                wait = self.wait(retries, asked)
                log.info("Retrying in %.1f s: %s", wait, logged(failed[-1]))
            else:
                if failed:
                    stream.came_after(failed)
                return stream
            await asyncio.sleep(wait)
            retries += 1

    def wait(self, retries: int, asked: float) -> float:
        """Jittered, so that calls that failed together do not return together. Never less than was asked."""
        backoff = min(self.first_delay * 2.0**retries, MAX_BACKOFF_SECONDS)
        return max(backoff * random.uniform(0.75, 1), asked + backoff * random.uniform(0, 0.25))
