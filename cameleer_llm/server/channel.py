"""How a worker and its supervisor talk: over a socket pair, which closes when either of them dies."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal, Self

import msgspec

from cameleer_llm.server.gateway.metrics import Figures

ASSIGNMENT_VARIABLE = "CAMELEER_WORKER"
_LENGTH_BYTES = 4


class Assignment(msgspec.Struct):
    """What a worker finds in its environment."""

    number: int
    port: int
    secret: str
    channel: int
    """A file descriptor."""


class Note(msgspec.Struct):
    kind: Literal["ready", "delivered", "report", "figures", "scrape", "sum"]
    """The supervisor's `report` is answered with `figures`, and a worker's `scrape` with `sum`."""
    figures: Figures = {}


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._can_send = True

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, note: Note) -> None:
        if self._can_send and not self._writer.is_closing():
            data = msgspec.msgpack.encode(note)
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def notes(self) -> AsyncIterator[Note]:
        """Until the other side hangs up, or dies."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
                yield msgspec.msgpack.decode(await self._reader.readexactly(length), type=Note)

    def hang_up(self) -> None:
        """The other side can still send."""
        self._can_send = False
        if not self._writer.is_closing():
            with suppress(OSError):
                self._writer.write_eof()

    async def close(self) -> None:
        self._writer.close()
        with suppress(OSError):
            await self._writer.wait_closed()
