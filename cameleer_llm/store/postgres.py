"""The store on PostgreSQL. Importing this needs the `postgres` extra.

Writers run side by side as SERIALIZABLE transactions, and one that clashes with another is run again. If it keeps
clashing it runs alone, so that a slow node is never starved by quick ones.
"""

import itertools
import os
import re
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Escaping

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store.migration import migrate
from cameleer_llm.store.transaction import WAIT_SECONDS, Mode, StoreError, Transaction, storable

T = TypeVar("T")
Connection = psycopg.Connection[tuple[Any, ...]]

TRIES_SIDE_BY_SIDE = 3
MAX_QUOTED_CHARS = 20_000
"""Quoting a longer text, for the server to parse, costs more than a round trip."""
MAX_QUOTED_VALUES = 32
"""A statement with more is made to measure, and would take up the server's memory if it were prepared."""
STALL_SECONDS = 5
"""The server ends the transaction of a node that is silent for this long, which frees its locks."""

_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "application_name": "cameleer"}
_SESSION = """SET idle_in_transaction_session_timeout = '{stall}s'; SET tcp_user_timeout = '{stall}s';
    SET synchronous_commit = on; SET client_encoding = 'UTF8'"""
# LOCK takes no snapshot, so a transaction that waits for it sees all that was written meanwhile.
_SIDE_BY_SIDE = b"BEGIN ISOLATION LEVEL SERIALIZABLE", b"LOCK store_format IN ROW SHARE MODE"
_ALONE = b"BEGIN ISOLATION LEVEL SERIALIZABLE", b"LOCK store_format IN EXCLUSIVE MODE"
_READING = (b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
_MIGRATING = b"BEGIN ISOLATION LEVEL READ COMMITTED", b"SELECT pg_advisory_xact_lock(hashtext('cameleer'))"
_TYPES: dict[type, str] = {int: "bigint", float: "float8"}
_CLASHES = (errors.SerializationFailure, errors.DeadlockDetected, errors.UniqueViolation)


class Postgres:
    file: Path | None = None
    exists, is_migrating = True, False

    def __init__(self, url: str) -> None:
        self._settings: dict[str, Any] = _DEFAULTS | _parsed(url)
        port = f":{self._settings['port']}" if "port" in self._settings else ""
        self.name = f"postgresql://{self._settings.get('host', '')}{port}/{self._settings.get('dbname', '')}"
        self._session: _Session | None = None

    def transact(self, query: Callable[[Transaction], T], mode: Mode) -> T:
        """Every write is synced, since PostgreSQL would lose the others in a mere crash of its own."""
        deadline, clashes = time.monotonic() + WAIT_SECONDS, 0
        while True:
            begin = _READING if mode == "read" else _SIDE_BY_SIDE if clashes < TRIES_SIDE_BY_SIDE else _ALONE
            may_be_stale = self._session is not None
            try:
                session = self._session = self._session or self._open()
                try:
                    result = query(tx := _Begun(session, begin))
                    tx.reach_server()
                    # A commit that gets no answer may have been made, so it is never repeated.
                    may_be_stale = False
                    tx.commit()
                    return result
                except BaseException:
                    self._clean_up(session.connection)
                    raise
            except psycopg.Error as error:
                has_clashed = isinstance(error, _CLASHES) and begin is _SIDE_BY_SIDE
                was_stale = may_be_stale and self._session is None
                if not (has_clashed or was_stale) or time.monotonic() > deadline:
                    # Only the first line: the rest may quote a row.
                    cause = str(error).partition("\n")[0].rstrip(".")
                    if isinstance(error, errors.InvalidSqlStatementName):
                        cause = "its session was changed under it. A pooler must be in session mode"
                    raise StoreError(f"The store {self.name} failed: {cause}.") from None
                clashes += has_clashed

    def interrupt(self) -> None:
        """From another thread, ends a wait for a server that does not answer."""
        if session := self._session:
            with (
                suppress(psycopg.Error, OSError),
                socket.socket(fileno=socket.dup(session.connection.fileno())) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if session := self._session:
            self._session = None
            session.connection.close()

    def _clean_up(self, connection: Connection) -> None:
        with suppress(psycopg.Error):
            connection.rollback()
        if connection.closed:
            self.close()

    def _open(self) -> "_Session":
        # If the driver prepared statements too, it would drop ours with its own after each rollback.
        connection = psycopg.connect(
            **self._settings, autocommit=True, cursor_factory=psycopg.RawCursor, prepare_threshold=None
        )
        try:
            if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
                raise StoreError(f"The store {self.name} has the encoding {encoding}. Make it with UTF8.")
            connection.adapters.register_loader("numeric", _PlainNumber)
            connection.execute(_SESSION.format(stall=STALL_SECONDS))
            session = _Session(connection)
            migrate(tx := _Begun(session, _MIGRATING), self, _with_sqlite_types)
            tx.commit()
            connection.execute(f"SET statement_timeout = {WAIT_SECONDS * 1000:.0f}")
        except BaseException:
            connection.close()
            raise
        return session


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


class _Session:
    """A connection, and the statements that the server has planned for it."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.cursor = connection, connection.cursor()
        self._quote = Escaping(connection.pgconn).escape_literal
        self._prepared: dict[tuple[object, ...], bytes] = {}

    def as_text(self, sql: str, values: Sequence[object]) -> bytes:
        """The server binds values for only one statement at a time, so these are quoted, by the driver."""
        if not values:
            return sql.encode()
        shape = sql, *map(type, values)
        if shape not in self._prepared:
            # Not numbered: behind a pooler, another node's statement could have the same number.
            name = f"cameleer_{os.urandom(8).hex()}"
            types = ", ".join(_TYPES.get(type(value), "unknown") for value in values)
            self.cursor.execute(f"PREPARE {name} ({types}) AS {_with_numbered_slots(sql)}")
            self._prepared[shape] = name.encode()
        quoted = [b"NULL" if value is None else self._quote(str(value).encode()) for value in values]
        return b"EXECUTE %b(%b)" % (self._prepared[shape], b",".join(quoted))


class _Begun:
    """A round trip costs more than most statements, so each is held back until an answer is needed."""

    def __init__(self, session: _Session, begin: Sequence[bytes]) -> None:
        self._session, self._cursor = session, session.cursor
        self._held = [*begin, b"SELECT date_part('epoch', clock_timestamp())"]
        self._clock_position = len(begin)
        self._clock_offset: float | None = None
        self._now = 0.0

    @property
    def now(self) -> float:
        self.reach_server()
        return self._now

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        self.write(sql, *values)
        self._send()
        return self._cursor.set_result(-1).fetchall()

    def change(self, sql: str, *values: object) -> int:
        self.write(sql, *values)
        self._send()
        return self._cursor.set_result(-1).rowcount

    def write(self, sql: str, *values: object) -> None:
        if len(values) > MAX_QUOTED_VALUES or sum(map(length_hint, values)) > MAX_QUOTED_CHARS:
            self._send()
            self._cursor.execute(_with_numbered_slots(sql), storable(values))
        else:
            self._held.append(self._session.as_text(sql, storable(values)))

    def end_query(self) -> None:
        self._send()
        self._now = (self._clock_offset or 0) + time.monotonic()

    def reach_server(self) -> None:
        if self._clock_offset is None:
            self._send()

    def commit(self) -> None:
        self._held.append(b"COMMIT")
        self._send()

    def _send(self) -> None:
        if self._held:
            self._cursor.execute(b";".join(self._held))
            self._held = []
        if self._clock_offset is None:
            [(self._now,)] = self._cursor.set_result(self._clock_position).fetchall()
            self._clock_offset = self._now - time.monotonic()


@lru_cache(100)
def _with_numbered_slots(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)


def _with_sqlite_types(statement: str) -> str:
    """Text sorts by its bytes, whatever the server's language, and an integer has 64 bits."""
    return re.sub(r"\bINTEGER\b", "BIGINT", re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement))


class _PlainNumber(Loader):
    """A sum of integers would be a Decimal."""

    def load(self, data: Buffer) -> int | float:
        digits = bytes(data)
        return float(digits) if b"." in digits else int(digits)
