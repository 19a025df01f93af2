"""Load for a server, at a fraction of an HTTP client's cost, so that the server is the limit."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection

import httptools

NUMBER = "#" * 12
"""Stands in a body wherever the call's own number goes."""
_numbers = itertools.count()


class Connection(asyncio.Protocol):
    """One request at a time. Anything but a whole reply with status 200 is an error."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.parser = transport, httptools.HttpResponseParser(self)
        self.reply = asyncio.Future()
        self.reply.cancel()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.reply.done():
            self.reply.set_exception(ConnectionError("The server hung up."))

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_body(self, data: bytes) -> None:
        self.body.append(data)

    def on_message_complete(self) -> None:
        status, body = self.parser.get_status_code(), b"".join(self.body)
        if self.reply.done():
            return
        if status == 200:
            self.reply.set_result(body)
        else:
            self.reply.set_exception(RuntimeError(f"Status {status}: {body[:300]!r}"))

    def ask(self, request: bytes) -> asyncio.Future[bytes]:
        self.body, self.reply = [], asyncio.Future()
        self.transport.write(request)
        return self.reply


async def connect(port: int) -> Connection:
    return (await asyncio.get_running_loop().create_connection(Connection, "127.0.0.1", port))[1]


def fetch(
    port: int, path: str, headers: dict | None = None, body: bytes | None = None, method: str = "GET"
) -> tuple[bytes, str]:
    """One request, untimed. Gives the reply's body and content type."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()[:300]
        return reply.read(), reply.headers["Content-Type"]


def provider_calls(port: int) -> int:
    return json.loads(fetch(port, "/count")[0])["calls"]


def requests(path: str, key: str, body: dict, headers: dict | None = None) -> Callable[..., bytes]:
    """Gives a function that makes the request for a number: by default, one never used before."""
    data = json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
    extra = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    head = (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {key}\r\n{extra}"
        f"Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        f"Content-Length: {len(data)}\r\n\r\n"
    )
    pieces = (head.encode() + data).split(NUMBER.encode())
    return lambda number=None: (b"%012d" % (next(_numbers) if number is None else number)).join(pieces)


async def saturate(
    port: int, request: Callable[[], bytes], check: Callable[[bytes], None], connections: int, seconds: float
) -> int:
    """Each connection asks at least once, and again until the time is up. Gives the number of replies."""
    deadline = time.monotonic() + seconds

    async def keep_asking() -> int:
        connection = await connect(port)
        try:
            for replies in itertools.count(1):
                check(await connection.ask(request()))
                if time.monotonic() > deadline:
                    return replies
        finally:
            connection.transport.close()

    async with asyncio.timeout(seconds + 90):
        return sum(await asyncio.gather(*(keep_asking() for _ in range(connections))))
