"""Leases, renewed for as long as their holder lives."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator

from cameleer_llm.store.database import Store
from cameleer_llm.store.transaction import StoreError, Transaction

log = logging.getLogger(__name__)

alive: set[str] = set()
"""The owners of the leases that this process holds."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=alive.clear)

Extend = Callable[[Transaction, str, "Lease"], object]
"""Moves the end of a row's lease, if it is still this owner's."""


class Lease:
    """Each has an owner name of its own, so that two tasks of one process exclude each other too."""

    def __init__(self, store: Store, extend: Extend, seconds: float) -> None:
        self.owner = os.urandom(8).hex()
        self.seconds = seconds
        self._store = store
        self._extend = extend
        self._next: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def hold(self, row_id: str) -> None:
        alive.add(self.owner)
        self._next = asyncio.get_running_loop().call_later(self.seconds / 3, self._start_renewal, row_id)

    def drop(self) -> None:
        alive.discard(self.owner)
        if self._next:
            self._next.cancel()

    def _start_renewal(self, row_id: str) -> None:
        self._next = asyncio.create_task(self._renew(row_id))

    async def _renew(self, row_id: str) -> None:
        try:
            await self._store.run_unsynced(self._extend, row_id, self)
        except StoreError as error:
            log.warning("The lease on %s could not be renewed: %s", row_id, error)
        self.hold(row_id)


def extending(table: str) -> Extend:
    """For a table with the columns `id`, `owner` and `due_at`."""
    sql = f"UPDATE {table} SET due_at = ? WHERE id = ? AND owner = ?"
    return lambda tx, row_id, lease: tx.write(sql, tx.now + lease.seconds, row_id, lease.owner)


def patience() -> Iterator[float]:
    """The pauses between looks at something that another worker holds."""
    pause = 0.005
    while True:
        yield pause
        pause = min(pause * 1.5, 0.25)
