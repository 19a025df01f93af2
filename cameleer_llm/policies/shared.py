"""The cache and coalescing between processes, in Redis.

The first process to ask leads: it holds a lease while it calls the provider. The others poll, and get the answer
when it is whole. They have then shown their callers nothing, so they can take over from a leader that is lost.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from math import ceil
from typing import Generic

import msgspec

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.core.reply import Reply, Source
from cameleer_llm.core.stream import C, Callee, Event, R, Stream
from cameleer_llm.policies.copies import Copy, Delivery, lifetime
from cameleer_llm.policies.outages import OptionalRedis
from cameleer_llm.redis_link import Script

VERSION = b"cameleer-1 "
LEASE_MS = 5000
HANDOVER_MS = 10_000
"""How long an answer waits for the followers to collect it."""
MAX_POLL_SECONDS = 0.1
MAX_LEADERS = 2
"""A follower that has lost this many goes alone, so that a failing call is not waited for once per process."""
MAX_ANSWER_BYTES = 16 << 20

_decode = msgspec.msgpack.Decoder(Copy).decode

_ASK = Script("""
local answer, flight, handover = unpack(KEYS)
local token, lease = unpack(ARGV)
local found = redis.call('GET', handover)
if found then return {'coalesced', found} end
found = redis.call('GET', answer)
if found then return {'cache', found} end
if lease == '0' then return {'lead', ''} end
if redis.call('HSETNX', flight, 'leader', token) == 1 then
    redis.call('PEXPIRE', flight, lease)
    return {'lead', ''}
end
redis.call('HSET', flight, 'followed', 1)
return {'follow', redis.call('HGET', flight, 'leader')}
""")
_RENEW = Script("""
if redis.call('HGET', KEYS[1], 'leader') ~= ARGV[1] then return 0 end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return redis.call('HEXISTS', KEYS[1], 'followed')
""")
_LAND = Script("""
local answer, flight, handover, order = unpack(KEYS)
local token, value, ttl, size, wait = unpack(ARGV)
local leader, followed = unpack(redis.call('HMGET', flight, 'leader', 'followed'))
if leader == token then
    redis.call('DEL', flight)
    if followed and value ~= '' then redis.call('SET', handover, value, 'PX', wait) end
end
if ttl ~= '0' and redis.call('SET', answer, value, 'PX', ttl, 'NX') then
    local newest = redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2] or 0
    redis.call('ZADD', order, newest + 1, answer)
    if redis.call('PTTL', order) < tonumber(ttl) then redis.call('PEXPIRE', order, ttl) end
    if redis.call('ZCARD', order) > tonumber(size) then redis.call('DEL', redis.call('ZPOPMIN', order)[1]) end
end
""")
_FORGET = Script("return redis.call('DEL', KEYS[1])")


class Shared(Generic[C, R]):
    def __init__(
        self,
        inner: Callee[C, R],
        kind: type[R],
        options: ModelOptions,
        redis: OptionalRedis,
        fingerprint: Callable[[], str],
    ) -> None:
        self._inner, self._kind, self._fingerprint = inner, kind, fingerprint
        self.options, self.redis = options, redis
        self.leading: dict[bytes, _Turn[C, R]] = {}

    async def open(self, request: C) -> Stream[R]:
        turn = _Turn(self, request, f"cameleer:{self._kind.__name__.lower()}:{self._fingerprint()}")
        try:
            if found := await self._wait_for_others(turn):
                return found
            stream = await self._inner.open(request)
        except BaseException:
            await turn.land(None)
            raise
        if stream.result is None:
            return _Leading(stream, turn)
        await turn.land(stream)
        return stream

    async def is_followed(self, request: C) -> bool:
        """Whether another process waits for the call that this one is making."""
        turn = self.leading.get(request.key)
        return turn is not None and await turn.renew()

    async def _wait_for_others(self, turn: "_Turn[C, R]") -> Stream[R] | None:
        """An answer that another call has paid for. None when it is this one's turn."""
        leader, leaders, pause = "", 0, 0.005
        lease = LEASE_MS if self.options.coalesce else 0
        while leaders <= MAX_LEADERS:
            said = await self.redis.run(_ASK, turn.keys(leader), turn.token, lease)
            match said:
                case [b"follow", token]:
                    leaders += token.decode() != leader
                    leader = token.decode()
                    await asyncio.sleep(pause := min(pause * 1.3, MAX_POLL_SECONDS))
                case [b"lead", _]:
                    turn.lead()
                    break
                case [source, value]:
                    if found := self._read(value, turn.request, source.decode()):
                        return found
                    await self.redis.run(_FORGET, turn.keys(leader))  # To make room for one that can be read.
                    leader, leaders = "", leaders + 1
                case _:
                    break
        return None

    def _read(self, value: bytes, request: C, source: Source) -> Stream[R] | None:
        if not value.startswith(VERSION):
            return None
        try:
            return _decode(memoryview(value)[len(VERSION) :]).open(self._kind, request, source)
        except (ValueError, RecursionError, ModelError):  # The last: it is not of this caller's output type.
            return None


class _Turn(Generic[C, R]):
    """One call's dealings with Redis."""

    def __init__(self, shared: Shared[C, R], request: C, prefix: str) -> None:
        self._shared, self.request, self._prefix = shared, request, prefix
        self.token = os.urandom(12).hex()
        self._heartbeat: asyncio.Task[None] | None = None

    def keys(self, leader: str) -> list[str]:
        prefix, name = self._prefix, self.request.key.hex()
        return [f"{prefix}:answer:{name}", f"{prefix}:flight:{name}", f"{prefix}:handover:{leader}"]

    def lead(self) -> None:
        if self._shared.options.coalesce:
            self._shared.leading[self.request.key] = self
            self._heartbeat = asyncio.create_task(self._beat())

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(LEASE_MS / 1000 / 5)
            await self.renew()

    async def renew(self) -> bool:
        """True if it has followers."""
        return bool(await self._shared.redis.run(_RENEW, self.keys("")[1:2], self.token, LEASE_MS))

    async def land(self, stream: Stream[R] | None) -> None:
        """Gives up the lease, and leaves the answer if there is one."""
        shared, options = self._shared, self._shared.options
        if self._heartbeat:
            self._heartbeat.cancel()
            if shared.leading.get(self.request.key) is self:
                del shared.leading[self.request.key]
        value, seconds = b"", 0.0
        if stream and (result := stream.result) and not (isinstance(result, Reply) and result.abridged):
            value = VERSION + msgspec.msgpack.encode(
                Copy(result.snapshot(), Delivery.of(self.request, stream))
            )
            if len(value) > MAX_ANSWER_BYTES:
                value = b""
            elif options.response_cache == "exact":
                seconds = lifetime(result, options.response_cache_ttl)
        if seconds or options.coalesce:
            keys = [*self.keys(self.token), f"{self._prefix}:order"]
            limits = ceil(seconds * 1000), options.response_cache_size, HANDOVER_MS
            await asyncio.shield(shared.redis.run(_LAND, keys, self.token, value, *limits))


class _Leading(Stream[R], Generic[C, R]):
    """A provider's stream, which ends only once its answer is in Redis: the caller may exit, or ask elsewhere."""

    def __init__(self, inner: Stream[R], turn: _Turn[C, R]) -> None:
        super().__init__()
        self._inner = inner
        self._turn: _Turn[C, R] | None = turn
        self.served_by, self.output_limit = inner.served_by, inner.output_limit
        self.failed_attempts = inner.failed_attempts

    async def read(self) -> Sequence[Event]:
        try:
            events = await self._inner.read()
        except BaseException:
            await self.aclose()
            raise
        if self.result is None and (result := self._inner.result):
            await self._land()
            result.failed_attempts = ()  # They are all in this stream's own list.
            self._finish(result)
        return events

    async def aclose(self) -> None:
        try:
            await self._inner.aclose()
        finally:
            await self._land()

    async def _land(self) -> None:
        turn, self._turn = self._turn, None
        if turn:
            await turn.land(self._inner)
