"""The store in a SQLite file, or in memory. Writers take turns, by the file's one lock."""

import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from cameleer_llm.store.migration import migrate
from cameleer_llm.store.transaction import WAIT_SECONDS, Mode, StoreError, Transaction, storable

T = TypeVar("T")


class Sqlite:
    is_migrating = False

    def __init__(self, file: Path | None) -> None:
        self.file, self.name = file, str(file or "in memory")
        self._connection: sqlite3.Connection | None = None
        self._sync = "FULL"

    @property
    def exists(self) -> bool:
        return self._connection is not None or (self.file is not None and self.file.exists())

    def transact(self, query: Callable[[Transaction], T], mode: Mode) -> T:
        try:
            self._connection = self._connection or self._open()
            sync = "FULL" if mode == "synced" else "NORMAL"
            if sync != self._sync and mode != "read" and self.file:
                self._connection.execute(f"PRAGMA synchronous = {sync}")
                self._sync = sync
            return _transact(self._connection, query, "DEFERRED" if mode == "read" else "IMMEDIATE")
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The store {self.name} failed: {error}.") from None

    def interrupt(self) -> None:
        """A wait for the lock ends by itself, and nothing can end a wait for the disk."""

    def close(self) -> None:
        if self._connection and self.file:
            self._connection.close()
            self._connection, self._sync = None, "FULL"

    def _open(self) -> sqlite3.Connection:
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            if not self.file.exists():
                self.file.touch(0o600)  # It holds message data.
        connection = sqlite3.connect(
            self.file or ":memory:", timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            _use_write_ahead_log(connection)
            connection.execute("PRAGMA synchronous = FULL")
            _transact(connection, lambda tx: migrate(tx, self), "IMMEDIATE")
        except BaseException:
            connection.close()
            raise
        return connection


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for this one lock, which processes that open a new file together contend for.
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _transact(connection: sqlite3.Connection, query: Callable[[Transaction], T], lock: str) -> T:
    connection.execute(f"BEGIN {lock}")
    with connection:
        return query(_Begun(connection))


class _Begun:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.cursor().execute
        self.now = time.time()

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return self._execute(sql, storable(values)).fetchall()

    def change(self, sql: str, *values: object) -> int:
        return self._execute(sql, storable(values)).rowcount

    def write(self, sql: str, *values: object) -> None:
        self._execute(sql, storable(values))

    def end_query(self) -> None:
        self.now = time.time()
