"""The component interface.

A component turns an endpoint URI into a closure, once, at load:

    def build_producer(endpoint: Endpoint) -> Processor:
        options = endpoint.options(ShoutOptions)       # A ConfigError gets its file and line added.
        endpoint.on_start(connect)                     # Not run by `cameleer check`.

        async def shout(exchange: Exchange) -> None:
            exchange.body = (await exchange.read_text()).upper() + options.suffix

        return shout

    component = Component(producer=build_producer, options=ShoutOptions, read_only=True)

A producer reads the body with `await exchange.read_body()` (or `read_text`), and answers by setting
`exchange.body`. To stream, it sets the body to an async iterator of str that has `aclose()`; the engine
closes it when the exchange ends. One URI gives one producer. A mocked endpoint is never built.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options, declared, plain_name
from cameleer_llm.core.uri import EndpointUri, parse_uri
from cameleer_llm.engine.dsl import camel_options
from cameleer_llm.engine.dsl.files import read_resource
from cameleer_llm.engine.dsl.nodes import OptionsT
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.languages.scanning import constant
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.lifecycle import Engine, Hook, Route
from cameleer_llm.engine.values import to_text

if TYPE_CHECKING:
    from cameleer_llm.engine.registry import Endpoints

Poller = Callable[[Exchange, float | None], Awaitable[bool]]
"""Fills the exchange with the next message, waiting that many seconds or for ever. False if none came."""


@dataclass(frozen=True, kw_only=True)
class Component:
    producer: Callable[["Endpoint"], Processor] | None = None
    """Builds what `to` calls."""
    consumer: Callable[["Endpoint", Route], None] | None = None
    """Arranges for messages to reach the route whose `from` this is."""
    poller: Callable[["Endpoint"], Poller] | None = None
    """Builds what `pollEnrich` calls."""
    path: str = "name"
    """The entry of `parameters` that stands for the path, under a bare scheme."""
    options: type[Options] = Options
    """For the reference tables."""
    read_only: bool = False
    """A caller who hangs up may cancel a call. If only some calls have effects, those await
    `exchange.begin_effect()` before they start."""
    internal: bool = False
    """It hands the message on or looks at it, and brings in no one else's data."""


class Target(NamedTuple):
    """An endpoint's URI, and what the engine knows of where it came from."""

    uri: EndpointUri
    folder: Path = Path()
    """The route file's folder."""
    data: frozenset[str] = frozenset()
    """The option values that message data went into. Nothing may interpret them further."""
    route: str = ""
    """The name of the first route that uses it."""


@dataclass(eq=False)
class Endpoint:
    uri: EndpointUri
    """The scheme, the path and the endpoint's own options, as text."""
    folder: Path
    data: frozenset[str]
    route: str
    registry: "Endpoints"
    is_dynamic: bool = False
    """It was built for a message, not at load."""
    start_hooks: list[Hook] = field(default_factory=list)
    stop_hooks: list[Hook] = field(default_factory=list)
    checks: list[Callable[[], object]] = field(default_factory=list)
    reads_files: bool = False
    started: bool = False
    _starting: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def engine(self) -> Engine:
        return self.registry.engine

    @property
    def defaults(self) -> dict[str, str]:
        """The `camel.component.SCHEME.*` properties, without that prefix."""
        return self.engine.properties.under(f"camel.component.{self.uri.scheme}.")

    def options(self, kind: type[OptionsT], written: dict[str, str] | None = None) -> OptionsT:
        """The endpoint's own options, or those of them that are given, over the component's defaults."""
        written = self.uri.options if written is None else written
        own = {plain_name(name) for name in written}
        inherited = {name: value for name, value in self.defaults.items() if plain_name(name) not in own}
        for name in inherited | written:
            if plain_name(name.partition(".")[0]) not in declared(kind):
                camel_options.refuse_if_among(camel_options.OF_ENDPOINTS, name)
        return kind.parse(inherited | written)

    def required_path(self, form: str) -> str:
        if not self.uri.path:
            raise ConfigError(f"This endpoint has no path. Write it as {form}.")
        return self.uri.path

    def on_start(self, hook: Hook) -> None:
        """Runs before any message. A ConfigError from it stops the start, with the file and line."""
        self.start_hooks.append(hook)

    def on_stop(self, hook: Hook) -> None:
        """Runs after the last message, if the start hooks ran."""
        self.stop_hooks.append(hook)

    def after_load(self, check: Callable[[], object]) -> None:
        """Runs once every route is known, in `cameleer check` too. It may raise ConfigError."""
        self.checks.append(check)

    def resolve(self, uri: str) -> Processor:
        """The producer of another endpoint, such as one that an option names."""
        if uri in self.data:
            raise ConfigError("Message data cannot name an endpoint inside an option.")
        other, producer = self.registry.producer(Target(parse_uri(uri), self.folder))
        self.after_load(other.check)
        self.on_start(other.start)
        return producer

    def resource(self, text: str) -> str:
        """The file's text for `resource:file:PATH` or `resource:classpath:PATH`; any other text as it is."""
        if not text.startswith("resource:") or text in self.data:
            return text
        self.reads_files = True
        return read_resource(text, self.folder)

    def template(self, text: str) -> Callable[[Exchange], Awaitable[str]]:
        """An option whose text is Simple, evaluated for each message."""
        parser = Simple(self.engine)
        compute = constant(text) if text in self.data else parser.expression(text)
        return parser.evaluator(lambda exchange: to_text(compute(exchange)))

    def check(self) -> None:
        for check in self.checks:
            check()

    async def start(self) -> None:
        async with self._starting:
            if not self.started:
                for hook in self.start_hooks:
                    await hook()
                self.started = True

    async def stop(self) -> None:
        if self.started:
            self.started = False
            for hook in reversed(self.stop_hooks):
                await hook()
