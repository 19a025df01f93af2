"""Connection pools, shared by every endpoint on an event loop."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakSet

Client = TypeVar("Client")


class Pool(Generic[Client]):
    """Lives until its last user is closed, or its loop ends."""

    def __init__(self, client: Client, close: Callable[[Client], Awaitable[None]]) -> None:
        self.client = client
        self.loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        """None once it is closed."""
        self.users: WeakSet[object] = WeakSet()
        self.lifetime = self._live(close)

    async def _live(self, close: Callable[[Client], Awaitable[None]]) -> AsyncGenerator[None]:
        # asyncio.run() closes suspended generators as it ends: the one hook there is for "this loop is over".
        try:
            yield
        finally:
            self.loop = None
            await close(self.client)


class Pools(Generic[Client]):
    def __init__(self, close: Callable[[Client], Awaitable[None]]) -> None:
        self._close = close
        self._pools: dict[tuple[asyncio.AbstractEventLoop, Hashable], Pool[Client]] = {}

    async def join(self, user: object, settings: Hashable, make: Callable[[], Client]) -> Pool[Client]:
        key = (asyncio.get_running_loop(), settings)
        pool = self._pools.get(key)
        if pool is None or pool.loop is None:
            for ended in [each for each in list(self._pools) if each[0].is_closed()]:
                self._pools.pop(ended, None)
            pool = self._pools[key] = Pool(make(), self._close)
            await anext(pool.lifetime)
        pool.users.add(user)
        return pool

    async def leave(self, user: object) -> None:
        for pool in list(self._pools.values()):
            if user in pool.users and pool.loop is asyncio.get_running_loop():
                pool.users.remove(user)
                if not pool.users:
                    await pool.lifetime.aclose()
