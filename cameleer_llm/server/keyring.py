"""The store's keys, kept in memory so that no request has to read them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from cameleer_llm.store import Store, StoreError, Transaction, access_keys
from cameleer_llm.store.access_keys import Grants

log = logging.getLogger("cameleer")

LOOK_EVERY_SECONDS = 0.25


class Caller(NamedTuple):
    name: str = ""
    """Its key's name; empty without a key."""
    grants: Grants = Grants()

    def may_see(self, owner: str) -> bool:
        return self.grants.admin or owner == self.name


async def has_keys(store: Store) -> bool:
    try:
        return store.exists and bool(await store.read(access_keys.issued))
    finally:
        await store.close()


class Keyring:
    def __init__(self, store: Store) -> None:
        self.has_keys = False
        """Revoked ones count, so that revoking the last key does not open the server."""
        self.is_current = False
        """False unless the last look succeeded: a key may have been made or revoked since."""
        self._has_read = False
        self._store = store.twin()  # A revocation must not queue behind the server's own writes.
        self._revision = (0, 0)
        self._failure: str | None = None
        self._callers: dict[str, Caller | None] = {}
        self._next_look = asyncio.Event()

    @property
    def is_known(self) -> bool:
        """While the store is down no key can be made or revoked, so what was last read still holds."""
        return self.is_current or self._has_read

    async def holder_of(self, secret: str) -> Caller | None:
        hashed = access_keys.hashed(secret)
        if hashed not in self._callers and self.is_current:
            await self._next_look.wait()  # It may have been made a moment ago.
        return self._callers.get(hashed)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        await self._refresh()
        watcher = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watcher.cancel()
            self.is_current = False
            self._next_look.set()
            await self._store.close()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        this_look, self._next_look = self._next_look, asyncio.Event()
        try:
            await self._look()
            self.is_current, self._failure = True, None
        except Exception as error:
            if str(error) != self._failure:
                log.error("The keys cannot be read, so only those already known are let in: %s", error)
            self.is_current, self._failure = False, str(error)
            await self._store.close()  # A mended file needs a new connection.
        finally:
            this_look.set()

    async def _look(self) -> None:
        if self._store.exists:
            if changed := await self._store.read(self._read_if_changed):
                self._revision, self._callers = changed
                self.has_keys |= bool(self._callers)
            self._has_read = True
        elif self.has_keys:
            self._callers = {}
            raise StoreError(f"The store {self._store.file} is gone.")

    def _read_if_changed(self, tx: Transaction) -> tuple[tuple[int, int], dict[str, Caller | None]] | None:
        if (revision := access_keys.revision(tx)) == self._revision and self.is_current:
            return None
        return revision, {
            key.secret_hash: Caller(key.name, key.granted) if key.revoked_at is None else None
            for key in access_keys.issued(tx)
        }
