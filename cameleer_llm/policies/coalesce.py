"""Identical requests in flight at the same time share one call."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.reply import Source
from cameleer_llm.core.stream import C, Callee, Event, R, Stream
from cameleer_llm.policies.copies import Delivery, parsed_for, restore


class Coalesce(Generic[C, R]):
    def __init__(
        self, inner: Callee[C, R], is_followed: Callable[[C], Awaitable[bool]] | None = None
    ) -> None:
        """`is_followed` says whether another process waits for a call, which then outlives its callers here."""
        self.inner, self.is_followed = inner, is_followed
        self.tasks: set[asyncio.Task[None]] = set()
        self._flights: dict[tuple[asyncio.AbstractEventLoop, bytes], _Flight[C, R]] = {}

    async def open(self, request: C) -> Stream[R]:
        key = (asyncio.get_running_loop(), request.key)
        flight = self._flights.get(key)
        if flight is None:
            flight = self._flights[key] = _Flight(self, request, lambda: self._flights.pop(key))
        seat = _Seat(flight, request)
        try:
            while not flight.over and not (request.stream and flight.events):
                await flight.progress.wait()
            if not (request.stream and flight.events) or flight.source != "provider":
                seat.settle()
        except BaseException as error:
            await seat.aclose()
            # A stream that broke midway is not retried, but a caller who has seen none of it may be.
            if isinstance(error, ModelError) and flight.events:
                return await self.open(request)
            raise
        if seat.result:
            seat.source = seat.result.source
        return flight.delivery.repeat_for(request, seat)


class _Flight(Generic[C, R]):
    """The shared call. It runs in a task of its own, so that it outlives a cancelled leader."""

    delivery: Delivery

    def __init__(self, policy: Coalesce[C, R], request: C, close_boarding: Callable[[], object]) -> None:
        self._is_followed, self._request = policy.is_followed, request
        self.boarded = 0
        self._left = 0
        self.events: list[Event] = []
        self.source: Source = "provider"
        self.result: R | None = None
        self.snapshot = b""
        self.error: BaseException | None = None
        self.over = False
        self.lacks_payer = False
        """Its leader has left, so the first to take the result reports the usage."""
        self.progress = asyncio.Event()
        self._close_boarding = close_boarding
        self._task = asyncio.create_task(self._fly(policy.inner, request))
        policy.tasks.add(self._task)
        self._task.add_done_callback(policy.tasks.discard)

    async def _fly(self, inner: Callee[C, R], request: C) -> None:
        try:
            stream = await inner.open(request)
            self.source, self.delivery = stream.source, Delivery.of(request, stream)
            try:
                while request.stream and (events := await stream.read()):
                    self.events += events
                    self._announce()
                self.result = await stream.whole()
            finally:
                await stream.aclose()
            if self.boarded > 1:
                self.snapshot = self.result.snapshot()
        except BaseException as error:
            self.error = error
        self._end()

    async def leave(self) -> None:
        self._left += 1
        if self._left == self.boarded and not self.over:
            self._end()
            if not (self._is_followed and await self._is_followed(self._request)):
                self._task.cancel()

    def _end(self) -> None:
        if not self.over:
            self.over = True
            self._close_boarding()
            self._announce()

    def _announce(self) -> None:
        self.progress.set()
        self.progress.clear()


class _Seat(Stream[R], Generic[C, R]):
    """One caller's view of a flight. A late joiner gets the events from the start."""

    def __init__(self, flight: _Flight[C, R], request: C) -> None:
        super().__init__()
        self._flight = flight
        self._request = request
        self._leads = flight.boarded == 0
        self.source = "provider" if self._leads else "coalesced"
        self._position = 0
        self._left = False
        flight.boarded += 1

    async def read(self) -> Sequence[Event]:
        flight = self._flight
        while self._position == len(flight.events) and not flight.over:
            await flight.progress.wait()
        if events := flight.events[self._position :]:
            self._position += len(events)
            return events
        self.settle()
        return () if flight.events else await super().read()

    def settle(self) -> None:
        """Takes the outcome of a flight that is over."""
        flight = self._flight
        if flight.error is not None:
            raise copy.copy(flight.error) if isinstance(flight.error, ModelError) else flight.error
        if self.result is None and (paid := flight.result) is not None:
            if flight.lacks_payer:
                flight.lacks_payer = False
                self._finish(parsed_for(self._request, paid))
            elif self._leads:
                self._finish(paid)
            else:
                source: Source = "cache" if flight.source == "cache" else "coalesced"
                self._finish(restore(type(paid), flight.snapshot, self._request, source))

    async def aclose(self) -> None:
        if not self._left:
            self._left = True
            self._flight.lacks_payer |= self._leads and self.result is None
            await self._flight.leave()
