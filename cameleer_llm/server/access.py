"""Who may call. With no keys, that is this machine alone, and not a web page that its browser has open."""

import re
from collections.abc import Callable
from functools import lru_cache
from ipaddress import ip_address

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from cameleer_llm.accounts.books import Books
from cameleer_llm.core.errors import ModelError
from cameleer_llm.server.keyring import Caller, Keyring
from cameleer_llm.server.replies import refusal
from cameleer_llm.store import StoreError
from cameleer_llm.store.access_keys import PREFIX

_AUTHORITY = re.compile(r"(?:https?://)?(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?", re.IGNORECASE)
_OUR_KEY = re.compile(rf"(?:(?i:bearer) +)?({PREFIX}\S*)\s*".encode())
_KEY_HEADERS = (b"authorization", b"x-api-key")
_ANONYMOUS = Caller()


class Gate:
    """Lets a request in, as `request.user` and without its key, and holds it to the key's limits."""

    def __init__(
        self, app: ASGIApp, keyring: Keyring, books: Books, is_public: Callable[[Scope], bool]
    ) -> None:
        self._app, self._keyring, self._books, self._is_public = app, keyring, books, is_public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        try:
            scope["user"] = caller = await self.admit(scope)
            account = self._books.open_account(*caller)
            slot = await account.enter()
        except (HTTPException, ModelError, StoreError) as error:
            return await refusal(error)(scope, receive, send)
        try:
            return await self._app(scope, receive, send)
        finally:
            account.leave(slot)

    async def admit(self, scope: Scope) -> Caller:
        keyring, secret = self._keyring, _take_key(scope)
        caller = await keyring.holder_of(secret) if secret else None
        if not keyring.has_keys and (trait := foreign_trait(scope)):
            raise HTTPException(403, f"This server has no keys, so it {trait}.")
        # A key is judged even where none is needed: as nobody, a caller's retry would be a new action.
        if not secret and ((keyring.is_known and not keyring.has_keys) or self._is_public(scope)):
            return _ANONYMOUS
        if caller:
            return caller
        if not keyring.is_current:
            raise HTTPException(503, "The server cannot read its keys. Its log has the cause.")
        raise _unauthorized(
            "The key is unknown, or has been revoked."
            if secret
            else f"A key is needed, as 'Authorization: Bearer {PREFIX}...' or 'x-api-key: {PREFIX}...'."
        )


def require_admin(request: Request) -> Caller:
    caller: Caller = request.user
    if not caller.name:
        raise _unauthorized("This needs an admin key. Make one: cameleer keys create NAME --admin")
    if not caller.grants.admin:
        raise HTTPException(403, f"This needs an admin key, and '{caller.name}' is not one.")
    return caller


def _unauthorized(message: str) -> HTTPException:
    return HTTPException(401, message, {"www-authenticate": "Bearer"})


def _take_key(scope: Scope) -> str | None:
    """Removes our key from the headers. Any other credential is a route's own business, and stays."""
    secret = None
    for header in [header for header in scope["headers"] if header[0] in _KEY_HEADERS]:
        if ours := _OUR_KEY.fullmatch(header[1]):
            secret = secret or ours[1].decode("latin-1")
            scope["headers"] = [other for other in scope["headers"] if other != header]
    return secret


def foreign_trait(scope: Scope) -> str | None:
    """Why a request is not this machine's own. A foreign Host is DNS rebinding; a foreign Origin, another site."""
    headers = scope["headers"]
    if scope.get("client") and not is_loopback(scope["client"][0]):
        return "answers only its own machine"
    for name, value in headers:
        # A browser sends no Origin when a page embeds a URL, but it does say where the page is from.
        is_embedded = (
            name == b"sec-fetch-site"
            and value == b"cross-site"
            and (b"sec-fetch-mode", b"no-cors") in headers
        )
        if is_embedded or (name in (b"host", b"origin") and not _is_local(value)):
            return f"refuses a foreign {name.decode().title()}"
    return None


@lru_cache(256)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(256)
def _is_local(header: bytes) -> bool:
    authority = _AUTHORITY.fullmatch(header.decode("latin-1"))
    return authority is not None and is_loopback(authority[1] or authority[2])
