"""The idle and total timeouts of one attempt."""

import asyncio
from time import monotonic
from types import TracebackType

from cameleer_llm.core.errors import ModelError

MAX_CATCH_UP_SECONDS = 1.0


class Watchdog:
    """Wrap each wait for the provider in `with watchdog:`. Time spent outside it is not silence.

    One timer serves the whole attempt. Setting one for each read would cost more than decoding the chunk.
    """

    __slots__ = (
        "_cancelling",
        "_deadline",
        "_expired",
        "_idle",
        "_loop",
        "_timer",
        "_total",
        "_waiter",
        "silent_since",
    )

    def __init__(self, idle: float, total: float, grace: float = 0.0) -> None:
        """`grace` extends the first wait, which includes sending the request."""
        self._idle, self._total = idle, total
        self._deadline = monotonic() + total
        self.silent_since = 0.0
        self._cancelling = 0
        self._waiter: asyncio.Task[object] | None = None
        self._expired: str | None = None
        self._loop = asyncio.get_running_loop()  # Kept, since finding it can cost a system call.
        self._timer = self._loop.call_later(min(idle + grace, total), self._check)

    def __enter__(self) -> None:
        if self._expired:
            raise ModelError(self._expired, "timeout", retryable=True)
        self._waiter = asyncio.current_task(self._loop)
        self._cancelling = self._waiter.cancelling() if self._waiter else 0
        self.silent_since = monotonic()

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        waiter, self._waiter = self._waiter, None
        if self._expired and waiter:
            is_ours_alone = waiter.uncancel() <= self._cancelling  # Someone else's cancelling wins.
            if is_ours_alone and kind is asyncio.CancelledError:
                raise ModelError(self._expired, "timeout", retryable=True) from None

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self, may_be_late: bool = True) -> None:
        now = monotonic()
        silent_at = (self.silent_since if self._waiter else now) + self._idle
        overdue = now - min(silent_at, self._deadline)
        if overdue > 0 and may_be_late:
            # If this process was held up, an answer that is already paid for may lie unread.
            self._timer = self._loop.call_later(min(overdue, MAX_CATCH_UP_SECONDS), self._check, False)
        elif now >= self._deadline:
            self._expired = f"The call took longer than requestTimeout, {self._total:g} s."
        elif now >= silent_at:
            self._expired = f"The provider was silent for longer than readTimeout, {self._idle:g} s."
        else:
            self._timer = self._loop.call_later(min(silent_at, self._deadline) - now, self._check)
        if self._expired and self._waiter:
            self._waiter.cancel()
