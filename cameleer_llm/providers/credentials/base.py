import asyncio
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from cameleer_llm.core.errors import ConfigError, ModelError

T = TypeVar("T")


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


class Refreshed(Generic[T]):
    """A value that a blocking library fetches. One thread does so, however many calls are waiting."""

    def __init__(self, fetch: Callable[[], tuple[T, float]], failure: str) -> None:
        """`fetch` gives the value and the time until which to use it."""
        self._fetch = fetch
        self._failure = failure
        self._lock = threading.Lock()
        self._held: tuple[T, float] | None = None
        self._last_failure = (0.0, "")

    async def get(self) -> T:
        if self._held and time.time() < self._held[1]:
            return self._held[0]
        return await asyncio.to_thread(self._refresh, time.monotonic())

    def _refresh(self, asked_at: float) -> T:
        with self._lock:
            if not self._held or time.time() >= self._held[1]:
                failed_at, reason = self._last_failure
                try:
                    if failed_at < asked_at:
                        self._held = self._fetch()
                        return self._held[0]
                except ConfigError as error:
                    reason = str(error)
                except Exception as error:  # Each library has its own errors, and a user's credential any.
                    reason = f"{self._failure} ({type(error).__name__}: {error})"
                self._last_failure = (time.monotonic(), reason)
                raise MissingKey(reason)
            return self._held[0]
