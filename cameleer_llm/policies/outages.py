"""Redis for what may be lost: while it is down no call waits for it, and it is taken back when it answers."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from cameleer_llm.core.pools import Pools
from cameleer_llm.redis_link import RedisDown, RedisFailure, RedisLink, Script

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 1.0
PROBE_SECONDS = 0.5
QUIET_SECONDS = 60.0


@dataclass
class _Health:
    is_down: bool = False
    quiet_until: float = 0.0
    was_reported: bool = False


async def _stop(probe: asyncio.Task[None]) -> None:
    probe.cancel()


# By URL, so that a process with many models learns of an outage once.
_health: dict[str, _Health] = {}
_probes: Pools[asyncio.Task[None]] = Pools(_stop)


class OptionalRedis:
    def __init__(self, url: str) -> None:
        self._url, self._link = url, RedisLink(url, TIMEOUT_SECONDS)
        self._health = _health.setdefault(url, _Health())

    async def run(self, script: Script, keys: list[str], *arguments: str | bytes | int) -> Any:
        """None if Redis did not run it."""
        health = self._health
        if not health.is_down:
            try:
                return await self._link.run(script, keys, *arguments)
            except RedisFailure as failure:
                if monotonic() >= health.quiet_until:
                    health.quiet_until = monotonic() + QUIET_SECONDS
                    health.was_reported = isinstance(failure, RedisDown)
                    log.warning("The shared cache is bypassed. %s", failure)
                if not isinstance(failure, RedisDown):  # A server that is full still has answers to give.
                    return None
                health.is_down = True
        probe = await _probes.join(self, self._url, lambda: asyncio.create_task(self._probe()))
        if probe.client.done():
            probe.client = asyncio.create_task(self._probe())
        return None

    async def _probe(self) -> None:
        health = self._health
        while health.is_down:
            await asyncio.sleep(PROBE_SECONDS)
            with suppress(RedisFailure):
                await self._link.run(_NOTHING, [])
                health.is_down = False
        if health.was_reported:
            health.was_reported = False
            log.warning("Redis at %s answers again, so the shared cache is back.", self._link.address)

    async def aclose(self) -> None:
        await _probes.leave(self)
        await self._link.aclose()


_NOTHING = Script("return 1")
