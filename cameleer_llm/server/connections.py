"""uvicorn's HTTP connection, with fewer copies of a request, fewer writes for a reply and a shorter way for a chunk."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

WRITE_CHUNK = "cameleer.write_chunk"
"""In a request's `state`: continues a streamed body that has begun. It gives False if it would have to wait."""


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        super().connection_made(cast(asyncio.Transport, _HeadHeldBack(self._socket)))
        self.app_state = self.app_state | {WRITE_CHUNK: self._write_chunk}

    def on_body(self, body: bytes) -> None:
        # uvicorn would copy each piece into a buffer and out again. Added to empty bytes, a lone piece stays itself.
        cycle: Any = self.cycle
        if not cycle.body:
            cycle.body = b""
        elif type(cycle.body) is bytes:
            cycle.body = bytearray(cycle.body)
        super().on_body(body)

    def _write_chunk(self, data: bytes) -> bool:
        if self.flow.write_paused or self._socket.is_closing():
            return False
        self._socket.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state = {}  # Or the cycle would keep the last request's body until it is collected.


class _HeadHeldBack:
    """A write is a system call and a packet, and costs as much as a tenth of a small request."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self._call_soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head:
            head, self._head = self._head, b""
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/1.1 200"):
            self._head = data
            self._call_soon(self._flush)
        else:
            self._transport.write(data)

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self._flush()
        self._transport.close()
