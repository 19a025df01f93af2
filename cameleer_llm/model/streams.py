"""A streamed call, as its caller sees it."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Self

from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import Request
from cameleer_llm.core.stream import Callee, Event, Stream, TextDelta
from cameleer_llm.model.blocking import run_blocking


class ModelStream:
    """Use it in `async with`: leaving the block early hangs up on the provider."""

    def __init__(self, callee: Callee[Request, Reply], request: Request) -> None:
        self._callee = callee
        self._request = request
        self._stream: Stream[Reply] | None = None
        self._closed = False
        self._unread: Iterator[Event] = iter(())
        """The rest of a batch, for a caller who stops iterating and starts again."""

    async def __aenter__(self) -> Self:
        if self._stream is not None:
            raise RuntimeError("A stream can be opened only once. Call model.stream() again.")
        self._stream = await self._callee.open(self._request)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        self._closed = True
        if self._stream is not None:
            await self._stream.aclose()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while True:
            for event in self._unread:
                yield event
            if not (events := await self._opened().read()):
                return
            self._unread = iter(events)

    async def text(self) -> AsyncIterator[str]:
        # Not built on __aiter__: a second generator would add a fifth to the cost of a chunk.
        read = self._opened().read
        while True:
            for event in self._unread:
                if isinstance(event, TextDelta):
                    yield event.text
            if self._closed or not (events := await read()):
                break
            self._unread = iter(events)
        self._opened()

    @property
    def reply(self) -> Reply:
        """The whole reply, once the stream has been read to its end."""
        if self._stream is None or self._stream.result is None:
            raise RuntimeError("There is no reply until the stream has been read to its end.")
        return self._stream.result

    async def _read(self) -> Sequence[Event]:
        return await self._opened().read()

    def _opened(self) -> Stream[Reply]:
        if self._stream is None or self._closed:
            raise RuntimeError(
                "Read a stream inside its block: `async with model.stream(...)` or `with model.stream_sync(...)`."
            )
        return self._stream


class SyncModelStream:
    """The same for `with`. It crosses to the event loop's thread once for each network read."""

    def __init__(self, stream: ModelStream) -> None:
        self._stream = stream
        self._events = self._read_all()

    def __enter__(self) -> Self:
        run_blocking(self._stream.__aenter__())
        return self

    def __exit__(self, *exception: object) -> None:
        run_blocking(self._stream.aclose())

    def __iter__(self) -> Iterator[Event]:
        return self._events

    def text(self) -> Iterator[str]:
        return (event.text for event in self._events if isinstance(event, TextDelta))

    @property
    def reply(self) -> Reply:
        return self._stream.reply

    def _read_all(self) -> Iterator[Event]:
        while events := run_blocking(self._stream._read()):
            yield from events
