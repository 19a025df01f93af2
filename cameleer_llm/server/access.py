"""Who may call. With no keys, that is this machine alone, and not a web page that its browser has open."""

import re
from functools import lru_cache
from ipaddress import ip_address

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_AUTHORITY = re.compile(r"(?:https?://)?(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?", re.IGNORECASE)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(256)
def _is_local(header: bytes) -> bool:
    authority = _AUTHORITY.fullmatch(header.decode("latin-1"))
    return authority is not None and is_loopback(authority[1] or authority[2])


class LocalOnly:
    """A foreign Host is DNS rebinding, and a foreign Origin is a request from another site's page."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for name, value in scope.get("headers", ()):
            # A browser sends no Origin when a page embeds a URL, but it does say where the page is from.
            is_embedded = name == b"sec-fetch-site" and value == b"cross-site" and _is_embedded(scope)
            if is_embedded or (name in (b"host", b"origin") and not _is_local(value)):
                message = f"This server has no keys, so it refuses a foreign {name.decode().title()}."
                return await JSONResponse({"error": message}, 403)(scope, receive, send)
        return await self._app(scope, receive, send)


def _is_embedded(scope: Scope) -> bool:
    return (b"sec-fetch-mode", b"no-cors") in scope["headers"]
