"""The store on PostgreSQL. Importing this needs the `postgres` extra.

Writers run side by side as SERIALIZABLE transactions, and one that clashes with another is run again. If it keeps
clashing it runs alone, so that a slow node is never starved by quick ones.
"""

import itertools
import re
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store.migration import migrate
from cameleer_llm.store.transaction import WAIT_SECONDS, Cursor, Mode, StoreError, Transaction, storable

T = TypeVar("T")
Connection = psycopg.Connection[tuple[Any, ...]]

TRIES_SIDE_BY_SIDE = 3
MAX_QUOTED_CHARS = 20_000
"""Quoting a longer text, for the server to parse, costs more than a round trip."""
STALL_SECONDS = 5
"""The server ends the transaction of a node that is silent for this long, which frees its locks."""

_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "application_name": "cameleer"}
_SESSION = """SET idle_in_transaction_session_timeout = '{stall}s'; SET tcp_user_timeout = '{stall}s';
    SET synchronous_commit = on; SET client_encoding = 'UTF8'"""
# LOCK takes no snapshot, so a transaction that waits for it sees all that was written meanwhile.
_SIDE_BY_SIDE = "BEGIN ISOLATION LEVEL SERIALIZABLE; LOCK store_format IN ROW SHARE MODE"
_ALONE = "BEGIN ISOLATION LEVEL SERIALIZABLE; LOCK store_format IN EXCLUSIVE MODE"
_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_MIGRATING = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('cameleer'))"
_CLASHES = (errors.SerializationFailure, errors.DeadlockDetected, errors.UniqueViolation)


class Postgres:
    file = None
    exists = True

    def __init__(self, url: str) -> None:
        self._settings: dict[str, Any] = _DEFAULTS | _parsed(url)
        port = f":{self._settings['port']}" if "port" in self._settings else ""
        self.name = f"postgresql://{self._settings.get('host', '')}{port}/{self._settings.get('dbname', '')}"
        self._connection: Connection | None = None

    def transact(self, query: Callable[[Transaction], T], mode: Mode) -> T:
        """Every write is synced, since PostgreSQL would lose the others in a mere crash of its own."""
        deadline, clashes = time.monotonic() + WAIT_SECONDS, 0
        while True:
            begin = _READING if mode == "read" else _SIDE_BY_SIDE if clashes < TRIES_SIDE_BY_SIDE else _ALONE
            may_be_stale = self._connection is not None
            try:
                connection = self._connection = self._connection or self._open()
                try:
                    result = query(tx := _Begun(connection, begin))
                    # A commit that gets no answer may have been made, so it is never repeated.
                    may_be_stale = False
                    tx.commit()
                    return result
                finally:
                    self._clean_up(connection)
            except psycopg.Error as error:
                has_clashed = isinstance(error, _CLASHES) and begin is _SIDE_BY_SIDE
                was_stale = may_be_stale and self._connection is None
                if not (has_clashed or was_stale) or time.monotonic() > deadline:
                    # Only the first line: the rest may quote a row.
                    cause = str(error).partition("\n")[0].rstrip(".")
                    raise StoreError(f"The store {self.name} failed: {cause}.") from None
                clashes += has_clashed

    def interrupt(self) -> None:
        """From another thread, ends a wait for a server that does not answer."""
        if connection := self._connection:
            with (
                suppress(psycopg.Error, OSError),
                socket.socket(fileno=socket.dup(connection.fileno())) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def _clean_up(self, connection: Connection) -> None:
        with suppress(psycopg.Error):
            connection.rollback()
        if connection.closed:
            self.close()

    def _open(self) -> Connection:
        connection = psycopg.connect(**self._settings, autocommit=True, cursor_factory=psycopg.RawCursor)
        try:
            if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
                raise StoreError(f"The store {self.name} has the encoding {encoding}. Make it with UTF8.")
            connection.adapters.register_loader("numeric", _PlainNumber)
            connection.execute(_SESSION.format(stall=STALL_SECONDS))
            migrate(tx := _Begun(connection, _MIGRATING), self.name, _with_sqlite_types)
            tx.commit()
            connection.execute(f"SET statement_timeout = {WAIT_SECONDS * 1000:.0f}")
        except BaseException:
            connection.close()
            raise
        return connection


def _parsed(url: str) -> dict[str, Any]:
    """The parser's own errors quote the URL, and a password with a bare @ or / spills into the other parts."""
    with suppress(psycopg.Error, UnicodeError):
        settings = conninfo_to_dict(url)
        if not any("@" in str(settings.get(part)) for part in ("host", "port", "dbname")):
            return settings
    raise ConfigError(
        "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any of libpq's "
        "options after a ?. In a password, write @ as %40, / as %2F, % as %25 and a space as %20."
    )


class _Begun(Transaction):
    """A round trip costs more than most statements, so writes are held back and sent as one text."""

    def __init__(self, connection: Connection, begin: str) -> None:
        self._cursor = cursor = connection.cursor()
        self._writes: list[str] = []
        self._values: list[object] = []
        cursor.execute(f"{begin}; SELECT date_part('epoch', clock_timestamp())", prepare=False)
        [(now,)] = cursor.set_result(-1).fetchall()
        super().__init__(self._ask, now)

    def write(self, sql: str, *values: object) -> None:
        if any(isinstance(value, str) and len(value) > MAX_QUOTED_CHARS for value in values):
            super().write(sql, *values)
        else:
            self._writes.append(_with_slots(sql.replace("%", "%%"), "%s"))
            self._values += storable(values)

    def end_query(self) -> None:
        self._send_writes()
        super().end_query()

    def commit(self) -> None:
        self._writes.append("COMMIT")
        self._send_writes()

    def _ask(self, sql: str, values: Sequence[Any]) -> Cursor:
        self._send_writes()
        return self._cursor.execute(_with_slots(sql, "${}"), values)

    def _send_writes(self) -> None:
        if self._writes:
            # The server binds values for one statement at a time. This cursor has the driver quote them.
            psycopg.ClientCursor(self._cursor.connection).execute("; ".join(self._writes), self._values)
            self._writes, self._values = [], []


@lru_cache(1000)
def _with_slots(sql: str, slot: str) -> str:
    numbers = itertools.count(1)
    return re.sub(
        r"'[^']*'|\?", lambda found: slot.format(next(numbers)) if found[0] == "?" else found[0], sql
    )


def _with_sqlite_types(statement: str) -> str:
    """Text sorts by its bytes, whatever the server's language, and an integer has 64 bits."""
    return re.sub(r"\bINTEGER\b", "BIGINT", re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement))


class _PlainNumber(Loader):
    """A sum of integers would be a Decimal."""

    def load(self, data: Buffer) -> int | float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)
