"""An HTTP request as an exchange."""

import re
from functools import lru_cache
from urllib.parse import parse_qsl

from starlette.datastructures import URL
from starlette.exceptions import HTTPException
from starlette.requests import Request

from cameleer_llm.components import wire
from cameleer_llm.components.rest import PATH_PARAMETER, HttpRoute
from cameleer_llm.engine import Exchange
from cameleer_llm.engine.values import crunch, name_matcher
from cameleer_llm.server.bodies import parsed, read_body

MAX_PARAMETERS = 1000
_FORM = re.compile(rb"[\w%.*+~\[\]-]+=[!-~]*")
"""curl calls any text a form, so the text has to look like one too."""

_HEADERS_ONLY = re.compile(r"authorization|content-type|cookie|forwarded|x-.*", re.IGNORECASE)
"""A proxy in front may vouch for these, or strip them, and would not look for them among the parameters."""


class RequestReader:
    def __init__(self, served: HttpRoute, max_body: int) -> None:
        self._options, self._max_body = served.options, max_body
        self._path_names = PATH_PARAMETER.findall(served.path)
        self._is_consumed = name_matcher(served.options.consumes)

    async def exchange(self, request: Request) -> Exchange:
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
