"""Answers an identical request from memory."""

import threading
from time import monotonic
from typing import Generic

from cachetools import FIFOCache

from cameleer_llm.core.reply import MAX_TOOL_TURN_AGE_SECONDS, Reply
from cameleer_llm.core.stream import C, Callee, R, Stream
from cameleer_llm.policies.copies import restore


class Cache(Generic[C, R]):
    def __init__(self, inner: Callee[C, R], size: int, ttl: float) -> None:
        self._inner = inner
        self._ttl = ttl
        self._entries: FIFOCache[bytes, tuple[float, type[R], bytes]] = FIFOCache(size)
        self._lock = threading.Lock()  # One model may be called from several threads.

    async def open(self, request: C) -> Stream[R]:
        key = request.key
        if entry := self._fresh(key):
            return Stream(restore(*entry, request, "cache"))
        stream = await self._inner.open(request)
        stream.when_whole(lambda result: self._keep(key, result))
        return stream

    def _fresh(self, key: bytes) -> tuple[type[R], bytes] | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[1:] if entry and entry[0] > monotonic() else None

    def _keep(self, key: bytes, result: R) -> None:
        if result.reusable and not self._fresh(key):
            calls_tools = isinstance(result, Reply) and result.tool_calls
            ttl = min(self._ttl, MAX_TOOL_TURN_AGE_SECONDS) if calls_tools else self._ttl
            entry = (monotonic() + ttl, type(result), result.snapshot())
            with self._lock:
                self._entries[key] = entry
