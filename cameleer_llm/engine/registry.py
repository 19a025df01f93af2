"""The endpoints that a runtime has built."""

import pkgutil
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from fnmatch import fnmatchcase
from functools import cached_property, partial
from importlib.metadata import entry_points
from typing import Any, Literal, NamedTuple

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.engine.endpoints import Component, Endpoint, Target
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.lifecycle import Engine, Route

ENTRY_POINT_GROUP = "cameleer_llm.components"
MAX_DYNAMIC_ENDPOINTS = 1000

Role = Literal["producer", "poller"]


class Built(NamedTuple):
    endpoint: Endpoint
    call: Any
    """Its producer or its poller."""


class Endpoints:
    """Finds components, builds each endpoint once, and stops them all."""

    def __init__(self, engine: Engine, built_in: Mapping[str, str], mocks: Mapping[str, Processor]) -> None:
        self.engine = engine
        self._built_in = built_in
        self._mocks = mocks
        self._static: dict[object, Built] = {}
        self._dynamic: dict[object, Built] = {}
        self._users: Counter[Endpoint] = Counter()
        """The calls whose exchanges have not ended, for each dynamic endpoint that has something to stop."""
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

    def build(self, role: Role, target: Target) -> Built:
        """For a URI that is known at load."""
        return self._find(role, target, self._static)

    def producer(self, target: Target) -> tuple[Endpoint, Processor]:
        return self.build("producer", target)

    def consumer(self, target: Target, route: Route) -> Endpoint:
        endpoint = Endpoint(*target, self)
        self._builder("consumer", target.uri.scheme)(endpoint, route)
        self._static[endpoint] = Built(endpoint, None)
        return endpoint

    async def open(self, role: Role, target: Target, exchange: Exchange) -> Any:
        """For a URI that is known only now. The endpoint stays open at least until the exchange ends."""
        endpoint, call = self._find(role, target, self._dynamic)
        if endpoint.stop_hooks and endpoint.is_dynamic:
            self._users[endpoint] += 1
            exchange.unit.root.at_end(partial(self._release, endpoint))
        if len(self._dynamic) > MAX_DYNAMIC_ENDPOINTS:
            await self._evict_oldest(but=endpoint)
        if not endpoint.started:
            endpoint.check()
            await endpoint.start()
        return call

    def _find(self, role: Role, target: Target, home: dict[object, Built]) -> Built:
        uri = target.uri
        key: object = role, uri.scheme, uri.path, frozenset(uri.options.items()), target.data
        found = self._static.get(key) or home.get(key)
        if found and found.endpoint.reads_files and found.endpoint.folder != target.folder:
            key = key, target.folder  # The same relative path names another file here.
            found = self._static.get(key) or home.get(key)
        if not found:
            endpoint = Endpoint(*target, self, is_dynamic=home is self._dynamic)
            build = self._producer if role == "producer" else self._builder(role, uri.scheme)
            found = home[key] = Built(endpoint, build(endpoint))
        return found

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

    async def _release(self, endpoint: Endpoint, _failure: BaseException | None) -> None:
        self._users[endpoint] -= 1
        if not self._users[endpoint]:
            del self._users[endpoint]

    async def _evict_oldest(self, but: Endpoint) -> None:
        for key, (endpoint, _) in self._dynamic.items():
            if endpoint is not but and endpoint not in self._users:
                del self._dynamic[key]
                await endpoint.stop()
                break

    async def _stop(self) -> None:
        async with AsyncExitStack() as stack:
            for endpoint, _ in (*self._static.values(), *self._dynamic.values()):
                stack.push_async_callback(endpoint.stop)
