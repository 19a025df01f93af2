"""Idempotent keys in Redis. As in the store, a key is only leased until its exchange's first effect."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import ceil
from urllib.parse import quote

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.redis_link import RedisFailure, RedisLink, Script
from cameleer_llm.store import LeaseLost, Store, StoreError, sagas
from cameleer_llm.store.sagas import OutsideKey

log = logging.getLogger("cameleer")

TIMEOUT_SECONDS = 5.0
RETRY_SECONDS = 0.5
MAX_OWED = 10_000
UNLEASED = "unleased"
"""The proof of a key that was claimed after its steps had run."""

# A lease's end is a field, and not a time to live, which would let the volatile-* policies evict the key.
_PRELUDE = """
local key, proof, lease, ttl = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local holder, ends = unpack(redis.call('HMGET', key, 'proof', 'ends'))
local is_taken = holder and (ends == '0' or tonumber(ends) > now)
local function write()
    redis.call('HSET', key, 'proof', proof, 'ends', lease > 0 and now + lease or 0)
    if ttl ~= '0' then redis.call('PEXPIRE', key, lease + ttl) end
    return 1
end
"""
_TAKE = Script(_PRELUDE + "return not is_taken and write()")
_RENEW = Script(_PRELUDE + "return holder == proof and ends ~= '0' and write()")
_KEEP = Script(_PRELUDE + "return holder == proof and write()")
_IS_TAKEN = Script(_PRELUDE + "return is_taken")
_IS_KEPT = Script(_PRELUDE + "return ends == '0'")
_RELEASE = Script(_PRELUDE + "return holder == proof and redis.call('DEL', key)")


class RedisKeys:
    def __init__(self, url: str, name: str, ttl: float, lease: float, store: Store) -> None:
        self._store = store
        self.link = RedisLink(url, TIMEOUT_SECONDS)
        self.url, self.name, self.ttl, self.lease = url, name, ttl, lease
        self.owed: deque[tuple[str, str]] = deque(maxlen=MAX_OWED)
        """Keys to free when Redis is back. Until then a refused message's retry would pass for a duplicate."""
        self._watcher: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._watcher = asyncio.create_task(self._watch())
        try:
            facts = await self.link.call("INFO")
        except RedisFailure as failure:
            log.warning("The repository '%s' refuses messages for now. %s", self.name, failure)
            return
        if problem := self._eviction_in(facts):
            raise ConfigError(problem)
        if facts.get("aof_enabled") == 0:
            message = "Redis at %s forgets idempotent keys when it restarts. Set appendonly yes."
            log.warning(message, self.link.address)

    async def stop(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        await self.link.aclose()

    def _eviction_in(self, facts: dict[str, object]) -> str | None:
        policy = str(facts.get("maxmemory_policy", "unknown"))
        spares_keys = policy == "noeviction" or (policy.startswith("volatile-") and not self.ttl)
        if spares_keys or facts.get("maxmemory") == 0:
            return None
        return (
            f"Redis at {self.link.address} could evict the keys of '{self.name}', and so let duplicates through: "
            f"its maxmemory-policy is {policy}. Set maxmemory-policy to noeviction."
        )

    async def _check(self) -> None:
        """For each message, since a setting can change at any time. Hosted servers forbid CONFIG, but not INFO."""
        with _as_store_error():
            if problem := self._eviction_in(await self.link.call("INFO", "memory")):
                raise StoreError(problem)

    async def run(self, script: Script, key: str, proof: str, lease: float = 0) -> bool:
        name = f"cameleer:idempotent:{quote(self.name, safe='')}:{key}"
        with _as_store_error():
            return bool(await self.link.run(script, [name], proof, ceil(lease * 1000), ceil(self.ttl * 1000)))

    async def hold(self, key: str) -> "RedisHold | None":
        await self._check()
        await self._free_owed()
        proof = os.urandom(12).hex()
        try:
            is_ours = await self.run(_TAKE, key, proof, self.lease)
        except BaseException:
            self.owed.append((key, proof))  # It may have been only the answer that was lost.
            raise
        return RedisHold(self, key, proof) if is_ours else None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            with suppress(StoreError):
                await self._free_owed()

    async def _free_owed(self) -> None:
        for entry in list(self.owed):
            await self.release(*entry)
            with suppress(ValueError):  # Another message got there first.
                self.owed.remove(entry)

    async def claim(self, key: str) -> bool:
        return await self.run(_TAKE, key, UNLEASED)

    async def is_claimed(self, key: str) -> bool:
        await self._check()
        return await self.run(_IS_TAKEN, key, "")

    async def is_settled(self, key: str) -> bool:
        # The saga first, since one that is undone frees the key before its own row goes.
        if self._store.exists and await self._store.read(sagas.may_free, self.on_record(key, None)):
            return False
        return await self.run(_IS_KEPT, key, "")

    async def release(self, key: str, proof: str) -> None:
        await self.run(_RELEASE, key, proof)

    def on_record(self, key: str, hold: object) -> OutsideKey:
        return OutsideKey(self.name, key, hold.proof if isinstance(hold, RedisHold) else UNLEASED)


class RedisHold:
    def __init__(self, repository: RedisKeys, key: str, proof: str) -> None:
        self._repository, self._key, self.proof = repository, key, proof
        self._is_kept = False
        self._renewal = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        repository = self._repository
        while True:
            await asyncio.sleep(repository.lease / 3)
            with suppress(StoreError):  # If the key is lost meanwhile, `keep` says so before any effect.
                await repository.run(_RENEW, self._key, self.proof, repository.lease)

    async def keep(self) -> None:
        if not self._is_kept:
            self._renewal.cancel()
            if not await self._repository.run(_KEEP, self._key, self.proof):
                raise LeaseLost(
                    "The lease on an idempotent key ran out, and another message may have taken it."
                )
            self._is_kept = True

    async def release(self) -> None:
        self._renewal.cancel()
        try:
            await self._repository.release(self._key, self.proof)
        except StoreError:
            self._repository.owed.append((self._key, self.proof))


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except RedisFailure as failure:
        raise StoreError(str(failure)) from None
