"""The queries that wait for a store's one connection. Those that wait together are committed together."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from queue import SimpleQueue
from time import monotonic
from typing import Any, Literal, NamedTuple, TypeVar

from cameleer_llm.store.transaction import WAIT_SECONDS, Database, Mode, StoreError, Transaction

T = TypeVar("T")

MAX_QUERIES_IN_A_COMMIT = 32


class _Job(NamedTuple):
    query: Callable[[Transaction], Any]
    mode: Mode | Literal["close"]
    asked_at: float
    answer: asyncio.Future[Any]


class Backlog:
    """Any event loop may add to it, and one thread works through it in order. An executor costs thrice as much."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._has_thread = threading.Lock()
        """Taken by the first job, for good."""
        self._busy_since: float | None = None

    async def run(self, query: Callable[[Transaction], T], mode: Mode | Literal["close"]) -> T:
        loop, asked_at = asyncio.get_running_loop(), monotonic()
        answer: asyncio.Future[T] = loop.create_future()
        if mode != "close" and asked_at - (self._busy_since or asked_at) >= 2 * WAIT_SECONDS:
            self._give_up(answer)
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
        if not answer.done():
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
            if kind == "close":
                self._close(list(group))
            else:
                self._commit(list(group))
        return None not in jobs

    def _close(self, jobs: list[_Job]) -> None:
        with suppress(Exception):  # All that it wrote has been committed, and the thread must go on.
            self._database.close()
        for job in jobs:
            _reply(job)

    def _commit(self, jobs: list[_Job]) -> None:
        now = monotonic()
        for job in jobs:
            if now - job.asked_at > WAIT_SECONDS:
                _reply(job, error=self._too_slow())
        if not (
            jobs := [job for job in jobs if now - job.asked_at <= WAIT_SECONDS and not job.answer.done()]
        ):
            return
        results: list[Any] = []

        def in_turn(tx: Transaction) -> None:
            results.clear()
            for job in jobs:
                result = job.query(tx)
                if len(jobs) > 1:
                    tx.end_query()
                results.append(result)

        self._busy_since = now
        try:
            modes = {job.mode for job in jobs}
            self._database.transact(
                in_turn, "synced" if "synced" in modes else "read" if "read" in modes else "unsynced"
            )
        except BaseException as error:
            # A commit that failed may yet have been made. Short of that, all was rolled back.
            if len(jobs) == 1 or (at := len(results)) == len(jobs):
                for job in jobs:
                    _reply(job, error=error)
            else:
                for part in (jobs[:at], [jobs[at]], jobs[at + 1 :]):
                    self._commit(part)
        else:
            for job, result in zip(jobs, results, strict=True):
                _reply(job, result)
        finally:
            self._busy_since = None


def _reply(job: _Job, result: Any = None, error: BaseException | None = None) -> None:
    def settle() -> None:
        if job.answer.done():
            return
        if error:
            job.answer.set_exception(error)
        else:
            job.answer.set_result(result)

    with suppress(RuntimeError):  # Its loop has closed.
        job.answer.get_loop().call_soon_threadsafe(settle)
