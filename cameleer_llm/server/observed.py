"""What a request leaves behind: a line in the log, and a span in its caller's trace."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cameleer_llm.core import tracing
from cameleer_llm.core.logs import request_id

log = logging.getLogger("cameleer.request")

MAX_PATH_CHARS = 300
HUNG_UP = 499


def log_request(scope: Scope, status: int, seconds: float, key: str = "", model: str = "") -> None:
    """A failure is a warning or an error. Any other is below the level that this logger has by default."""
    level = logging.INFO if status < 400 else logging.WARNING if status < 500 else logging.ERROR
    if log.isEnabledFor(level):
        facts = {"status": status, "ms": round(seconds * 1000, 1), "key": key, "model": model}
        log.log(level, "%s %s", scope["method"], _path(scope), extra={"facts": tracing.known(facts)})


def logging_requests(app: ASGIApp) -> ASGIApp:
    """For all but the gateway, which has the facts at hand and is spared the wrapper."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        began = monotonic()
        request_id.set("")  # A connection's next request may begin in the context of its last.

        def report(status: int) -> None:
            log_request(scope, status, monotonic() - began, scope["user"].name if "user" in scope else "")

        return await _with_status(partial(app, scope, receive), send, report)

    return serve


def tracing_requests(app: ASGIApp) -> ASGIApp:
    if tracing.tracer() is None:
        return app
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        carried = {k.decode(): v.decode("latin-1") for k, v in scope["headers"] if k.startswith(b"trace")}
        method, parent = scope["method"], TraceContextTextMapPropagator().extract(carried)
        attributes = {"http.request.method": method, "url.scheme": scope["scheme"], "url.path": _path(scope)}
        with tracing.span(method, attributes, "SERVER", parent) as span:

            def report(status: int) -> None:
                # The gateway has no router, but it gives an id only at its few fixed paths.
                route = scope["route"].path if "route" in scope else request_id.get() and scope["path"]
                route = scope.get("written_path", route)
                span.update_name(f"{method} {route}".strip())
                facts = {"http.route": route, "cameleer.request.id": request_id.get()}
                span.set_attributes(tracing.known({**facts, "http.response.status_code": status}))
                if status >= 500:
                    tracing.set_error(span, str(status))

            return await _with_status(partial(app, scope, receive), send, report)

    return serve


async def _with_status(
    answer: Callable[[Send], Awaitable[None]], send: Send, report: Callable[[int], None]
) -> None:
    status = HUNG_UP

    def note(message: Message) -> Awaitable[None]:
        nonlocal status
        status = message.get("status", status)
        return send(message)

    try:
        await answer(note)
    except Exception:
        status = 500
        raise
    finally:
        report(status)


def _path(scope: Scope) -> str:
    """As it was sent, and without the query, which may hold a key or a prompt."""
    path: bytes = scope["raw_path"]
    return path[:MAX_PATH_CHARS].decode("latin-1")
