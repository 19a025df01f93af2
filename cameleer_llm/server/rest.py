"""An HTTP request as an exchange, and the exchange as the reply."""

import asyncio
import math
import re
import socket
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import parse_qsl

from starlette.datastructures import URL
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from cameleer_llm.components import wire
from cameleer_llm.components.rest import PATH_PARAMETER, HttpRoute
from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.logs import request_id
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import TextStream
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.engine.values import crunch, name_matcher, to_int, to_json
from cameleer_llm.server.bodies import parsed, read_body
from cameleer_llm.server.hangups import HangUps
from cameleer_llm.server.replies import json_reply
from cameleer_llm.store import StoreError

MAX_PARAMETERS = 1000
_NO_BODY = (204, 304)
_FORM = re.compile(rb"[\w%.*+~\[\]-]+=[!-~]*")
"""curl calls any text a form, so the text has to look like one too."""

_HEADERS_ONLY = re.compile(r"authorization|content-type|cookie|forwarded|x-.*", re.IGNORECASE)
"""A proxy in front may vouch for these, or strip them, and would not look for them among the parameters."""

# A route keeps its working data in headers, so only those with an HTTP header's kind of name are returned.
_FOR_THE_CALLER = re.compile(r".+-.+|age|allow|etag|expires|link|location|pragma|refresh|vary", re.IGNORECASE)


def starlette_routes(served: list[HttpRoute], engine: Engine) -> list[Route]:
    """Exact paths are tried first, then those with parameters, then the prefixes from the longest."""
    by_path: dict[str, dict[str, Handler]] = defaultdict(dict)
    for each in sorted(served, key=lambda each: (each.is_prefix, each.path.count("{"), -len(each.path))):
        # Starlette's parameters must be identifiers, which {order-id} is not.
        pieces = PATH_PARAMETER.split(each.path)
        path = "".join(f"{{p{at // 2}}}" if at % 2 else piece for at, piece in enumerate(pieces))
        for pattern in [path, path.rstrip("/") + "/{below:path}"][: 1 + each.is_prefix]:
            by_path[pattern] |= dict.fromkeys(each.methods, Handler(each, engine))
    return [Route(path, ByMethod(handlers), methods=list(handlers)) for path, handlers in by_path.items()]


class ByMethod:
    def __init__(self, handlers: dict[str, "Handler"]) -> None:
        self._handlers = handlers

    def handler(self, scope: Scope) -> "Handler":
        return self._handlers.get(scope["method"]) or self._handlers["GET"]  # It answers HEAD too.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            await self.handler(scope).answer(Request(scope, receive), send)


class Handler:
    def __init__(self, served: HttpRoute, engine: Engine) -> None:
        self._served, self._options, self._engine = served, served.options, engine
        self._hang_ups = HangUps()
        self.is_public = served.options.public
        self._path_names = PATH_PARAMETER.findall(served.path)
        self._is_asked_for = name_matcher(served.options.reply_headers)
        self._is_consumed = name_matcher(served.options.consumes)
        self._max_body = engine.properties.settings(ServerSettings).max_body_size

    async def answer(self, request: Request, send: Send) -> None:
        request.scope["written_path"] = self._served.path  # For its span: the router has {p0} for {name}.
        exchange = await self._exchange(request)
        request_id.set(exchange.id)
        reply_began = False

        async def process(exchange: Exchange) -> None:
            nonlocal reply_began
            await self._served.route.process(exchange)
            head, payload, stream = await self._reply(exchange)
            reply_began = True
            await send(head)
            if stream:
                await send({"type": "http.response.body", "body": payload, "more_body": True})
                async for chunk in stream:
                    payload = wire.encoded(chunk, exchange, self._options.produces)
                    await send({"type": "http.response.body", "body": payload, "more_body": True})
            exchange.unit.has_effects = True  # The last byte looks like a hang-up to the watcher.
            await send({"type": "http.response.body", "body": b"" if stream else payload})

        work = self._engine.spawn(self._engine.attempt(process, exchange))
        self._hang_ups.watch(work, request.receive, unless=lambda: exchange.unit.has_effects)
        work.add_done_callback(self._hang_ups.forget)
        await asyncio.wait([work])
        self._engine.count_message()
        # Once a stream has begun, the server breaks the connection, so that a cut reply does not look whole.
        if not work.cancelled() and (failure := work.result()) and not reply_began:
            await _failure_reply(failure, exchange)(request.scope, request.receive, send)

    async def _exchange(self, request: Request) -> Exchange:
        media_type = request.headers.get("content-type", "")
        payload = await read_body(request.scope, request.receive, self._max_body)
        exchange = Exchange(wire.decoded(payload, media_type))
        exchange.expects_reply, exchange.received_body = True, payload
        exchange.unit.caller = request.user.name
        exchange.unit.request_key = request.headers.get("idempotency-key")
        is_form = "urlencoded" in media_type and _FORM.fullmatch(payload)
        self._fill_headers(exchange, request, await crunch(_parameters, payload.decode()) if is_form else [])
        self._validate(exchange, media_type)
        binding = self._options.binding_mode
        if binding == "json" or (binding == "auto" and "json" in media_type):
            exchange.body = await parsed(exchange.body)
        return exchange

    def _fill_headers(self, exchange: Exchange, request: Request, form: list[tuple[str, str]]) -> None:
        """Each source replaces those before it, but none replaces a path parameter."""
        scope, receive = request.scope, exchange.headers.receive
        path = scope["raw_path"].decode("latin-1")  # Decoded, /a%2Fb would be another path.
        query = scope["query_string"].decode("latin-1")
        receive(self._options.default.items())
        if self._path_names:
            receive(((name, request.path_params[f"p{n}"]) for n, name in enumerate(self._path_names)), "path")
        if query or form:
            receive(
                wire.incoming(
                    p for p in _parameters(query) + form if not _HEADERS_ONLY.fullmatch(p[0])
                ).items()
            )
        receive(wire.incoming(request.headers.items()).items())
        camels = {
            "CamelHttpMethod": request.method,
            "CamelHttpPath": path,
            "CamelHttpUri": path,
            "CamelHttpUrl": _origin(
                scope["scheme"], request.headers.get("host", ""), *scope.get("server") or ()
            )
            + path,
        }
        if query:
            camels.update(CamelHttpUri=f"{path}?{query}", CamelHttpQuery=query, CamelHttpRawQuery=query)
        receive(camels.items())

    def _validate(self, exchange: Exchange, media_type: str) -> None:
        options = self._options
        if options.consumes and exchange.body and not self._is_consumed(media_type.partition(";")[0].strip()):
            raise HTTPException(415, f"The Content-Type must be {' or '.join(options.consumes)}.")
        for name in options.required if options.client_request_validation else ():
            if (exchange.body if name == "body" else exchange.headers.get(name)) is None:
                raise HTTPException(400, f"The request is missing: {name}.")

    async def _reply(self, exchange: Exchange) -> tuple[Message, bytes, AsyncIterator[str] | None]:
        """The head, and the body. Of a stream, that is the first chunk, since a failure until then has a status."""
        is_bound, produces = self._options.binding_mode == "json", self._options.produces
        stream = None
        if isinstance(exchange.body, TextStream) and not is_bound and _status(exchange) not in _NO_BODY:
            body = await anext(stream := aiter(exchange.body), "")
        else:
            body = await exchange.read_body()
        if is_bound and isinstance(body, str) and not wire.is_json(body.encode()):
            body = to_json(body).decode()
        payload = wire.encoded(body, exchange, produces)
        status, headers = _status(exchange, is_empty=not (stream or payload)), self._own_headers(exchange)
        if status in _NO_BODY:
            payload = b""
        else:
            default = produces or ("application/json" if is_bound else None)
            headers.append(
                ("content-type", wire.content_type(exchange, None if stream else payload, default))
            )
            headers += [] if stream else [("content-length", str(len(payload)))]
        lines = [(name.lower().encode(), value.encode()) for name, value in headers]
        return {"type": "http.response.start", "status": status, "headers": lines}, payload, stream

    def _own_headers(self, exchange: Exchange) -> list[tuple[str, str]]:
        def is_wanted(name: str) -> bool:
            is_usual = exchange.is_own(name) and _FOR_THE_CALLER.fullmatch(name)
            return bool(is_usual and not wire.CREDENTIAL.fullmatch(name)) or self._is_asked_for(name)

        return wire.outgoing(exchange, is_wanted)


def _status(exchange: Exchange, *, is_empty: bool = False) -> int:
    status = to_int(exchange.headers.get("CamelHttpResponseCode") or (204 if is_empty else 200))
    if not 200 <= status <= 599:
        raise RouteError("IllegalArgumentException", f"CamelHttpResponseCode cannot be {status}.")
    # A back end's "no content" must not swallow the body that the route has set since.
    is_stale = status in _NO_BODY and not is_empty and not exchange.is_own("CamelHttpResponseCode")
    return 200 if is_stale else status


@lru_cache(16)
def _origin(scheme: str, host: str, *server: object) -> str:
    """Starlette checks the Host header, and falls back on the server's address."""
    headers = [(b"host", host.encode("latin-1"))]
    return str(URL(scope={"scheme": scheme, "server": server or None, "headers": headers, "path": ""}))


def _parameters(query: str) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query, keep_blank_values=True, max_num_fields=MAX_PARAMETERS)
    except ValueError:
        raise HTTPException(400, f"There are over {MAX_PARAMETERS:,} parameters.") from None


def _failure_reply(failure: Exception, exchange: Exchange) -> Response:
    """A status and an id to find in the log. The failure's own text may hold anything, so it stays there."""
    status, headers = 500, {}
    match failure:
        case RouteError(status=400) if exchange.unit.has_outside_data:
            status = 502
        case RouteError():
            status = failure.status
        case ModelError(status=429):
            status = 429
            headers = {"retry-after": str(math.ceil(failure.retry_after))} if failure.retry_after else {}
        case ModelError(kind="timeout") | ModelError(status=408 | 504) | TimeoutError():
            status = 504
        case ModelError(status=400 | 413 | 422):
            status = 400
        case ModelError() | ConnectionError() | socket.gaierror():
            status = 502
        case StoreError():
            status = 503
    return json_reply({"error": HTTPStatus(status).phrase, "exchangeId": exchange.id}, status, headers)
