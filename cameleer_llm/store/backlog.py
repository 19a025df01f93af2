"""The queries that wait for a store's one connection. Those that wait together are committed together."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby
from queue import SimpleQueue
from time import monotonic
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakSet

from cameleer_llm.store.transaction import WAIT_SECONDS, Database, Mode, StoreError, Transaction

T = TypeVar("T")

MAX_QUERIES_IN_A_COMMIT = 32


class _Job(NamedTuple):
    query: Callable[[Transaction], Any]
    mode: Mode | Literal["close"]
    asked_at: float
    answer: asyncio.Future[Any]

    def reply(self, result: Any = None, error: BaseException | None = None) -> None:
        with suppress(RuntimeError):  # Its loop has closed.
            self.answer.get_loop().call_soon_threadsafe(self._settle, result, error)

    def _settle(self, result: Any, error: BaseException | None) -> None:
        if self.answer.done():
            return
        if error:
            self.answer.set_exception(error)
        else:
            self.answer.set_result(result)


class Backlog:
    """Any event loop may add to it, and one thread works through it in order. An executor costs thrice as much."""

    def __init__(self, database: Database, *, never_waits: bool) -> None:
        self._database, self._never_waits = database, never_waits
        self._reset()
        with _forking:
            _backlogs.add(self)

    def _reset(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._has_thread = threading.Lock()
        """Taken by the first job, for good."""
        self._connection_in_use = threading.Lock()
        self._busy_since: float | None = None

    async def run(self, query: Callable[[Transaction], T], mode: Mode | Literal["close"]) -> T:
        if self._never_waits and mode != "close":  # The way to the thread and back costs more than a query.
            await asyncio.sleep(0)
            with self._connection_in_use:
                return self._database.transact(query, mode)
        loop, asked_at = asyncio.get_running_loop(), monotonic()
        answer: asyncio.Future[T] = loop.create_future()
        if mode != "close" and asked_at - (self._busy_since or asked_at) >= 2 * WAIT_SECONDS:
            self._give_up(answer)
            if answer.done():
                return answer.result()
        if self._has_thread.acquire(blocking=False):
            threading.Thread(target=self._work, name="cameleer-store", daemon=True).start()
        timer = loop.call_later(2 * WAIT_SECONDS, self._give_up, answer)
        try:
            self._jobs.put(_Job(query, mode, asked_at, answer))
            return await answer
        finally:
            timer.cancel()

    async def close(self) -> None:
        if self._has_thread.locked():
            with suppress(StoreError):
                await self.run(lambda _: None, "close")

    def abandon(self) -> None:
        """Ends the thread, once no one can ask or wait any more."""
        self._jobs.put(None)

    def _give_up(self, answer: asyncio.Future[Any]) -> None:
        if not answer.done() and not self._database.is_migrating:
            self._database.interrupt()
            answer.set_exception(self._too_slow())

    def _too_slow(self) -> StoreError:
        return StoreError(f"The store {self._database.name} did not answer within {WAIT_SECONDS:g} s.")

    def _work(self) -> None:
        while self._work_on_next():  # A call of its own, so that an idle thread keeps no job alive.
            pass

    def _work_on_next(self) -> bool:
        jobs = [self._jobs.get()]
        while len(jobs) < MAX_QUERIES_IN_A_COMMIT and not self._jobs.empty():
            jobs.append(self._jobs.get())
        # Reads are kept apart, since they must not wait for the writers' lock.
        for kind, group in groupby(
            filter(None, jobs), lambda job: "synced" if job.mode == "unsynced" else job.mode
        ):
            with self._connection_in_use:
                if kind == "close":
                    self._disconnect()
                    for job in group:
                        job.reply()
                else:
                    self._commit(group)
        return None not in jobs

    def _disconnect(self) -> None:
        with suppress(Exception):  # All that it wrote has been committed, and the thread must go on.
            self._database.close()

    def _commit(self, queued: Iterable[_Job]) -> None:
        now, jobs = monotonic(), []
        for job in queued:
            if now - job.asked_at > WAIT_SECONDS:
                job.reply(error=self._too_slow())
            elif not job.answer.done():
                jobs.append(job)
        if not jobs:
            return
        results: list[Any] = []

        def in_turn(tx: Transaction) -> None:
            results.clear()
            for job in jobs:
                result = job.query(tx)
                if len(jobs) > 1:
                    tx.end_query()
                results.append(result)

        modes = {job.mode for job in jobs}
        mode: Mode = "synced" if "synced" in modes else "read" if "read" in modes else "unsynced"
        self._busy_since = now
        try:
            self._database.transact(in_turn, mode)
        except BaseException as error:
            # A commit that failed may yet have been made. Short of that, all was rolled back.
            if len(jobs) == 1 or (at := len(results)) == len(jobs):
                for job in jobs:
                    job.reply(error=error)
            else:
                for part in (jobs[:at], [jobs[at]], jobs[at + 1 :]):
                    self._commit(part)
        else:
            for job, result in zip(jobs, results, strict=True):
                job.reply(result)
        finally:
            self._busy_since = None

    def _pause(self) -> None:
        while not self._connection_in_use.acquire(timeout=2 * WAIT_SECONDS):
            self._database.interrupt()
        self._disconnect()


# No connection may be open across a fork. SQLite's locks stay with the parent while the child believes that it holds
# them, even through a new connection, so the parent could delete the log that the child's commits are in.

_backlogs: WeakSet[Backlog] = WeakSet()
_paused: list[Backlog] = []
_forking = threading.Lock()


def _before_fork() -> None:
    _forking.acquire()
    for backlog in _backlogs:
        backlog._pause()
        _paused.append(backlog)


def _after_fork(*, in_child: bool) -> None:
    while _paused:
        backlog = _paused.pop()
        backlog._connection_in_use.release()
        if in_child:  # It has no thread, and the jobs are the parent's.
            backlog._reset()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
