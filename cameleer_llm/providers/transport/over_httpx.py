"""The transport for HTTP/2, and for a client that the user brings."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import httpx

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.pools import Pools
from cameleer_llm.providers.transport.environment import ca_locations, tls_context

_CANCEL = 0x8  # HTTP/2's error code for "the stream is no longer needed".

_pools = Pools(httpx.AsyncClient.aclose)


class HttpxTransport:
    errors: tuple[type[Exception], ...] = (httpx.RequestError, httpx.StreamError, OSError)

    def __init__(self, users_client: object, connect_seconds: float, proxy: str | None) -> None:
        if users_client is None:
            import h2  # noqa: F401  httpx would miss it only at the first call.
        elif not isinstance(users_client, httpx.AsyncClient):
            raise ConfigError(
                f"http_client must be an httpx.AsyncClient, not {type(users_client).__qualname__}."
            )
        self._users_client = users_client
        self._timeout = httpx.Timeout(None, connect=connect_seconds)
        self._proxy = proxy
        self._ca_locations = ca_locations()

    def _new_client(self) -> httpx.AsyncClient:
        verify = tls_context(self._ca_locations, ("h2", "http/1.1"))
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=50)
        return httpx.AsyncClient(http2=True, verify=verify, proxy=self._proxy, trust_env=False, limits=limits)

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> "_Response":
        client = self._users_client
        if client is None:
            client = (await _pools.join(self, (self._proxy, self._ca_locations), self._new_client)).client
            client.cookies.clear()  # The pool serves every key, so one's cookie must not go out with another.
        request = client.build_request("POST", url, headers=headers, content=body, timeout=self._timeout)
        request.extensions["trace"] = _ResetOnClose(client, request.url)
        try:
            return _Response(await client.send(request, stream=True, follow_redirects=False))
        except httpx.ConnectTimeout:
            raise TimeoutError from None

    async def aclose(self) -> None:
        await _pools.leave(self)


class _Response:
    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._chunks = response.aiter_bytes()
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers
        self.read: Callable[[], Awaitable[bytes]] = partial(anext, self._chunks, b"")
        self.at_end: Callable[[], bool] = lambda: False

    async def read_past(self, take: Callable[[bytes], bool]) -> bytes:
        while (data := await self.read()) and take(data):
            pass
        return data

    def unread(self) -> bytes:
        return b""

    async def aclose(self) -> None:
        await self._response.aclose()


class _ResetOnClose:
    """httpcore forgets an abandoned HTTP/2 stream without telling the server, which goes on generating.

    It has no public way to send the reset, so this trace hook reaches into the connection.
    """

    def __init__(self, client: httpx.AsyncClient, url: httpx.URL) -> None:
        self._transport: Any = client._transport_for_url(url)
        self._request: object = None

    async def __call__(self, event: str, details: dict[str, Any]) -> None:
        if event == "http2.send_request_headers.started":
            self._request = details["request"]
        elif event == "http2.response_closed.started":
            # The stream may have ended by itself, or the connection with it.
            with suppress(Exception):
                queued = next(
                    each for each in self._transport._pool._requests if each.request is self._request
                )
                connection = queued.connection._connection
                connection._h2_state.reset_stream(details["stream_id"], _CANCEL)
                await connection._write_outgoing_data(self._request)
