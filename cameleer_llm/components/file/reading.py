"""Taking files from a folder, for a route's source or for pollEnrich."""

import asyncio
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from cachetools import LRUCache

from cameleer_llm.components.file import sharing
from cameleer_llm.components.file.folder import Move, folder_and_options, reporting
from cameleer_llm.components.file.listing import File, Listing
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.tasks import together
from cameleer_llm.engine import Endpoint, Exchange, Route
from cameleer_llm.engine.durable.claims import StoredKeys
from cameleer_llm.engine.durable.sole_source import SoleSource
from cameleer_llm.engine.endpoints import Poller
from cameleer_llm.engine.errors import BodyTooLarge, RouteError
from cameleer_llm.engine.settings import MainSettings
from cameleer_llm.engine.values import MAX_BODY_BYTES, MAX_ITEMS
from cameleer_llm.store import Transaction, keys, sources

log = logging.getLogger("cameleer")

_POLL_ENRICH_INTERVAL = 0.05
_FILES_FOR_A_SECOND = 10_000
"""A listing serves later polls for this long, so that listing stays a small share of draining a folder."""
_ALWAYS_LISTED_BELOW = 100


class Inbox:
    """The files that wait in a folder, and what becomes of each once its exchange has ended."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.folder, self.options = folder_and_options(endpoint, "Reading")
        options = self.options
        self._move = Move(endpoint, options.move)
        self._move_failed = Move(endpoint, options.move_failed) if options.move_failed else None
        self._listing = Listing(
            endpoint, self.folder, options, [*filter(None, [self._move, self._move_failed])]
        )
        self._remembers = options.noop if options.idempotent is None else options.idempotent
        self.is_shared = options.noop and not self._remembers
        """Every taker gets the same file."""
        self._busy: set[str] = set()
        self._done: set[str] = set()
        """Files that are finished with but still in sight: moved within the folder, or stuck."""
        self._remembered: LRUCache[str, bool] = LRUCache(MAX_ITEMS)
        self._store = endpoint.engine.store
        self._repository = ""
        """Where the store has a copy of what is remembered, for whoever takes over."""

    async def identity(self) -> str:
        is_sqlite = self._store.file is not None
        return await asyncio.to_thread(sharing.identity_of, self.folder, on_one_machine=is_sqlite)

    async def recall(self, repository: str) -> None:
        if self._remembers and repository:
            self._repository = repository
            self._remembered.update(
                dict.fromkeys(await self._store.read(sources.remembered, repository), True)
            )

    async def _remember(self, name: str) -> None:
        key = sharing.key_of(name)
        oldest = self._remembered.popitem()[0] if len(self._remembered) == MAX_ITEMS else None
        self._remembered[key] = True

        def record(tx: Transaction) -> None:
            keys.claim(tx, keys.Key(self._repository, key), None)
            if oldest:
                keys.release(tx, keys.Key(self._repository, oldest))

        if self._repository:
            await self._store.run_unsynced(record)

    def _is_free(self, file: File) -> bool:
        is_remembered = self._remembers and sharing.key_of(file.name) in self._remembered
        return not (file.path in self._busy or file.path in self._done or is_remembered)

    async def waiting(self, asker: Exchange) -> list[File]:
        done_before = self._done.copy()
        files = await self._listing.files(asker)
        self._done -= done_before - {file.path for file in files}
        files = list(filter(self._is_free, files))
        await self._listing.sort(files)
        return files

    async def take(self, listed: File, exchange: Exchange) -> bool:
        """Reads the file into the exchange, and sees to it at the exchange's end. False if another was first."""
        if not self._is_free(listed):
            return False
        with ExitStack() as undo:
            if not self.is_shared:
                self._busy.add(listed.path)
                undo.callback(self._busy.discard, listed.path)
            file, content = await asyncio.to_thread(self._load, listed)
            if file is None:
                return False
            if not self.is_shared:
                await exchange.begin_effect()
                exchange.unit.at_end(lambda failure: self._dispose(file, exchange, failure))
            undo.pop_all()
        exchange.headers.update(file.headers())
        if isinstance(content, RouteError):  # Only now, so that it is disposed of as any failure is.
            raise content
        exchange.body = content
        return True

    def _load(self, listed: File) -> tuple[File | None, str | bytes | RouteError | None]:
        """Looks again and reads, in one trip to a thread: the trip costs more than a small file does."""
        file = self._listing.look_at(listed.name, listed.path)
        try:
            return file, file and self._read(file)
        except RouteError as error:
            return file, error

    def _read(self, file: File) -> str | bytes:
        if file.size > MAX_BODY_BYTES:
            raise BodyTooLarge(file.path, MAX_BODY_BYTES)
        with reporting("read", path := Path(file.path)):
            content, charset = path.read_bytes(), self.options.charset
            return content.decode(charset).removeprefix("\ufeff") if charset else content

    async def _dispose(self, file: File, exchange: Exchange, failure: BaseException | None) -> None:
        options, path, view = self.options, Path(file.path), exchange.snapshot()
        view.headers.update(file.headers())  # The route may have changed or removed them.
        try:
            if failure:
                if self._move_failed and isinstance(failure, Exception):
                    self._done.add(str(await self._move_failed(path, view)))
                return
            self._done.add(file.path)  # If it cannot be moved away, it must not be processed over and over.
            if options.delete:
                await asyncio.to_thread(path.unlink, missing_ok=True)
            elif not options.noop:
                self._done.add(str(await self._move(path, view)))
            self._done.discard(file.path)
        finally:
            self._busy.discard(file.path)
            if self._remembers and not failure:
                await self._remember(file.name)


def consume(endpoint: Endpoint, route: Route) -> None:
    inbox = Inbox(endpoint)
    options = inbox.options

    async def process(file: File, exchange: Exchange) -> None:
        exchange.route_id = route.id
        if await inbox.take(file, exchange):
            await route.process(exchange)

    async def work(files: Iterator[tuple[int, File]], count: int) -> None:
        for index, file in files:
            exchange = Exchange()
            exchange.properties.update(
                CamelBatchIndex=index, CamelBatchSize=count, CamelBatchComplete=index == count - 1
            )
            await source.confirm()
            await endpoint.engine.deliver(partial(process, file), exchange)

    async def watch() -> None:
        await inbox.recall(source.id)
        await asyncio.sleep(
            options.initial_delay if source.until_next is None else min(source.until_next, options.delay)
        )
        while not options.repeat_count or source.rounds < options.repeat_count:
            await source.begin_round(options.delay)
            try:
                files = (await inbox.waiting(Exchange()))[: options.max_messages_per_poll or None]
            except (OSError, RouteError) as error:
                log.error("Cannot list %s: %s", inbox.folder, error)
                files = []
            shared, count = enumerate(files), len(files)
            await together(work(shared, count) for _ in range(min(options.concurrent_consumers, count)))
            await asyncio.sleep(options.delay)

    async def prepare() -> None:
        try:
            if options.auto_create:
                await asyncio.to_thread(inbox.folder.mkdir, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot make the folder {inbox.folder}: {error.strerror}.") from None

    endpoint.on_start(prepare)
    source = SoleSource(endpoint, str(inbox.folder.resolve()), watch, inbox.identity)


def poll(endpoint: Endpoint) -> Poller:
    inbox, engine = Inbox(endpoint), endpoint.engine
    lease = engine.properties.settings(MainSettings).source_lease
    rest: Iterator[File] = iter(())
    rest_expires = -math.inf

    async def reserve(file: File, exchange: Exchange) -> bool:
        """Keeps other processes off a file until the exchange has ended, and so has moved it away."""
        if inbox.options.noop or not engine.may_have_company:
            return True
        in_use = StoredKeys(engine.store, f"file:{await inbox.identity()}", None, lease)
        if (hold := await in_use.hold(sharing.key_of(file.name))) is None:
            return False
        exchange.unit.at_end(lambda _: hold.release())
        return True

    async def take_one(files: Iterator[File], exchange: Exchange) -> bool:
        for file in files:
            if await reserve(file, exchange) and await inbox.take(file, exchange):
                return True
        return False

    async def take(exchange: Exchange, timeout: float | None) -> bool:
        nonlocal rest, rest_expires
        clock = asyncio.get_running_loop().time
        deadline = math.inf if timeout is None else clock() + timeout
        if clock() < rest_expires and await take_one(rest, exchange):
            return True
        while True:
            files = await inbox.waiting(exchange)
            is_kept = len(files) >= _ALWAYS_LISTED_BELOW and not inbox.is_shared
            rest, rest_expires = iter(files), clock() + len(files) / _FILES_FOR_A_SECOND * is_kept
            if await take_one(rest, exchange):
                return True
            if clock() >= deadline:
                return False
            await asyncio.sleep(min(_POLL_ENRICH_INTERVAL, deadline - clock()))

    return take
