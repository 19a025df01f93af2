"""Sees sagas to their end: this worker's own, and those whose worker has died."""

import asyncio
import hashlib
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cameleer_llm.core.uri import EndpointUri
from cameleer_llm.engine.durable.claims import Hold, StoredHold, redis_repositories
from cameleer_llm.engine.errors import describe
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import SagaSettings
from cameleer_llm.store import StoreError, Transaction, sagas
from cameleer_llm.store.sagas import OutsideKey, Saga, SagaStep

log = logging.getLogger("cameleer")

QUICK_RETRY_DELAYS = (0.2, 0.4)
"""While the saga's caller waits to hear whether it was undone."""
MAX_RECOVERING = 100


class Coordinator:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.store
        self._settings = engine.properties.settings(SagaSettings)
        self._worker = uuid.uuid4().hex
        self._actions: dict[str, Processor] = {}
        self._repositories = engine.shared(redis_repositories)
        self._held: dict[str, float] = {}
        """When each was last known to be ours, by the wall clock, which runs on while a machine sleeps."""
        self._recovering: set[str] = set()
        engine.on_start(self._start)

    def register(self, uri: EndpointUri, action: Processor) -> str:
        """The name that the store knows an action by. Options may hold keys, so only their hash is in it."""
        options = hashlib.sha256(repr(sorted(uri.options.items())).encode())
        name = uri.address + (f"#{options.hexdigest()[:8]}" if uri.options else "")
        self._actions[name] = action
        return name

    async def begin(self, saga: Saga, holds: list[Hold]) -> None:
        """The keys around it are kept in the same step, so that whatever frees them is on record too."""
        stored = [hold for hold in holds if isinstance(hold, StoredHold)]

        def record(tx: Transaction) -> None:
            for hold in stored:
                hold.keep_within(tx)
            sagas.begin(tx, saga, self._settings.lease)

        saga.owner = self._worker
        await self._store.run(record)
        for hold in stored:
            hold.kept()
        try:
            for other in holds:  # Those in Redis cannot join that step, so they come after it.
                await other.keep()
        except StoreError:
            await self._store.run(sagas.finish, saga, release_keys=False)  # It has done nothing to undo.
            raise

    @contextmanager
    def holding(self, saga_id: str) -> Iterator[None]:
        """Keeps renewing the lease. If the block is cut short, the lease runs out as after a crash."""
        self._held[saga_id] = time.time()
        try:
            yield
        finally:
            del self._held[saga_id]

    async def confirm(self, saga: Saga) -> None:
        """Raises LeaseLost if another worker has the saga. Only after a while need the store be asked."""
        now = time.time()
        if abs(now - self._held.get(saga.id, 0)) > self._settings.lease / 3:
            await self._store.run_unsynced(sagas.confirm, saga, self._settings.lease)
            if saga.id in self._held:
                self._held[saga.id] = now

    async def settle(self, saga: Saga, *, has_caller: bool) -> bool:
        """Runs the completions, or the compensations newest first. False if some are left for later."""
        is_undoing = saga.status == "compensating"
        saga.steps = [step for step in saga.steps if _action(saga, step)]
        if saga.steps:
            await self._store.run(sagas.save, saga)
        for step in saga.steps[:: -1 if is_undoing else 1]:
            if failure := await self._act(saga, step, QUICK_RETRY_DELAYS if has_caller else ()):
                saga.error = f"{_action(saga, step)}: {describe(failure)}"
                continue
            saga.steps.remove(step)
            if saga.steps:
                await self._store.run(sagas.save, saga)
        if not saga.steps:
            # A caller who is told of the failure has had an answer. One who is not must be able to try again.
            await self._finish(saga, release_keys=is_undoing and not has_caller)
            return True
        saga.attempts += 1
        gives_up = saga.attempts >= self._settings.max_retry_attempts
        await self._store.run(sagas.postpone, saga, None if gives_up else self._settings.retry_delay)
        plan = f"It waits for `cameleer sagas retry {saga.id}`" if gives_up else "It will be tried again"
        log.error("Saga %s is still %s. %s. `cameleer sagas list` has the cause", saga.id, saga.status, plan)
        return False

    async def _finish(self, saga: Saga, *, release_keys: bool) -> None:
        if release_keys and (outside := _outside_keys(saga)):
            await self._store.run(sagas.save, saga)  # If Redis is down, only this is left for the next try.
            for each in outside:
                await self._repositories[each.repository].release(each.key, each.proof)
        await self._store.run(sagas.finish, saga, release_keys=release_keys)

    async def _act(self, saga: Saga, step: SagaStep, delays: tuple[float, ...]) -> BaseException | None:
        for delay in (0, *delays):
            await asyncio.sleep(delay)
            exchange = Exchange(None, step.options | {"Long-Running-Action": saga.id})
            exchange.expects_reply, exchange.scope = True, f"{saga.id}.{saga.status}.{step.number}"
            exchange.unit.caller, exchange.confirm_lease = step.caller, partial(self.confirm, saga)
            raised = await self._engine.attempt(self._actions[_action(saga, step) or ""], exchange)
            # An onException that covers the whole file must not make a failed compensation look done.
            failure = exchange.exception if exchange.failure_handled else raised
            if failure is None:
                break
        return failure

    async def _start(self) -> None:
        await self._take_over()  # A store that cannot be opened stops the start.
        watcher = asyncio.create_task(self._watch())

        async def stop() -> None:
            watcher.cancel()
            await asyncio.wait([watcher])

        self._engine.on_stop(stop)

    async def _watch(self) -> None:
        """Unlike a source, it goes on during shutdown, while sagas are still draining."""
        while True:
            await asyncio.sleep(max(min(self._settings.lease / 3, self._settings.retry_delay), 0.01))
            try:
                if self._held:
                    await self._store.run_unsynced(
                        sagas.renew, list(self._held), self._worker, self._settings.lease
                    )
                if not self._engine.finished.is_set():
                    await self._take_over()
            except StoreError as error:
                log.error("Sagas cannot be renewed or recovered: %s", error)

    async def _take_over(self) -> None:
        for saga in await self._store.read(sagas.due):
            # Another application may share the store. Its sagas are left to it.
            is_ours = all(name in self._actions for step in saga.steps if (name := _action(saga, step)))
            is_ours &= all(each.repository in self._repositories for each in _outside_keys(saga))
            is_busy = saga.id in self._held or saga.id in self._recovering
            if is_ours and not is_busy and len(self._recovering) < MAX_RECOVERING:
                self._recovering.add(saga.id)
                self._engine.spawn(self._recover(saga.id))

    async def _recover(self, saga_id: str) -> None:
        try:
            with self.holding(saga_id):
                if saga := await self._store.run(sagas.take, saga_id, self._worker, self._settings.lease):
                    if saga.status == "running":
                        log.warning("Saga %s of route %s was cut short, so it is undone", saga.id, saga.route)
                        saga.status = "compensating"
                    await self.settle(saga, has_caller=False)
        except StoreError as error:
            log.error("Saga %s could not be recovered yet: %s", saga_id, error)
        finally:
            self._recovering.discard(saga_id)


def _outside_keys(saga: Saga) -> list[OutsideKey]:
    return [key for key in saga.held_keys if isinstance(key, OutsideKey)]


def _action(saga: Saga, step: SagaStep) -> str | None:
    return step.completion if saga.status == "completing" else step.compensation
