"""Finding the store's database, and running transactions on it off the event loop."""

import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from cameleer_llm.core.errors import ConfigError, needs_extra
from cameleer_llm.store.backlog import Backlog
from cameleer_llm.store.sqlite import Sqlite
from cameleer_llm.store.transaction import Database, Transaction

DEFAULT_URL = "sqlite:///.cameleer/state.db"

P = ParamSpec("P")
T = TypeVar("T")


def _database_at(url: str) -> Database:
    if url == "memory:":
        return Sqlite(None)
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")) not in ("", ":memory:"):
        return Sqlite(Path.home() / path[2:] if path.startswith("~/") else Path(path).absolute())
    if url.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres", "A store on PostgreSQL"):
            from cameleer_llm.store.postgres import Postgres
        return Postgres(url)
    scheme, colon, _ = url.partition(":")
    is_foreign = colon and "=" not in scheme and scheme not in ("memory", "sqlite", "postgresql", "postgres")
    # The rest may hold a password.
    problem = f"The store '{scheme}:' is not supported" if is_foreign else "The store's URL cannot be read"
    raise ConfigError(
        f"{problem}. "
        "Write memory:, sqlite:///relative.db, sqlite:////absolute.db or postgresql://HOST/DATABASE."
    )


class Store:
    """Runs transactions in the order asked, on one connection. Nothing is opened or created before the first."""

    def __init__(self, url: str | None = None) -> None:
        self._url = url or os.environ.get("CAMELEER_STORE") or DEFAULT_URL
        self._database = _database_at(self._url)
        self.name = self._database.name
        self.file = self._database.file
        self._backlog = Backlog(self._database, never_waits=self.is_in_memory)
        weakref.finalize(self, self._backlog.abandon).atexit = False

    @property
    def exists(self) -> bool:
        return self._database.exists

    @property
    def is_default(self) -> bool:
        return self._url == DEFAULT_URL

    @property
    def is_in_memory(self) -> bool:
        return self._url == "memory:"

    async def run(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `query` as one transaction, as if no other ran meanwhile. It is on disk when this returns.

        `query` may be rolled back and called again, so outside the store it must do only what it can do twice.
        """
        return await self._backlog.run(lambda tx: query(tx, *args, **kwargs), "synced")

    async def run_unsynced(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """The same without waiting for the disk. It survives a crash, but a power cut only after the next `run`."""
        return await self._backlog.run(lambda tx: query(tx, *args, **kwargs), "unsynced")

    async def read(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For a query that changes nothing. It does not wait for another connection's write."""
        return await self._backlog.run(lambda tx: query(tx, *args, **kwargs), "read")

    def twin(self) -> "Store":
        """The same data, through a connection and a queue of its own where there can be one."""
        return self if self.is_in_memory else Store(f"sqlite:///{self.file}" if self.file else self._url)

    async def close(self) -> None:
        """It is opened again if it is needed again. A store in memory keeps what it holds."""
        await self._backlog.close()
