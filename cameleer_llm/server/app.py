"""The ASGI application: /health and the routes that start from HTTP, behind the access rules."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from cameleer_llm.components.rest import http_routes
from cameleer_llm.runtime import Runtime
from cameleer_llm.server.access import LocalOnly
from cameleer_llm.server.rest import starlette_routes


def create_app(runtime: Runtime) -> Starlette:
    """For a runtime that has been entered."""
    engine = runtime.engine

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def refuse(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    return Starlette(
        routes=[Route("/health", health), *starlette_routes(engine.shared(http_routes), engine)],
        middleware=[Middleware(LocalOnly)],
        exception_handlers={HTTPException: refuse},
    )
