"""The ASGI application: the gateway, the routes that start from HTTP and the server's own, behind the access rules."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Scope

from cameleer_llm.components.models.hosting import Hosting
from cameleer_llm.components.rest import http_routes
from cameleer_llm.core.errors import needs_extra
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.runtime import Runtime
from cameleer_llm.server.access import Gate
from cameleer_llm.server.console import Console
from cameleer_llm.server.gateway.app import Gateway
from cameleer_llm.server.gateway.catalog import Catalog
from cameleer_llm.server.keyring import Keyring
from cameleer_llm.server.ledger import ledger_routes
from cameleer_llm.server.observed import tracing_requests
from cameleer_llm.server.replies import EXPECTED_FAILURES, json_reply, refusal
from cameleer_llm.server.rest import ByMethod, starlette_routes
from cameleer_llm.server.tools import tool_routes

if TYPE_CHECKING:
    from cameleer_llm.server.mcp import McpEndpoint


def create_app(runtime: Runtime) -> ASGIApp:
    """For a runtime that is loaded. Serve it while the runtime runs, and with its lifespan."""
    engine = runtime.engine
    keyring, mcp = Keyring(engine.store), _mcp_endpoint(engine)
    catalog = Catalog(runtime)
    catalog.check_keys()
    console = Console(engine)
    routes = [
        Route("/health", _health),
        *starlette_routes(engine.shared(http_routes), engine),  # The user's win over those that follow.
        *([mcp.route] if mcp else []),
        *tool_routes(engine),
        *ledger_routes(engine),
        *console.routes,
    ]

    def is_public(scope: Scope) -> bool:
        found = next((route.endpoint for route in routes if route.matches(scope)[0] is Match.FULL), None)
        return found in (_health, console) or (isinstance(found, ByMethod) and found.handler(scope).is_public)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with aclosing(catalog), keyring.watching(), mcp.running() if mcp else nullcontext():
            yield

    rest = Starlette(
        routes=routes,
        exception_handlers=dict.fromkeys((*EXPECTED_FAILURES, Exception), _refuse),
        lifespan=lifespan,
    )
    gate = Gate(rest, keyring, engine.shared(Hosting).books, is_public)
    # Outside Starlette, whose middleware would handle every chunk.
    gateway = Gateway(gate, engine, catalog, {route.path for route in routes})
    rest.router.default = gateway.unrouted
    return tracing_requests(gateway)


async def _health(request: Request) -> Response:
    return json_reply({"status": "ok"})


async def _refuse(request: Request, failure: Exception) -> Response:
    return refusal(failure)


def _mcp_endpoint(engine: Engine) -> "McpEndpoint | None":
    if not engine.properties.settings(ServerSettings).mcp_enabled:
        return None
    with needs_extra("mcp", "camel.server.mcpEnabled"):
        from cameleer_llm.server.mcp import McpEndpoint
    return McpEndpoint(engine)
