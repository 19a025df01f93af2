"""rest: and platform-http: start a route from an HTTP request. `cameleer_llm.server` does the listening."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import Options
from cameleer_llm.engine import Component, Endpoint, Route
from cameleer_llm.engine.dsl.rest_dsl import BindingMode
from cameleer_llm.engine.lifecycle import Engine

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
PATH_PARAMETER = re.compile(r"\{([^{}/]+)\}")


class ServedOptions(Options, frozen=True):
    public: Annotated[bool, "It needs no key, even once the server has keys."] = False
    consumes: Annotated[tuple[str, ...], "The media types that a request may have."] = ()
    produces: Annotated[str | None, "The reply's Content-Type, unless the route sets one."] = None
    reply_headers: Annotated[tuple[str, ...], "Patterns for more headers to put in the reply."] = ()
    binding_mode: Annotated[BindingMode, "json parses the request and writes the reply as JSON."] = "off"
    client_request_validation: Annotated[bool, "Enforce `required`."] = False
    required: Annotated[tuple[str, ...], "Headers or query parameters that must be there, or `body`."] = ()
    default: Annotated[dict[str, str], "default.NAME=value fills in a missing one."] = {}  # noqa: RUF012


class PlatformHttpOptions(ServedOptions, frozen=True):
    http_method_restrict: Annotated[tuple[str, ...], "The methods to answer; by default all."] = ()
    match_on_uri_prefix: Annotated[bool, "Answer every path below this one too."] = False
    mute_exception: Annotated[Literal["true"], "A failure's detail goes only to the log."] = "true"


@dataclass(frozen=True)
class HttpRoute:
    route: Route
    path: str
    methods: tuple[str, ...]
    options: ServedOptions
    is_prefix: bool = False


def http_routes(engine: Engine) -> list[HttpRoute]:
    """Pass it to `Engine.shared`."""
    return []


def _add(endpoint: Endpoint, route: Route, path: str, methods: Iterable[str], options: ServedOptions) -> None:
    path, methods = "/" + path.strip("/"), tuple(method.upper() for method in methods)
    for method in methods:
        if method not in METHODS:
            raise ConfigError(f"'{method}' is not an HTTP method. {suggest(method, METHODS)}")
    if path == "/health":
        raise ConfigError("The server itself answers /health. Choose another path.")
    shape = PATH_PARAMETER.sub("*", path)
    if "{" in shape or "}" in shape:
        raise ConfigError(f"'{path}' has a stray brace. Write a parameter as {{name}}.")
    served = endpoint.engine.shared(http_routes)
    for other in served:
        if PATH_PARAMETER.sub("*", other.path) == shape and (clash := set(methods) & set(other.methods)):
            raise ConfigError(f"The route '{other.route.id}' already answers {min(clash)} {other.path}.")
    is_prefix = isinstance(options, PlatformHttpOptions) and options.match_on_uri_prefix
    served.append(HttpRoute(route, path, methods, options, is_prefix))


def consume_rest(endpoint: Endpoint, route: Route) -> None:
    method, *pieces = endpoint.required_path("rest:get:/path").split(":", 2)
    path = "/".join(piece.strip("/") for piece in pieces)
    _add(endpoint, route, path, [method], endpoint.options(ServedOptions))


def consume_platform_http(endpoint: Endpoint, route: Route) -> None:
    options = endpoint.options(PlatformHttpOptions)
    _add(endpoint, route, endpoint.uri.path, options.http_method_restrict or METHODS, options)


rest = Component(consumer=consume_rest, path="method:path:uriTemplate", options=ServedOptions)
platform_http = Component(consumer=consume_platform_http, path="path", options=PlatformHttpOptions)
