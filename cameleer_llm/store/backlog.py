"""The queries that wait for a store's one connection. Those that wait together are committed together."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cameleer_llm.store.sqlite import Sqlite
from cameleer_llm.store.transaction import WAIT_SECONDS, Mode, StoreError, Transaction

if TYPE_CHECKING:
    from cameleer_llm.store.postgres import Postgres

T = TypeVar("T")

MAX_QUERIES_IN_A_COMMIT = 32


class _Job(NamedTuple):
    query: Callable[[Transaction], Any]
    mode: Mode
    asked_at: float
    answer: asyncio.Future[Any]


class Backlog:
    """Any event loop may add to it, and one thread works through it in order."""

    def __init__(self, database: "Sqlite | Postgres") -> None:
        self._database = database
        self._jobs: deque[_Job] = deque()
        self._thread = ThreadPoolExecutor(1, "cameleer-store")
        self._busy_since: float | None = None
        self._was_used = False

    async def run(self, query: Callable[[Transaction], T], mode: Mode) -> T:
        self._was_used = True
        loop, asked_at = asyncio.get_running_loop(), monotonic()
        answer: asyncio.Future[T] = loop.create_future()
        if asked_at - (self._busy_since or asked_at) >= 2 * WAIT_SECONDS:
            self._give_up(answer)
            return answer.result()
        timer = loop.call_later(2 * WAIT_SECONDS, self._give_up, answer)
        try:
            self._jobs.append(_Job(query, mode, asked_at, answer))
            self._thread.submit(self._work)
            return await answer
        finally:
            timer.cancel()

    async def close(self) -> None:
        if self._was_used:
            closing = asyncio.wrap_future(self._thread.submit(self._database.close))
            if not (await asyncio.wait([closing], timeout=2 * WAIT_SECONDS))[0]:
                self._database.interrupt()

    def _give_up(self, answer: asyncio.Future[Any]) -> None:
        if not answer.done():
            self._database.interrupt()
            answer.set_exception(self._too_slow())

    def _too_slow(self) -> StoreError:
        return StoreError(f"The store {self._database.name} did not answer within {WAIT_SECONDS:g} s.")

    def _work(self) -> None:
        """It is called once for each job, and so finds none if an earlier call took several."""
        group: list[_Job] = []
        while self._jobs and len(group) < MAX_QUERIES_IN_A_COMMIT:
            # A read must not come to wait for the writers' lock.
            if group and (self._jobs[0].mode == "read") != (group[0].mode == "read"):
                break
            group.append(self._jobs.popleft())
        self._commit(group)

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
            self._database.transact(
                in_turn, "synced" if any(j.mode == "synced" for j in jobs) else jobs[0].mode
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
