"""The console at /console: a static page, and the API behind it."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.types import Message, Receive, Scope, Send

from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.server.console.api import api_routes
from cameleer_llm.server.console.sign_in import SignIn
from cameleer_llm.server.ledger import ledger_routes

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# With Trusted Types required and none allowed, the browser refuses to parse any string as markup.
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Console:
    """The gate lets anyone this far, since the page holds no data. Its API asks for an admin."""

    def __init__(self, engine: Engine) -> None:
        self.routes = [
            Route("/", self, methods=["GET"]),
            Route("/console", self),
            Route("/console/{rest:path}", self),
        ]
        self._sign_in = SignIn(engine)
        self._api = Router([*api_routes(engine), *ledger_routes(engine)])
        self._router = Router(
            [
                Route("/", RedirectResponse("console")),
                Route("/console", _file),
                Route("/console/", RedirectResponse("../console")),
                Route("/console/{name}", _file),
                Route("/console/api/pass", self._sign_in.trade_link, methods=["POST"]),
                Mount("/console/api", self._for_admins),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        await self._router(scope, receive, send_with_headers)

    async def _for_admins(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["user"] = await self._sign_in.admin_of(Request(scope))
        await self._api(scope, receive, send)


async def _file(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    for file in _STATIC.iterdir():
        if file.name == name and file.suffix in _TYPES:
            return FileResponse(file, media_type=_TYPES[file.suffix])
    raise HTTPException(404)
