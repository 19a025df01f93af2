"""The default transport."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from functools import lru_cache
from typing import Any, ClassVar

import aiohttp
from yarl import URL

from cameleer_llm.core.pools import Pool, Pools
from cameleer_llm.providers.transport.environment import ca_locations, tls_context

KEEP_IDLE_CONNECTION_SECONDS = 50  # Under the minute after which load balancers commonly drop one.
LARGE_BODY_BYTES = 1 << 20
_PIECE_BYTES = 1 << 18

_pools = Pools(aiohttp.ClientSession.close)


def _new_session() -> aiohttp.ClientSession:
    # No cap on connections: a call that waited for one would time out for no fault of the provider's.
    connector = aiohttp.TCPConnector(
        limit=0, keepalive_timeout=KEEP_IDLE_CONNECTION_SECONDS, socket_factory=_socket
    )
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """With TCP keep-alive, so that a NAT does not forget a connection while a model thinks in silence."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return connection


@lru_cache(maxsize=256)
def _parsed(url: str) -> URL:
    return URL(url, encoded=url.isascii())  # SigV4 signs the path as it is written.


async def _in_pieces(body: bytes) -> AsyncIterator[memoryview]:
    """aiohttp would copy a large body whole, whether it came as bytes or as a BytesIO."""
    for start in range(0, len(body), _PIECE_BYTES):
        yield memoryview(body)[start : start + _PIECE_BYTES]


class AiohttpTransport:
    errors: tuple[type[Exception], ...] = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

    def __init__(self, connect_seconds: float, proxy: str | None) -> None:
        self._timeout = aiohttp.ClientTimeout(total=None, connect=connect_seconds)
        self._proxy = proxy
        self._ca_locations = ca_locations()
        self._pool: Pool[aiohttp.ClientSession] | None = None

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> "_Response":
        pool = self._pool
        if pool is None or pool.loop is not asyncio.get_running_loop():
            pool = self._pool = await _pools.join(self, None, _new_session)
        data: bytes | AsyncIterator[memoryview] = body
        if len(body) > LARGE_BODY_BYTES:
            data, headers = _in_pieces(body), {**headers, "Content-Length": str(len(body))}
        response = await pool.client.request(
            "POST",
            _parsed(url),
            data=data,
            headers=headers,
            timeout=self._timeout,
            proxy=self._proxy,
            ssl=tls_context(self._ca_locations, ("http/1.1",)) if url.startswith("https") else True,
            allow_redirects=False,
        )
        return _Response(response)

    async def aclose(self) -> None:
        self._pool = None
        await _pools.leave(self)


class _OfferingReader(aiohttp.StreamReader):
    """Offers a piece as it is parsed. Waking a task for it would be a fifth of the cost of relaying it."""

    __slots__ = ()
    takers: ClassVar[dict[aiohttp.StreamReader, Callable[[bytes], bool]]] = {}

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        if (take := self.takers.get(self)) and data:
            if take(data):
                return False
            del self.takers[self]  # What follows must not overtake it.
        return super().feed_data(data, size)


class _Response:
    __slots__ = ("_response", "at_end", "headers", "read", "status")

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self.read: Any = response.content.readany
        self.at_end: Any = response.content.at_eof

    async def read_past(self, take: Callable[[bytes], bool]) -> bytes:
        reader = self._response.content
        if data := reader.read_nowait():
            return data
        reader.__class__ = _OfferingReader  # aiohttp has no setting for it.
        _OfferingReader.takers[reader] = take
        try:
            return await reader.readany()
        finally:
            _OfferingReader.takers.pop(reader, None)

    def unread(self) -> bytes:
        # aiohttp raises a connection's error ahead of the bytes that came before it, and has no public way to them.
        buffer = self._response.content._buffer
        data = b"".join(buffer)
        buffer.clear()
        return data

    async def aclose(self) -> None:
        self._response.close()
