"""A reply that a provider is still writing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from cameleer_llm.core.errors import MALFORMED, ModelError
from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.stream import Event, Stream, replay
from cameleer_llm.providers.codec import StreamDecoder
from cameleer_llm.providers.relay import Relay
from cameleer_llm.providers.upstream import Incoming, Upstream, unreadable


class LiveStream(Stream[Reply]):
    def __init__(
        self,
        upstream: Upstream,
        incoming: Incoming,
        decoder: StreamDecoder,
        read_reply: Callable[[Json], Reply],
    ) -> None:
        super().__init__()
        self._upstream = upstream
        self._incoming = incoming
        self._decoder = decoder
        self._read_reply = read_reply
        self._unread: Sequence[Event] = ()
        self._shown = False
        self._pass_on: Callable[[bytes], bool] | None = None
        self._error: ModelError | None = None

    async def opened(self) -> Self:
        self._unread = await self.read()
        return self

    async def read(self) -> Sequence[Event]:
        decoder = self._decoder
        while not self._unread:
            if self._error is not None:
                # Raised only now, so that the events before it arrive wherever the bytes were split.
                self._error.attempts = self.failed_attempts + self._error.attempts[-1:]
                raise self._error
            if self.result is not None:
                return ()
            try:
                try:
                    data = b"" if decoder.done else await self._incoming.read(self._pass_on)
                    decoder.feed(data)
                    if not data:
                        await self._end()
                finally:
                    self._unread = decoder.take_events()
            except ModelError as error:
                await self._break(error)
            except MALFORMED as error:
                await self._break(unreadable(error))
            except BaseException:
                await self.aclose()
                raise
        events, self._unread, self._shown = self._unread, (), True
        return events

    def divert(self, write: Callable[[bytes], bool]) -> None:
        if isinstance(self._decoder, Relay):
            self._pass_on = partial(self._decoder.pass_on, write)

    async def _break(self, error: ModelError) -> None:
        self.broken_by = error.kind
        await self.aclose()
        self._error = self._upstream.blame(error, self._incoming)

    async def _end(self) -> None:
        decoder = self._decoder
        await self._incoming.linger()
        await self._incoming.aclose()
        reply = self._read_reply(decoder.body())
        decoder.accept(reply)
        if not self._shown and not decoder.events:
            decoder.events = replay(reply)
        self._finish(reply)

    async def aclose(self) -> None:
        self.characters = self._decoder.characters()
        self._cut()
        await self._incoming.aclose()
