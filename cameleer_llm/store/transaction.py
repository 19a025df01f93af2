"""All that a query may know of the database."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, Literal, Protocol

WAIT_SECONDS = 10.0
"""A transaction waits this long for its turn in the process, and as long again for the database."""

Mode = Literal["synced", "unsynced", "read"]


class StoreError(Exception):
    """The store could not be opened, read or written. A write that fails so may still have been made."""

    for_the_log = Exception.__str__


class LeaseLost(StoreError):
    """The lease ran out, and another worker has taken over."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Transaction:
    def __init__(self, execute: Callable[[str, Sequence[Any]], Cursor], now: float) -> None:
        self._execute = execute
        self.now = now
        """The store's clock, which every lease is measured by."""
        self._clock_offset = now - monotonic()

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return self._execute(sql, storable(values)).fetchall()

    def change(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed."""
        return self._execute(sql, storable(values)).rowcount

    def write(self, sql: str, *values: object) -> None:
        """A change that needs no answer, and so may travel to a server with the next ones."""
        self._execute(sql, storable(values))

    def end_query(self) -> None:
        """Between queries that share a commit. Each has its own failures, and its own moment."""
        self.now = self._clock_offset + monotonic()


def storable(values: Sequence[object]) -> list[object]:
    return [
        _plain(value) if isinstance(value, str) and ("\0" in value or not value.isascii()) else value
        for value in values
    ]


def _plain(text: str) -> str:
    """PostgreSQL takes no NUL, and neither database a lone surrogate, so they are written as escapes.

    JSON never has them bare. The text of an error may, and must not keep an outcome from being recorded.
    """
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
