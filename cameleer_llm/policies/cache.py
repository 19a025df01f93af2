"""Answers an identical request from memory."""

import threading
from time import monotonic
from typing import Generic

from cachetools import FIFOCache

from cameleer_llm.core.stream import C, Callee, R, Stream
from cameleer_llm.policies.copies import Copy, Delivery, lifetime


class Cache(Generic[C, R]):
    def __init__(self, inner: Callee[C, R], kind: type[R], size: int, ttl: float) -> None:
        self._inner, self._kind, self._ttl = inner, kind, ttl
        self._entries: FIFOCache[bytes, tuple[float, Copy]] = FIFOCache(size)
        self._lock = threading.Lock()  # One model may be called from several threads.

    async def open(self, request: C) -> Stream[R]:
        if copy := self._fresh(request.key):
            return copy.open(self._kind, request, "cache")
        stream = await self._inner.open(request)
        key, delivery = request.key, Delivery.of(request, stream)
        stream.when_whole(lambda result: self._keep(key, result, delivery))
        return stream

    def _fresh(self, key: bytes) -> Copy | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[1] if entry and entry[0] > monotonic() else None

    def _keep(self, key: bytes, result: R, delivery: Delivery) -> None:
        if (seconds := lifetime(result, self._ttl)) and not self._fresh(key):
            entry = (monotonic() + seconds, Copy(result.snapshot(), delivery))
            with self._lock:
                self._entries[key] = entry
