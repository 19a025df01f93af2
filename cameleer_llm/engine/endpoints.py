"""The component interface, and the endpoints that a runtime has built with it.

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
import pkgutil
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import Options, declared, plain_name
from cameleer_llm.core.uri import EndpointUri, parse_uri
from cameleer_llm.engine import camel_options
from cameleer_llm.engine.errors import DATA_FAULTS, data_fault
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.languages.scanning import constant
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.lifecycle import Engine, Hook, Route
from cameleer_llm.engine.source import OptionsT, read_resource
from cameleer_llm.engine.values import to_text

ENTRY_POINT_GROUP = "cameleer_llm.components"
MAX_DYNAMIC_ENDPOINTS = 1000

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

        async def evaluate(exchange: Exchange) -> str:
            if parser.reads_body:
                await exchange.read_body()
            try:
                return to_text(compute(exchange))
            except DATA_FAULTS as error:
                raise data_fault(error) from error

        return evaluate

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


class Endpoints:
    """Finds components, builds each endpoint once, and stops them all."""

    def __init__(self, engine: Engine, built_in: Mapping[str, str], mocks: Mapping[str, Processor]) -> None:
        self.engine = engine
        self._built_in = built_in
        self._mocks = mocks
        self._static: dict[object, tuple[Endpoint, Any]] = {}
        self._dynamic: dict[object, tuple[Endpoint, Any]] = {}
        self._users: Counter[object] = Counter()
        engine.on_stop(self._stop)

    @cached_property
    def _plugins(self) -> dict[str, str]:
        return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}

    def component(self, scheme: str) -> Component:
        name = self._built_in.get(scheme) or self._plugins.get(scheme)
        if name is None:
            hint = suggest(scheme, [*self._built_in, *self._plugins])
            raise ConfigError(f"The '{scheme}' component is not supported, and no plug-in adds it. {hint}")
        component: Component = pkgutil.resolve_name(name)
        return component

    def producer(self, target: Target) -> tuple[Endpoint, Processor]:
        """For a URI that is known at load."""
        return self._find("producer", target, self._static)[1]

    def consumer(self, target: Target, route: Route) -> Endpoint:
        endpoint = Endpoint(*target, self)
        self._builder("consumer", target.uri.scheme)(endpoint, route)
        self._static[endpoint] = endpoint, None
        return endpoint

    def poller(self, target: Target) -> tuple[Endpoint, Poller]:
        return self._find("poller", target, self._static)[1]

    async def open(self, role: Literal["producer", "poller"], target: Target, exchange: Exchange) -> Any:
        """For a URI that is known only now. The endpoint stays open at least until the exchange ends."""
        key, (endpoint, call) = self._find(role, target, self._dynamic)
        if endpoint.stop_hooks:
            self._users[key] += 1
            exchange.unit.root.at_end(partial(self._release, key))
        if len(self._dynamic) > MAX_DYNAMIC_ENDPOINTS:
            await self._evict_oldest(but=key)
        if not endpoint.started:
            endpoint.check()
            await endpoint.start()
        return call

    def _find(
        self, role: str, target: Target, home: dict[object, tuple[Endpoint, Any]]
    ) -> tuple[object, tuple[Endpoint, Any]]:
        uri = target.uri
        key: object = role, uri.scheme, uri.path, frozenset(uri.options.items()), target.data
        found = self._static.get(key) or home.get(key)
        if found and found[0].reads_files and found[0].folder != target.folder:
            key = key, target.folder  # The same relative path names another file here.
            found = self._static.get(key) or home.get(key)
        if not found:
            endpoint = Endpoint(*target, self, is_dynamic=home is self._dynamic)
            build = self._producer if role == "producer" else self._builder(role, uri.scheme)
            found = home[key] = endpoint, build(endpoint)
        return key, found

    def _builder(self, role: str, scheme: str) -> Callable[..., Any]:
        builder: Callable[..., Any] | None = getattr(self.component(scheme), role)
        if builder is None:
            use = {"producer": "sent to", "consumer": "the start of a route", "poller": "polled"}[role]
            raise ConfigError(f"A '{scheme}:' endpoint cannot be {use}.")
        return builder

    def _producer(self, endpoint: Endpoint) -> Processor:
        address = endpoint.uri.address
        produce = next((mock for glob, mock in self._mocks.items() if fnmatchcase(address, glob)), None)
        component = Component(read_only=True) if produce else self.component(endpoint.uri.scheme)
        call: Processor = produce or self._builder("producer", endpoint.uri.scheme)(endpoint)

        def hand_on(exchange: Exchange) -> Awaitable[None]:
            exchange.properties["CamelToEndpoint"] = address
            return call(exchange)

        if component.internal and component.read_only:
            return hand_on

        async def send(exchange: Exchange) -> None:
            if not component.read_only:
                await exchange.begin_effect()
            elif exchange.confirm_lease:
                await exchange.confirm_lease()
            await hand_on(exchange)
            exchange.unit.root.has_outside_data |= not component.internal
            exchange.adopt_stream()

        return send

    async def _release(self, key: object, _failure: BaseException | None) -> None:
        self._users[key] -= 1
        if not self._users[key]:
            del self._users[key]

    async def _evict_oldest(self, but: object) -> None:
        idle = (key for key in self._dynamic if key not in self._users and key != but)
        if oldest := next(idle, None):
            await self._dynamic.pop(oldest)[0].stop()

    async def _stop(self) -> None:
        async with AsyncExitStack() as stack:
            for endpoint, _ in (*self._static.values(), *self._dynamic.values()):
                stack.push_async_callback(endpoint.stop)
