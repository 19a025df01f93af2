"""The running engine: what its routes share, the work in progress, and how it starts and drains."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from contextvars import Context
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, TypeVar

from cameleer_llm.config import Config
from cameleer_llm.core.errors import ConfigError, ModelError
from cameleer_llm.core.logs import logged, logged_traceback
from cameleer_llm.engine.dsl.properties import Properties
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.settings import MainSettings
from cameleer_llm.store import Store, StoreError

log = logging.getLogger("cameleer")

T = TypeVar("T")
Hook = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Route:
    id: str
    process: Processor
    """Runs the route's steps on an exchange. A consumer passes it to `Engine.deliver`."""


@dataclass(frozen=True)
class Workers:
    """The processes of one server."""

    count: int = 1
    number: int = 1
    """This one's, from 1, and 0 in their supervisor. A replacement has the number of the one that it replaces."""
    secret: str = field(default_factory=lambda: os.urandom(32).hex(), repr=False)
    """The same in each, and new at every start of the server."""

    @property
    def is_supervisor(self) -> bool:
        return self.number == 0

    @property
    def server_id(self) -> str:
        return sha256(self.secret.encode()).hexdigest()[:12]


class Engine:
    def __init__(self, properties: Properties, store: Store, config: Config) -> None:
        self.config = config
        self.properties = properties
        self.store = store
        self.routes: dict[str, Route] = {}
        self.python_tools: list[Any] = []
        self.beans: dict[str, Any] = {}
        self.variables: dict[str, Any] = {}
        """The global:, route: and group: variables."""
        self.keeps_originals = False
        """Whether any route asks for useOriginalMessage."""
        self.starts_sources = True
        """If false, the routes handle only what is sent to them."""
        self.finished = asyncio.Event()
        """Set when a limit in camel.main.* has been reached."""
        self.workers = Workers()
        """Set before the routes are loaded."""
        self.report_message: Callable[[], object] | None = None
        """In a worker, whose supervisor keeps the limits in camel.main.* for the whole server."""
        self._settings = MainSettings()
        self._shared: dict[object, Any] = {}
        self._sources: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self._source_tasks: list[asyncio.Task[None]] = []
        self._sources_run = False
        self._flushes: list[Callable[[], object]] = []
        self._start_hooks: list[Hook] = []
        self._stop_hooks = AsyncExitStack()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._in_flight = 0
        self._delivered = 0

    @property
    def may_have_company(self) -> bool:
        """Whether other processes may use the same store. Asking does not create one."""
        store = self.store
        return not store.is_in_memory and (self.workers.count > 1 or not store.is_default or store.exists)

    def shared(self, make: Callable[["Engine"], T]) -> T:
        """The one object that `make` builds for this engine, such as a connection pool."""
        if make not in self._shared:
            self._shared[make] = make(self)
        found: T = self._shared[make]
        return found

    def add_source(self, loop: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs a loop that brings in messages, from the start, or from now, until shutdown begins."""
        if not self._sources_run:
            self._sources.append(loop)
        else:  # Apart from the trace and the request of the message that led to it.
            self._source_tasks.append(asyncio.create_task(_watched(loop()), context=Context()))

    def on_start(self, hook: Hook) -> None:
        self._start_hooks.append(hook)

    def on_drain(self, flush: Callable[[], object]) -> None:
        """Calls `flush` whenever shutdown finds no work left, so that it can spawn what it held back."""
        self._flushes.append(flush)

    def on_stop(self, hook: Hook) -> None:
        self._stop_hooks.push_async_callback(hook)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts background work that shutdown waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def run(self, process: Processor, exchange: Exchange) -> None:
        """Takes an exchange through its whole life. Its failure is the caller's to deal with."""
        self._in_flight += 1
        failure = None
        try:
            await process(exchange)
        except BaseException as error:
            failure = error
            raise
        finally:
            try:
                await exchange.unit.end(failure)
            finally:
                self._in_flight -= 1

    async def attempt(self, process: Processor, exchange: Exchange) -> Exception | None:
        """Like `run`, for when no one is waiting to catch a failure: it is logged and returned."""
        try:
            await self.run(process, exchange)
        except Exception as error:
            expected = isinstance(error, RouteError | ModelError | ConfigError | OSError | StoreError)
            _, route_id, step = exchange.blame(error)
            log.error(
                "Exchange %s failed in route %s: %s",
                exchange.id,
                route_id,
                logged(error),
                exc_info=not expected and logged_traceback(error),
                extra={"facts": {"step": step} if step else {}},
            )
            return error
        return None

    async def deliver(self, process: Processor, exchange: Exchange) -> Exception | None:
        """Attempts a message from outside. Shutdown may cancel its source, but the message goes on."""
        if self.finished.is_set():
            raise asyncio.CancelledError
        failure = await asyncio.shield(self.spawn(self.attempt(process, exchange)))
        self.count_message()
        return failure

    def count_message(self) -> None:
        self._delivered += 1
        if self.report_message and self._settings.duration_max_messages:
            self.report_message()
        if self._delivered == self._settings.duration_max_messages:
            self.stop_sources()

    async def start(self) -> None:
        for hook in self._start_hooks:
            await hook()
        self._settings = self.properties.settings(MainSettings)
        if not self.starts_sources:
            return
        self._sources_run = True
        self._source_tasks = [asyncio.create_task(_watched(loop())) for loop in self._sources]
        if (seconds := self._settings.duration_max_seconds) and not self.report_message:
            asyncio.get_running_loop().call_later(seconds, self.stop_sources)

    def stop_sources(self) -> None:
        self.finished.set()
        self._sources_run = False
        for task in self._source_tasks:
            task.cancel()

    async def stop(self) -> None:
        self.stop_sources()
        try:
            async with asyncio.timeout(self._settings.shutdown_timeout):
                await asyncio.gather(*self._source_tasks, return_exceptions=True)
                await self._drain()
        except TimeoutError:
            log.warning("Shutdown timed out with %d exchange(s) unfinished", self._in_flight)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._stop_hooks.aclose()
            await self.store.close()

    async def _drain(self) -> None:
        while True:
            while self._in_flight or self._tasks:
                await asyncio.sleep(0.01)
            for flush in self._flushes:
                flush()
            if not self._tasks:
                return


async def _watched(source: Coroutine[Any, Any, None]) -> None:
    try:
        await source
    except Exception as error:
        log.error("A route's source has stopped", exc_info=logged_traceback(error))
