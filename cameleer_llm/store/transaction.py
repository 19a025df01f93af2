"""What a database must offer, and all that a query may know of it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

WAIT_SECONDS = 10.0
"""A transaction waits this long for its turn in the process, and as long again for the database."""

Mode = Literal["synced", "unsynced", "read"]
T = TypeVar("T")


class StoreError(Exception):
    """The store could not be opened, read or written. A write that fails so may still have been made."""

    for_the_log = Exception.__str__


class LeaseLost(StoreError):
    """The lease ran out, and another worker has taken over."""


class Transaction(Protocol):
    @property
    def now(self) -> float:
        """The store's clock, which every lease is measured by. It stands still during a query."""

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]: ...

    def change(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed."""

    def write(self, sql: str, *values: object) -> None:
        """A change that needs no answer, and so may travel to a server with the next ones."""

    def end_query(self) -> None:
        """Between queries that share a commit. Each has its own failures, and its own moment."""


class Database(Protocol):
    """One connection, opened when it is needed. Only `interrupt` is called while another method runs."""

    name: str
    """Fit to show: it has no password."""
    file: Path | None
    is_migrating: bool
    """That takes as long as the data needs. Given up on, it would be rolled back, and the store would never open."""

    @property
    def exists(self) -> bool: ...

    def transact(self, query: Callable[[Transaction], T], mode: Mode) -> T: ...

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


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
