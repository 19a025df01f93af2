"""URIs with message data in them. Each is parsed before the data goes in, so data cannot change its shape."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.uri import EndpointUri, parse_query, parse_uri
from cameleer_llm.engine.addresses import HTTP, climbs, fit, request_path
from cameleer_llm.engine.compiler import Compiler
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.dsl.problems import Problems
from cameleer_llm.engine.endpoints import Target
from cameleer_llm.engine.errors import RouteError, refusal
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages import LANGUAGES
from cameleer_llm.engine.languages.scanning import Compute, Parts, constant
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.values import to_list, to_text

AllowOptions = Annotated[bool, "A URI that comes whole from the message may have options."]
IgnoreInvalid = Annotated[bool, "Skip an endpoint that cannot be built."]

# While the URI is parsed, each function is a number between two private-use characters.
_SLOT = re.compile("\ue000(\\d+)\ue001")


class UriTemplate:
    """The endpoints that a `toD`, `enrich` or `recipientList` names: one, or several around a delimiter."""

    def __init__(self, parts: Parts, folder: Path, *, delimiter: str | None, allow_options: bool) -> None:
        self._functions: list[Compute] = []
        self._folder, self._delimiter, self._allow_options = folder, delimiter, allow_options
        text = "".join(part if isinstance(part, str) else self._slot(part) for part in parts)
        self._uris: list[tuple[str, dict[str, str]]] = []
        self.static: list[Target] = []
        """Those that hold no data, and so can be built at load."""
        self.schemes: list[str] = []
        for written in text.split(delimiter) if delimiter else [text]:
            address, _, query = written.strip().partition("?")
            if any(_SLOT.search(option.partition("=")[0]) for option in query.split("&")):
                hint = "For a whole query, set the header CamelHttpQuery."
                raise ConfigError(f"Message data can be an option's value, but not its name. {hint}")
            options = parse_query(query, allows_flags=bool(HTTP.fullmatch(address)))
            if not _SLOT.search(written):
                self.static.append(Target(parse_uri(written), folder))
            elif not _SLOT.search(address.partition(":")[0]):
                self.schemes.append(parse_uri(address).scheme)
            self._uris.append((address, options))

    def _slot(self, function: Compute) -> str:
        self._functions.append(function)
        return f"\ue000{len(self._functions) - 1}\ue001"

    def __call__(self, exchange: Exchange) -> list[Target]:
        values = [function(exchange) for function in self._functions]
        targets = []
        for address, written in self._uris:
            options = {
                name: _SLOT.sub(lambda m: to_text(values[int(m[1])]), v) for name, v in written.items()
            }
            data = frozenset(value for name, value in options.items() if value != written[name])
            if whole := _SLOT.fullmatch(address):
                uris = [self._from_data(text) for text in self._listed(values[int(whole[1])])]
            else:
                uris = [parse_uri(self._fill(address, values))]
            targets += [
                Target(
                    uri._replace(options=uri.options | options),
                    self._folder,
                    data.union(uri.options.values()),
                )
                for uri in uris
            ]
        return targets

    def _listed(self, value: Any) -> list[str]:
        if not self._delimiter:
            return [to_text(value)]
        return [text for item in to_list(value, self._delimiter) if (text := to_text(item).strip())]

    def _from_data(self, text: str) -> EndpointUri:
        """The route has let the message choose the endpoint, but not how it is configured."""
        address, mark, query = text.strip().partition("?")
        is_http = HTTP.fullmatch(address)
        if climbs(address) or "#" in (text if is_http else address):
            raise refusal("put .. or # in a URI")
        if self._allow_options or not query:
            return parse_uri(text)
        uri = parse_uri(address)
        if is_http:
            return uri._replace(path=uri.path + mark + query)  # For the back end, not for the component.
        raise refusal(f"add options to {uri}. If the route builds that text itself, set allowOptions: true")

    def _fill(self, address: str, values: list[Any]) -> str:
        filled, *rest = _SLOT.split(address)
        for slot, text in zip(map(int, rest[::2]), rest[1::2], strict=True):
            filled += fit(to_text(values[slot]), filled, is_path=self._functions[slot] is request_path) + text
        return filled


class DynamicEndpoints:
    """The endpoints that a step works out for each message, from its `uri` or its expression.

    As much of them as is written out is checked at load, unless the step skips invalid ones.
    """

    def __init__(
        self,
        node: Node,
        compiler: Compiler,
        *,
        allow_options: bool,
        skips_invalid: bool,
        delimiter: str | None = None,
        role: Literal["producer", "poller"] = "producer",
    ) -> None:
        self._registry, self._role, self._skips_invalid = compiler.endpoints, role, skips_invalid
        parser, compute = Simple(compiler.engine), constant([])
        with compiler.problems.at(node.place):
            parts, folder = _uri_parts(node, compiler, parser), node.place.file.parent
            compute = template = UriTemplate(parts, folder, delimiter=delimiter, allow_options=allow_options)
            if not skips_invalid:
                for scheme in template.schemes:
                    self._registry.component(scheme)
                for target in template.static:
                    compiler.used.append((node.place, self._registry.build(role, target).endpoint))
        self.targets: Callable[[Exchange], Awaitable[list[Target]]] = parser.evaluator(compute)

    async def open(self, target: Target, exchange: Exchange) -> Any:
        """Its producer or its poller; None if it is invalid and may be skipped."""
        try:
            return await self._registry.open(self._role, target, exchange)
        except ConfigError as error:
            if self._skips_invalid:
                return None
            raise RouteError("NoSuchEndpointException", str(error)) from error

    async def send_to(self, target: Target, exchange: Exchange) -> None:
        if producer := await self.open(target, exchange):
            await producer(exchange)

    async def send(self, exchange: Exchange) -> None:
        """For a step that has no delimiter, and so one target."""
        (target,) = await self.targets(exchange)
        await self.send_to(target, exchange)


def _uri_parts(node: Node, compiler: Compiler, parser: Simple) -> Parts:
    if "uri" in node:
        text, parameters = compiler.uri_text(node)
        parts = parser.parts(text)
        has_query = any("?" in part for part in parts if isinstance(part, str))
        for position, (name, value) in enumerate(parameters.items()):
            parts.append(f"{'&' if has_query or position else '?'}{name}=")
            parts += [_percent(part) if isinstance(part, str) else part for part in parser.parts(value)]
        return parts
    language, options = compiler.language(node)
    if Problems.UNKNOWN in options.expression:
        raise ConfigError(options.expression)
    if language.name == "constant":
        return [options.expression]
    if language.name == "simple":
        return parser.parts(options.expression)
    return [LANGUAGES[language.name].build(options, parser, False).compute]


def _percent(text: str) -> str:
    return text.replace("%", "%25").replace("&", "%26").replace("RAW", "%52AW")
