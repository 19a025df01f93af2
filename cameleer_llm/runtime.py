"""Runs route files from Python."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cameleer_llm.components import BUILT_IN
from cameleer_llm.components.agents import step  # noqa: F401 (importing it registers the step)
from cameleer_llm.config import load_config
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.uri import parse_uri
from cameleer_llm.engine import Exchange, Processor
from cameleer_llm.engine.compiler import Compiler
from cameleer_llm.engine.dsl.problems import Place, Problems
from cameleer_llm.engine.dsl.properties import Properties
from cameleer_llm.engine.endpoints import Target
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.loader import Loader
from cameleer_llm.engine.registry import Endpoints
from cameleer_llm.store import Store

if TYPE_CHECKING:
    from cameleer_llm.agent import Tool


@dataclass(frozen=True)
class Message:
    body: Any
    headers: Mapping[str, Any]
    """Their names ignore case."""


class Runtime:
    """The routes in some files or folders, running for as long as the `async with` lasts.

    Entering raises one ConfigError that lists every mistake, and then nothing has started. Leaving
    waits for the work in progress.

    `properties` override application.properties. `beans` are Python objects, by the names that routes use,
    and `tools` are `@tool` functions, which join the `ai-tool:` routes under their tags.
    `mocks` stand in for the endpoints whose scheme:path fits a pattern, such as "llm:*", and `replace_from`
    gives a route, by id, another source.
    """

    def __init__(
        self,
        *paths: str | PathLike[str],
        config: str | PathLike[str] | None = None,
        store: str | None = None,
        profile: str | None = None,
        properties: Mapping[str, object] | None = None,
        beans: Mapping[str, object] | None = None,
        tools: Iterable["Tool"] = (),
        mocks: Mapping[str, Processor] | None = None,
        replace_from: Mapping[str, str] | None = None,
    ) -> None:
        settings = load_config(config, trust_folder=True)  # Routes can do anything that it can.
        store = store or settings.store_url
        self.engine = Engine(Properties(properties or {}), Store(store), settings)
        self.engine.beans.update(beans or {})
        self.engine.python_tools += tools
        self.paths, self._profile = [Path(path) for path in paths], profile
        self._compiler = Compiler(Endpoints(self.engine, BUILT_IN, mocks or {}), Problems())
        self._loader: Loader | None = Loader(self._compiler, replace_from or {})
        self._mistakes: ConfigError | None = None
        self._running = False

    def load(self) -> None:
        """Reads and compiles the routes, without starting anything."""
        if loader := self._loader:
            self._loader = None
            try:
                loader.load(self.paths, self._profile)
            except ConfigError as mistakes:
                self._mistakes = mistakes
        if self._mistakes:
            raise self._mistakes

    async def __aenter__(self) -> Self:
        if self.engine.finished.is_set() or self._running:
            raise RuntimeError("A Runtime runs once. Make a new one.")
        try:
            await asyncio.to_thread(self.load)
            for place, endpoint in self._compiler.used:
                with self._compiler.problems.at(place):
                    await endpoint.start()
            self._compiler.problems.raise_any()
            await self.engine.start()
        except BaseException:
            await self.engine.stop()
            raise
        self._running = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self.engine.stop()
        finally:
            self._running = False

    def tools(self, *tags: str) -> list["Tool"]:
        """The tools with these tags, for a Python `Agent`. The runtime must be running when they are called."""
        from cameleer_llm.components.agents.toolbox import Toolbox

        self.load()
        return list(self.engine.shared(Toolbox).for_model(tags).values())

    def producer(self, uri: str) -> Processor:
        """What `to: uri` would call. Ask before the runtime starts, so that the endpoint starts with it."""
        self.load()
        endpoint, producer = self._compiler.endpoints.producer(Target(parse_uri(uri)))
        endpoint.check()
        self._compiler.used.append((Place(Path("cameleer.toml"), 1), endpoint))
        return producer

    async def send(self, uri: str, body: Any = None, headers: Mapping[str, Any] | None = None) -> Message:
        """Sends a message and returns the reply, a streamed one joined. A failure is raised."""
        if not self._running:
            raise RuntimeError("The runtime is not running. Use it in `async with Runtime(...) as runtime:`.")
        target = Target(parse_uri(uri))

        async def call(exchange: Exchange) -> None:
            producer = await self._compiler.endpoints.open("producer", target, exchange)
            await producer(exchange)
            await exchange.read_body()

        exchange = Exchange(body, headers)
        exchange.expects_reply = True
        exchange.adopt_stream()
        await self.engine.run(call, exchange)
        return Message(exchange.body, exchange.headers)
