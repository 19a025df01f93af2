"""Opening the store, and running transactions on it off the event loop."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store.schema import MIGRATIONS

DEFAULT_URL = "sqlite:///.cameleer/state.db"
BUSY_SECONDS = 30

P = ParamSpec("P")
T = TypeVar("T")


class StoreError(Exception):
    """The store could not be opened, read or written."""


class LeaseLost(StoreError):
    """The lease ran out, and another worker has taken over."""


class Transaction:
    """All that a query may know of the database."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.now = time.time()
        """The store's clock, which every lease is measured by."""

    def change(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed."""
        return self._connection.execute(sql, values).rowcount

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, values).fetchall()


class Store:
    """Nothing is opened or created before the first transaction."""

    def __init__(self, url: str | None = None) -> None:
        url = url or os.environ.get("CAMELEER_STORE") or DEFAULT_URL
        if url != "memory:" and not (url.startswith("sqlite:///") and url.removeprefix("sqlite:///")):
            raise ConfigError(
                f"The store '{url.partition(':')[0]}:' is not supported. "
                "Write memory:, sqlite:///relative.db or sqlite:////absolute.db."
            )
        self.file = None if url == "memory:" else Path(url.removeprefix("sqlite:///")).absolute()
        self._connection: sqlite3.Connection | None = None
        self._sync = "FULL"
        self._thread = ThreadPoolExecutor(1, "cameleer-store")

    @property
    def exists(self) -> bool:
        return self._connection is not None or (self.file is not None and self.file.exists())

    async def run(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `query` as one transaction, which is on disk when this returns."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, self._run, lambda tx: query(tx, *args, **kwargs))

    async def run_unsynced(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """The same without waiting for the disk. It survives a crash, but a power cut only after the next `run`."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self._thread, self._run, lambda tx: query(tx, *args, **kwargs), "NORMAL"
        )

    async def read(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For a query that changes nothing. It does not wait for another connection's write."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self._thread, self._run, lambda tx: query(tx, *args, **kwargs), self._sync, "DEFERRED"
        )

    def twin(self) -> "Store":
        """The same data, through a connection and a queue of its own where there can be one."""
        return Store(f"sqlite:///{self.file}") if self.file else self

    async def close(self) -> None:
        """A file is opened again if it is needed again. A store in memory keeps what it holds."""
        if self._connection and self.file:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._close)

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._sync = None, "FULL"

    def _run(self, query: Callable[[Transaction], T], sync: str = "FULL", lock: str = "IMMEDIATE") -> T:
        try:
            self._connection = self._connection or self._open()
            if sync != self._sync:
                self._connection.execute(f"PRAGMA synchronous = {sync}")
                self._sync = sync
            return _transact(self._connection, query, lock)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The store {self.file or 'in memory'} failed: {error}.") from None

    def _open(self) -> sqlite3.Connection:
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            if not self.file.exists():
                self.file.touch(0o600)  # It holds message data.
        connection = sqlite3.connect(self.file or ":memory:", timeout=BUSY_SECONDS, isolation_level=None)
        try:
            _use_write_ahead_log(connection)
            connection.execute("PRAGMA synchronous = FULL")
            _transact(connection, self._migrate)
        except BaseException:
            connection.close()
            raise
        return connection

    def _migrate(self, tx: Transaction) -> None:
        tx.change("CREATE TABLE IF NOT EXISTS store_format (version INTEGER PRIMARY KEY)")
        [(version,)] = tx.rows("SELECT COALESCE(MAX(version), 0) FROM store_format")
        if version > len(MIGRATIONS):
            raise StoreError(
                f"The store {self.file} has format {version}, and this release reads up to "
                f"{len(MIGRATIONS)}. Upgrade cameleer-llm."
            )
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            for statement in statements:
                tx.change(statement)
            tx.change("INSERT INTO store_format (version) VALUES (?)", number)


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for this one lock, which processes that open a new file together contend for.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _transact(
    connection: sqlite3.Connection, query: Callable[[Transaction], T], lock: str = "IMMEDIATE"
) -> T:
    connection.execute(f"BEGIN {lock}")
    with connection:
        return query(Transaction(connection))
