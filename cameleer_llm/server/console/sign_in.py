"""Signing in without a key: a link that is printed at start, and the pass that the page trades it for, once.

Both are signed with the secret that a server's workers share, so a restart revokes them. Neither is a cookie, which
a browser would also send to this machine's other ports, and with other sites' requests.
"""

import hmac
import time
from typing import Literal
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.server.access import foreign_trait, is_loopback, require_admin
from cameleer_llm.server.keyring import Caller, has_keys
from cameleer_llm.server.ledger import Reader
from cameleer_llm.server.replies import json_reply
from cameleer_llm.store import Store, keys
from cameleer_llm.store.access_keys import Grants, issued

Kind = Literal["link", "pass"]

LIFETIME_SECONDS: dict[Kind, int] = {"link": 3600, "pass": 12 * 3600}
_HOLDER = Caller("console link", Grants(admin=True))  # No key's name has a space.
_FROM_A_PROXY = ("forwarded", "x-forwarded-for", "x-real-ip", "via")


class SignIn:
    def __init__(self, engine: Engine) -> None:
        self._secret = engine.workers.secret.encode()
        self._engine = engine
        # A lone worker has no one to tell, and so need not make a store.
        self._used_links = engine.store if engine.workers.count > 1 else Store("memory:")
        engine.on_stop(self._used_links.close)

    async def address(self, base_url: str, *, on_a_terminal: bool) -> str:
        """What to print. No log that is kept opens a server that has keys to guard."""
        is_local = is_loopback(urlsplit(base_url).hostname or "")
        if not is_local or (not on_a_terminal and await has_keys(self._engine.store.twin())):
            return f"{base_url}/console"
        # A browser sends no fragment, so the token is in no request's line and no Referer.
        return f"{base_url}/console#link={self._issue('link', is_logged=not on_a_terminal)}"

    async def trade_link(self, request: Request) -> Response:
        was_logged = await self._check("link", request)
        used = keys.Key("console link", self._engine.workers.server_id)
        if not await self._used_links.run_unsynced(keys.claim, used, LIFETIME_SECONDS["link"]):
            raise HTTPException(401, "The link has been used. Use an admin key, or restart the server.")
        return json_reply({"pass": self._issue("pass", was_logged)})

    async def admin_of(self, request: Request) -> Caller:
        if request.user.name or "authorization" not in request.headers:
            return require_admin(request)
        await self._check("pass", request)
        return _HOLDER

    def _issue(self, kind: Kind, is_logged: bool) -> str:
        return self._signed(kind, is_logged, str(int(time.time() + LIFETIME_SECONDS[kind])))

    def _signed(self, kind: Kind, is_logged: bool, ends_at: str) -> str:
        signature = hmac.digest(self._secret, f"console {kind} {is_logged} {ends_at}".encode(), "sha256")
        return f"{ends_at}.{signature[:16].hex()}"

    async def _check(self, kind: Kind, request: Request) -> bool:
        """Returns whether the token comes of a link that went to a log, and not to a terminal."""
        if foreign_trait(request.scope) or any(name in request.headers for name in _FROM_A_PROXY):
            raise HTTPException(401, "The link works only on the server's own machine. Use an admin key.")
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        ends_at = token.partition(".")[0]
        was_shown, was_logged = (
            hmac.compare_digest(token.encode(), self._signed(kind, is_logged, ends_at).encode())
            for is_logged in (False, True)
        )
        if not (was_shown or was_logged) or int(ends_at) <= time.time():
            what = "link" if kind == "link" else "sign-in"
            raise HTTPException(
                401,
                f"The {what} has expired, or is from an earlier start. The server prints a link when it starts.",
            )
        if was_logged and len(await self._engine.shared(Reader).read(issued)) > 0:
            raise HTTPException(
                401, "The server now has keys, so the link in its log is void. Use an admin key."
            )
        return was_logged
