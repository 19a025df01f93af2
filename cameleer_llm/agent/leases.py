"""Leases on runs and calls, renewed for as long as their holder lives."""

import asyncio
import logging
import os
from collections.abc import Iterator
from typing import Literal

from cameleer_llm.store import Store, StoreError, Transaction

log = logging.getLogger(__name__)

alive: set[str] = set()
"""The owners of the leases that this process holds."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=alive.clear)


class Lease:
    """Each has an owner name of its own, so that two tasks of one process exclude each other too."""

    def __init__(self, store: Store, table: Literal["runs", "calls"], seconds: float) -> None:
        self.owner = os.urandom(8).hex()
        self.seconds = seconds
        self._store = store
        self._table = table
        self._next: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def hold(self, row_id: str) -> None:
        self._row_id = row_id
        alive.add(self.owner)
        self._next = asyncio.get_running_loop().call_later(self.seconds / 3, self._start_renewal)

    def drop(self) -> None:
        alive.discard(self.owner)
        if self._next:
            self._next.cancel()

    def _start_renewal(self) -> None:
        self._next = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        try:
            await self._store.run_unsynced(self._extend)
        except StoreError as error:
            log.warning("The lease on %s could not be renewed: %s", self._row_id, error)
        self.hold(self._row_id)

    def _extend(self, tx: Transaction) -> None:
        sql = f"UPDATE {self._table} SET due_at = ? WHERE id = ? AND owner = ?"
        tx.change(sql, tx.now + self.seconds, self._row_id, self.owner)


def patience() -> Iterator[float]:
    """The pauses between looks at something that another worker holds."""
    pause = 0.005
    while True:
        yield pause
        pause = min(pause * 1.5, 0.25)
