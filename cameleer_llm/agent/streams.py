"""A streamed run, as its caller sees it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Self

from cameleer_llm.agent.loop import Listener
from cameleer_llm.agent.outcomes import Outcome
from cameleer_llm.agent.run import Run
from cameleer_llm.core.stream import Event, TextDelta

MAX_WAITING_BATCHES = 16


class RunStream:
    """Each model turn's events, and an `Outcome` as each call ends. Leaving early stops the run, but no effect."""

    def __init__(self, drive: Callable[[Listener], Awaitable[Run]]) -> None:
        self._drive = drive
        self._batches: asyncio.Queue[Sequence[Event | Outcome]] = asyncio.Queue(MAX_WAITING_BATCHES)
        self._unread: Iterator[Event | Outcome] = iter(())
        self._task: asyncio.Task[Run] | None = None

    async def __aenter__(self) -> Self:
        self._task = asyncio.ensure_future(self._drive(self._batches.put))
        self._task.add_done_callback(self._wake_reader)
        return self

    def _wake_reader(self, task: object) -> None:
        if not self._batches.full():  # Otherwise the reader is not asleep.
            self._batches.put_nowait(())

    async def __aexit__(self, *exception: object) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])

    async def __aiter__(self) -> AsyncIterator[Event | Outcome]:
        if self._task is None:
            raise RuntimeError("Read a stream inside its block: async with agent.stream(...) as stream:")
        while True:
            for event in self._unread:
                yield event
            if self._task.done() and self._batches.empty():
                self._task.result()
                return
            self._unread = iter(await self._batches.get())

    async def text(self) -> AsyncIterator[str]:
        async for event in self:
            if isinstance(event, TextDelta):
                yield event.text

    @property
    def run(self) -> Run:
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise RuntimeError("There is no run until the stream has been read to its end.")
        return self._task.result()
