"""An exchange, or its failure, as an HTTP reply."""

import math
import re
import socket
from collections.abc import AsyncIterator
from http import HTTPStatus

from starlette.responses import Response
from starlette.types import Message

from cameleer_llm.components import wire
from cameleer_llm.components.rest import HttpRoute
from cameleer_llm.core.errors import ModelError
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import TextStream
from cameleer_llm.engine.values import name_matcher, to_int, to_json
from cameleer_llm.server.replies import json_reply
from cameleer_llm.store import StoreError

_NO_BODY = (204, 304)

# A route keeps its working data in headers, so only those with an HTTP header's kind of name are returned.
_FOR_THE_CALLER = re.compile(r".+-.+|age|allow|etag|expires|link|location|pragma|refresh|vary", re.IGNORECASE)


class ReplyMaker:
    def __init__(self, served: HttpRoute) -> None:
        self._options = served.options
        self._is_asked_for = name_matcher(served.options.reply_headers)

    async def reply(self, exchange: Exchange) -> tuple[Message, bytes, AsyncIterator[str] | None]:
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


def failure_reply(failure: Exception, exchange: Exchange) -> Response:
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
