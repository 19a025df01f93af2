"""The small HTTP interface that providers are called through. aiohttp implements it, and so does httpx."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from cameleer_llm.core.errors import needs_extra
from cameleer_llm.core.model_options import ModelOptions

DEFAULT_CONNECT_SECONDS = 10.0


class Response(Protocol):
    status: int
    headers: Mapping[str, str]
    read: Callable[[], Awaitable[bytes]]
    """Whatever has arrived. Empty at the end of the body."""
    at_end: Callable[[], bool]
    """True if the body is known to have ended, which saves a read."""

    async def read_past(self, take: Callable[[bytes], bool]) -> bytes:
        """Like `read`, but pieces may be offered to `take` as they arrive. Those that it takes are skipped."""

    def unread(self) -> bytes:
        """What arrived before a network error, and has not been read."""

    async def aclose(self) -> None:
        """Hangs up, unless the body has ended."""


class Transport(Protocol):
    errors: tuple[type[Exception], ...]
    """What its library raises when the network fails."""

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Response:
        """Raises TimeoutError if no connection is made in time. Redirects are not followed."""

    async def aclose(self) -> None: ...


def transport_for(options: ModelOptions, base_url: str, use_proxy: bool) -> Transport:
    from cameleer_llm.providers.transport.environment import proxy_for

    connect_seconds = options.connect_timeout or DEFAULT_CONNECT_SECONDS
    proxy = proxy_for(base_url) if use_proxy else None
    if options.http2 or options.http_client is not None:
        with needs_extra("http2", "http2 or http_client"):
            from cameleer_llm.providers.transport.over_httpx import HttpxTransport

            return HttpxTransport(options.http_client, connect_seconds, proxy)
    from cameleer_llm.providers.transport.over_aiohttp import AiohttpTransport

    return AiohttpTransport(connect_seconds, proxy)
