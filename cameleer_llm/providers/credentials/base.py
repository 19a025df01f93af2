import asyncio
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from cameleer_llm.core.errors import ConfigError, ModelError

T = TypeVar("T")

RETRY_SECONDS = 10


class MissingKey(ModelError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "authentication")


class Credentials:
    """This base class sends none."""

    fixed_headers: dict[str, str] | None = {}  # noqa: RUF012
    """None when they have to be worked out for each request."""
    secrets: Sequence[str] = ()
    """To be blanked out of anything that a provider echoes."""

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        return self.fixed_headers or {}


class Key(Credentials):
    def __init__(self, header: str, key: str, origin: str) -> None:
        key = key.strip()  # A key pasted or read from a file often brings a line end with it.
        if not re.fullmatch(r"[ -~]+", key):
            raise MissingKey(f"The key in {origin} has a line break or a character outside ASCII in it.")
        self.fixed_headers = {header: f"Bearer {key}" if header.lower() == "authorization" else key}
        self.secrets = (key,)


class Held(NamedTuple, Generic[T]):
    value: T
    renew_at: float
    expires_at: float


class Refreshed(Generic[T]):
    """A value that a blocking library fetches. One thread does so, however many calls are waiting."""

    def __init__(self, fetch: Callable[[], Held[T]], failure: str) -> None:
        self._fetch = fetch
        self._failure = failure
        self._lock = threading.Lock()
        self._held: Held[T] | None = None
        self._reason = failure
        self._refresh: Future[None] | None = None

    async def get(self) -> T:
        if self._held is None or time.time() >= self._held.renew_at:
            with self._lock:
                if self._refresh is None or self._refresh.done():
                    executor = ThreadPoolExecutor(1, "cameleer-credentials")
                    self._refresh = executor.submit(self._renew)
                    executor.shutdown(wait=False)
                refresh = self._refresh
            await asyncio.wait([asyncio.wrap_future(refresh)])
            if self._held is None or time.time() >= self._held.expires_at:
                # Credentials that worked before are failing for a passing reason.
                raise ModelError(self._reason, "authentication", retryable=self._held is not None)
        return self._held.value

    def _renew(self) -> None:
        try:
            self._held = self._fetch()
        except ConfigError as error:
            self._reason = str(error)
        except Exception as error:  # Each library has its own errors, and a user's credential any.
            self._reason = f"{self._failure} ({type(error).__name__}: {error})"
            if self._held:
                self._held = self._held._replace(
                    renew_at=min(time.time() + RETRY_SECONDS, self._held.expires_at)
                )
