"""Idempotent keys that an exchange has claimed.

Until its first effect, a key is held only by a lease. A worker that dies before then has done nothing, so the
key comes free and the caller's retry does the job.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from cachetools import LRUCache

from cameleer_llm.engine.unit import Unit
from cameleer_llm.store import Store, Transaction, keys, sagas
from cameleer_llm.store.leases import Lease
from cameleer_llm.store.sagas import OutsideKey

if TYPE_CHECKING:
    from cameleer_llm.engine.durable.redis_keys import RedisKeys


def redis_repositories(engine: object) -> dict[str, "RedisKeys"]:
    """An engine's, by name: a saga that is taken over finds its keys there."""
    return {}


class Hold(Protocol):
    async def keep(self) -> None: ...

    async def release(self) -> None: ...


class Keys(Protocol):
    """A repository."""

    @property
    def lease(self) -> float: ...

    async def hold(self, key: str) -> Hold | None:
        """Takes the key for a start, if it is free."""

    async def claim(self, key: str) -> bool:
        """Takes it for good, if it is free."""

    async def is_claimed(self, key: str) -> bool: ...

    async def is_settled(self, key: str) -> bool:
        """Whether it is taken by more than a lease, or a saga that may yet be undone."""

    def on_record(self, key: str, hold: object) -> keys.Key | OutsideKey | None:
        """What a saga stores, so that whoever undoes it can free the key."""


class MemoryKeys:
    lease = 0.0

    def __init__(self, size: int) -> None:
        self._keys: LRUCache[str, bool] = LRUCache(size)

    async def hold(self, key: str) -> "MemoryHold | None":
        return MemoryHold(self._keys, key) if await self.claim(key) else None

    async def claim(self, key: str) -> bool:
        was_claimed, self._keys[key] = key in self._keys, True
        return not was_claimed

    async def is_claimed(self, key: str) -> bool:
        return key in self._keys

    async def is_settled(self, key: str) -> bool:
        return True

    def on_record(self, key: str, hold: object) -> None:
        return None


class MemoryHold(NamedTuple):
    taken: LRUCache[str, bool]
    key: str

    async def keep(self) -> None:
        pass

    async def release(self) -> None:
        self.taken.pop(self.key, None)


@dataclass(frozen=True)
class StoredKeys:
    store: Store
    name: str
    ttl: float | None
    lease: float

    async def hold(self, key: str) -> "StoredHold | None":
        stored = keys.Key(self.name, key)
        proof = await self.store.run_unsynced(keys.hold, stored, self.lease)
        return None if proof is None else StoredHold(self, stored, proof)

    def on_record(self, key: str, hold: object) -> keys.Key:
        return keys.Key(self.name, key)

    async def claim(self, key: str) -> bool:
        return await self.store.run(keys.claim, keys.Key(self.name, key), self.ttl)

    async def is_claimed(self, key: str) -> bool:
        return await self.store.run_unsynced(keys.is_claimed, keys.Key(self.name, key))

    async def is_settled(self, key: str) -> bool:
        stored = keys.Key(self.name, key)
        return await self.store.read(
            lambda tx: keys.is_claimed(tx, stored, for_good=True) and not sagas.may_free(tx, stored)
        )


class StoredHold:
    def __init__(self, repository: StoredKeys, key: keys.Key, proof: float) -> None:
        self._repository, self._key, self._proof = repository, key, proof
        self._is_leased = True
        self._is_kept = False
        self._lease = Lease(repository.store, self._renew, repository.lease)
        self._lease.hold(key.repository)

    def _renew(self, tx: Transaction, name: str, lease: Lease) -> None:
        if self._is_leased:
            keys.extend(tx, self._key, self._proof, lease.seconds, is_leased=True)

    def keep_within(self, tx: Transaction) -> None:
        """For a transaction that the key must be kept together with."""
        self._is_leased = False
        keys.extend(tx, self._key, self._proof, self._repository.ttl)

    def kept(self) -> None:
        self._is_kept = True
        self._lease.drop()

    async def keep(self) -> None:
        if not self._is_kept:
            try:
                await self._repository.store.run(self.keep_within)
            finally:
                self._lease.drop()
            self.kept()

    async def release(self) -> None:
        self._lease.drop()
        await self._repository.store.run(keys.release, self._key, self._proof)


@dataclass(eq=False)
class Claim:
    stored: keys.Key | OutsideKey | None
    """None if the key is in memory."""
    unit: Unit
    hold: Hold | None
    """None if the key is claimed only after its steps."""
    has_failed: bool = False
    open_sagas: int = 0
    """While a saga inside it is neither done nor undone, the key stays taken. The saga then frees it."""
