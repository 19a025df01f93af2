"""Taking files from a folder, for a route's source or for pollEnrich."""

import asyncio
import logging
import math
import os
import re
import stat
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from cameleer_llm.components.file import sharing
from cameleer_llm.components.file.folder import Move, folder_and_options, inside, reporting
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


class Inbox:
    """The files that wait in a folder, and what becomes of each once its exchange has ended."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.folder, self.options = folder_and_options(endpoint, "Reading")
        options = self.options
        try:
            self._include, self._exclude = (
                re.compile(each, re.IGNORECASE) for each in (options.include, options.exclude)
            )
        except re.error as error:
            raise ConfigError(
                f"'include' and 'exclude' are regular expressions, such as .*\\.json: {error}."
            ) from None
        self._name_of = endpoint.template(options.file_name) if options.file_name else None
        self._orders = [_order(endpoint, each) for each in options.sort_by.split(";")]
        self._move = Move(endpoint, options.move)
        self._move_failed = Move(endpoint, options.move_failed) if options.move_failed else None
        self._remembers = options.noop if options.idempotent is None else options.idempotent
        self._is_shared = options.noop and not self._remembers
        self._busy: set[Path] = set()
        self._done: set[Path] = set()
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

    def _is_free(self, path: Path, name: str) -> bool:
        is_remembered = self._remembers and sharing.key_of(name) in self._remembered
        return not (path in self._busy or path in self._done or is_remembered)

    async def waiting(self, asker: Exchange) -> list[Exchange]:
        """One exchange for each file, in order, with the file's headers and no body yet."""
        name = self._name_of and await self._name_of(asker)
        found = await asyncio.to_thread(self._scan, name)
        self._done &= found.keys()
        files = [
            Exchange(None, headers)
            for path, headers in found.items()
            if self._is_free(path, headers["CamelFileName"])
        ]
        for key_of, is_reversed in reversed(self._orders):
            ranks = {file: await key_of(file) for file in files}
            files.sort(key=ranks.__getitem__, reverse=is_reversed)
        return files[: self.options.max_messages_per_poll or None]

    def _scan(self, name: str | None) -> dict[Path, dict[str, Any]]:
        found, folder = {}, self.folder.resolve()
        rests_since = time.time() - self.options.read_lock_check_interval
        for path in self._listed(folder) if name is None else [inside(folder, name)]:
            with suppress(FileNotFoundError, NotADirectoryError):
                status = path.stat()
                if stat.S_ISREG(status.st_mode) and (
                    self.options.read_lock == "none" or status.st_mtime < rests_since
                ):
                    found[path] = {
                        "CamelFileName": path.relative_to(folder).as_posix(),
                        "CamelFileNameOnly": path.name,
                        "CamelFilePath": str(path),
                        "CamelFileAbsolutePath": str(path),
                        "CamelFileParent": str(path.parent),
                        "CamelFileLength": status.st_size,
                        "CamelFileLastModified": int(status.st_mtime * 1000),
                    }
        return found

    def _listed(self, folder: Path) -> Iterator[Path]:
        # Files that have been moved away must not be found again.
        targets = [Path(os.path.normpath(move.folder)) for move in (self._move, self._move_failed) if move]
        places = {(folder / target).resolve() for target in targets}
        # A relative one starts from each file's own folder, so it is known by its name at any depth.
        skipped = {next((part for part in target.parts if part != ".."), "") for target in targets}
        for parent, folders, names in os.walk(folder):
            visible = [
                each
                for each in folders
                if each[0] != "." and each not in skipped and Path(parent, each) not in places
            ]
            folders[:] = visible if self.options.recursive else []
            paths = (Path(parent, name) for name in names if name[0] != ".")
            yield from (path for path in paths if self._is_wanted(path.relative_to(folder)))

    def _is_wanted(self, path: Path) -> bool:
        def has_ending(endings: tuple[str, ...]) -> bool:
            return any(path.name.lower().endswith(f".{each.lower()}") for each in endings)

        def fits(patterns: tuple[str, ...]) -> bool:
            return any(re.fullmatch(_ant_regex(each), path.as_posix()) for each in patterns)

        options = self.options
        if self._exclude.fullmatch(path.name) or has_ending(options.exclude_ext) or fits(options.ant_exclude):
            return False
        return (
            self._include.fullmatch(path.name) is not None
            and (not options.include_ext or has_ending(options.include_ext))
            and (not options.ant_include or fits(options.ant_include))
        )

    async def take(self, file: Exchange, exchange: Exchange) -> bool:
        """Reads the file into the exchange, and sees to it at the exchange's end. False if another has it."""
        headers, path = file.headers.copy(), Path(file.headers["CamelFilePath"])
        if not self._is_free(path, headers["CamelFileName"]):
            return False
        if not self._is_shared:
            self._busy.add(path)
            await exchange.begin_effect()
            exchange.unit.at_end(lambda failure: self._dispose(path, headers, exchange, failure))
        exchange.headers.update(headers)
        exchange.body = await asyncio.to_thread(self._read, path)
        return True

    def _read(self, path: Path) -> str | bytes:
        with reporting("read", path):
            if path.stat().st_size > MAX_BODY_BYTES:
                raise BodyTooLarge(str(path), MAX_BODY_BYTES)
            content = path.read_bytes()
            return content.decode(self.options.charset) if self.options.charset else content

    async def _dispose(
        self, path: Path, headers: Mapping[str, Any], exchange: Exchange, failure: BaseException | None
    ) -> None:
        options, view = self.options, exchange.snapshot()
        view.headers.update(headers)  # The route may have changed or removed them.
        try:
            if failure:
                if self._move_failed and isinstance(failure, Exception):
                    self._done.add(await self._move_failed(path, view))
                return
            self._done.add(path)  # If it cannot be moved away, it must not be processed over and over.
            if options.delete:
                await asyncio.to_thread(path.unlink, missing_ok=True)
            elif not options.noop:
                self._done.add(await self._move(path, view))
            self._done.discard(path)
        finally:
            self._busy.discard(path)
            if self._remembers and not failure:
                await self._remember(headers["CamelFileName"])


def _ant_regex(pattern: str) -> str:
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    return re.sub(r"\*\*/?|.", lambda token: wildcards.get(token[0], re.escape(token[0])), pattern)


def _order(endpoint: Endpoint, written: str) -> tuple[Callable[[Exchange], Awaitable[str]], bool]:
    name = re.sub(r"^(reverse:|ignoreCase:)*", "", written.strip())
    text_of = endpoint.template(name if "${" in name else f"${{{name}}}")

    async def key_of(file: Exchange) -> str:
        text = await text_of(file)
        return text.zfill(20) if text.isdigit() else text.lower() if "ignoreCase:" in written else text

    return key_of, "reverse:" in written


def consume(endpoint: Endpoint, route: Route) -> None:
    inbox = Inbox(endpoint)
    options = inbox.options

    async def process(file: Exchange) -> None:
        file.route_id = route.id
        if await inbox.take(file, file):
            await route.process(file)

    async def work(files: Iterator[Exchange]) -> None:
        for file in files:
            await source.confirm()
            await endpoint.engine.deliver(process, file)
            file.body = None

    async def watch() -> None:
        await inbox.recall(source.id)
        await asyncio.sleep(
            options.initial_delay if source.until_next is None else min(source.until_next, options.delay)
        )
        while not options.repeat_count or source.rounds < options.repeat_count:
            await source.begin_round(options.delay)
            try:
                files = await inbox.waiting(Exchange())
            except (OSError, RouteError) as error:
                log.error("Cannot list %s: %s", inbox.folder, error)
                files = []
            for index, file in enumerate(files):
                file.properties.update(
                    CamelBatchIndex=index, CamelBatchSize=len(files), CamelBatchComplete=file is files[-1]
                )
            shared = iter(files)
            await together(work(shared) for _ in range(min(options.concurrent_consumers, len(files))))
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

    async def reserve(file: Exchange, exchange: Exchange) -> bool:
        """Keeps other processes off a file until the exchange has ended, and so has moved it away."""
        if inbox.options.noop or not engine.may_have_company:
            return True
        in_use = StoredKeys(engine.store, f"file:{await inbox.identity()}", None, lease)
        if (hold := await in_use.hold(sharing.key_of(file.headers["CamelFileName"]))) is None:
            return False
        exchange.unit.at_end(lambda _: hold.release())
        return await asyncio.to_thread(Path(file.headers["CamelFilePath"]).exists)

    async def take(exchange: Exchange, timeout: float | None) -> bool:
        clock = asyncio.get_running_loop().time
        deadline = math.inf if timeout is None else clock() + timeout
        while True:
            for file in await inbox.waiting(exchange):
                if await reserve(file, exchange) and await inbox.take(file, exchange):
                    return True
            if clock() >= deadline:
                return False
            await asyncio.sleep(min(_POLL_ENRICH_INTERVAL, deadline - clock()))

    return take
