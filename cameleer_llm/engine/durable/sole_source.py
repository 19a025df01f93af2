"""A source that starts by itself, and so must run in just one of the processes that share a store."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.endpoints import Endpoint
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import MainSettings
from cameleer_llm.store import LeaseLost, StoreError, Transaction, sources
from cameleer_llm.store.leases import Lease

log = logging.getLogger("cameleer")

LOOKS_IN_A_LEASE = 10


def _sources_seen(engine: Engine) -> Counter[tuple[str, str]]:
    return Counter()


class SoleSource:
    """Runs `work` while this process holds the lease, and again whenever it gets the lease back.

    `subject` is what it reads, as this process knows it. `identify` gives the name that every process knows that by.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        subject: str,
        work: Callable[[], Awaitable[None]],
        identify: Callable[[], Awaitable[str]] | None = None,
    ) -> None:
        self.id = ""
        """Its name in the store. Empty in a process that has no company."""
        self.rounds = 0
        """The ticks or looks so far, in any process."""
        self.until_next: float | None = None
        """What was left of the wait for the next round, when it was taken over."""
        engine = self._engine = endpoint.engine
        self._address, self._subject = endpoint.uri.address, subject
        self._work, self._identify = work, identify
        settings, seen = engine.properties.settings(MainSettings), engine.shared(_sources_seen)
        if not settings.source_lease:
            raise ConfigError("camel.main.sourceLease must be longer than 0.")
        seen[endpoint.route, subject] += 1
        self._prefix = f"{settings.name}/{endpoint.route}#{seen[endpoint.route, subject]}"
        self._lease = Lease(engine.store, sources.renew, settings.source_lease)
        self._joined_at: float | None = None
        self._has_seen_outage = False
        engine.add_source(self._run)
        engine.on_stop(self._leave)  # After the drain, so that its last message has ended.

    async def confirm(self) -> None:
        """Raises a StoreError, which ends the work, unless it is still this process's to do."""
        if self.id:
            await self._check_identity()
            await self._engine.store.run_unsynced(sources.confirm, self.id, self._lease)

    async def begin_round(self, until_next: float) -> None:
        """Confirms, and counts the round first, so that no one who takes over repeats it."""
        if self.id:
            await self._check_identity()
            number = self.rounds + 1
            await self._engine.store.run_unsynced(
                sources.begin_round, self.id, self._lease, number, until_next
            )
        self.rounds += 1

    async def _check_identity(self) -> None:
        if self.id != await self._current_id():
            raise LeaseLost("It has been replaced.")

    async def _current_id(self) -> str:
        return f"{self._prefix}/{await self._identify() if self._identify else self._subject}"

    async def _run(self) -> None:
        if not self._engine.may_have_company:
            return await self._work()
        said = ""

        def say(level: int, news: str) -> None:
            nonlocal said
            if news != said:
                log.log(level, "%s %s", self._address, said := news)

        while True:
            try:
                if await self._take():
                    if said:
                        say(logging.INFO, "now runs in this process")
                    return await self._work()  # The lease is kept, so that work that is done stays done.
                say(logging.INFO, "runs in another process, and this one stands by")
            except StoreError as error:
                self._lease.drop()
                self._has_seen_outage = not isinstance(error, LeaseLost)
                say(logging.WARNING, f"has stopped in this process. {error}")
            await asyncio.sleep(self._lease.seconds / LOOKS_IN_A_LEASE)

    async def _take(self) -> bool:
        store, source_id = self._engine.store, await self._current_id()
        if self._has_seen_outage:
            await store.run_unsynced(sources.excuse, source_id, self._lease)
            self._has_seen_outage = False
        # Only a read, while it is taken: standing by must not compete with the others for the write lock.
        is_free, now = await store.read(lambda tx: (sources.is_free(tx, source_id, self._lease), tx.now))
        joined_at = self._joined_at = self._joined_at or now

        def take(tx: Transaction) -> tuple[sources.SourceRow | None, float]:
            return sources.take(tx, source_id, self._lease, self._engine.workers.server_id, joined_at), tx.now

        if not is_free:
            return False
        self.id = source_id  # First, so that a shutdown in between gives the lease back.
        row, now = await store.run_unsynced(take)
        if row:
            self.rounds, self.until_next = row.rounds, row.next_at and row.next_at - now
            self._lease.hold(source_id)
        return row is not None

    async def _leave(self) -> None:
        self._lease.drop()
        try:
            if self.id:
                await self._engine.store.run_unsynced(sources.renew, self.id, self._lease, is_leaving=True)
        except StoreError as error:
            log.warning("%s is not handed over until its lease runs out. %s", self._address, error)
