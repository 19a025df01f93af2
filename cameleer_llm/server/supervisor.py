"""Keeps a server's workers running, and sums their metrics. It serves nothing itself.

A worker is this same command run again, with an assignment in its environment.
"""

import asyncio
import logging
import math
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import MainSettings
from cameleer_llm.server.channel import ASSIGNMENT_VARIABLE, Assignment, Channel, Note
from cameleer_llm.server.gateway.metrics import Figures, Sum
from cameleer_llm.server.worker import seconds_to_stop

log = logging.getLogger("cameleer")

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 30
"""Before a worker is replaced. It doubles for as long as the replacements do not outlive the longest."""
GATHER_EVERY_SECONDS = 5
"""So that a killed worker takes little with it, however rare the scrapes are."""
REPORT_SECONDS = 2


class FailedToStart(Exception):
    """A worker has, and has said why."""


@dataclass(eq=False)
class _Worker:
    process: asyncio.subprocess.Process
    channel: Channel
    has_reported: asyncio.Event = field(default_factory=asyncio.Event)
    """Clear until it is ready, and whenever it owes a report."""
    figures: Figures = field(default_factory=dict)
    silent_for: float | None = None
    """None until it is ready."""

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()


class Supervisor:
    def __init__(self, engine: Engine, port: int) -> None:
        """The engine is loaded and never started. Its `finished` stops the server."""
        self._engine, self._port = engine, port
        self._workers: set[_Worker] = set()
        self._sum, self._gathering = Sum(), asyncio.Lock()
        self._limits, self._delivered = engine.properties.settings(MainSettings), 0
        self._has_failed = False

    @staticmethod
    def check(engine: Engine) -> None:
        if sys.platform == "win32":
            raise ConfigError("Windows cannot share a port between workers. Leave out --workers.")
        if engine.store.is_in_memory:
            raise ConfigError(
                "Workers cannot share the store memory:, so each would have keys, budgets and runs of its own. "
                "Use sqlite:///FILE or postgresql://, or leave out --workers."
            )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters when every worker is ready, and leaves when every one has ended."""
        first, *others = range(1, self._engine.workers.count + 1)
        keepers: list[asyncio.Task[None]] = []
        gatherer = asyncio.create_task(self._keep_gathering())
        try:
            # The first goes alone, so that a mistake that shows only at the start is reported once.
            for numbers in [first], others:
                starts = {number: asyncio.Event() for number in numbers}
                keepers += [asyncio.create_task(self._keep(*each)) for each in starts.items()]
                for has_started in starts.values():
                    await _either(has_started, self._engine.finished)
            if self._has_failed:
                raise FailedToStart
            if seconds := self._limits.duration_max_seconds:
                asyncio.get_running_loop().call_later(seconds, self._engine.finished.set)
            yield
        finally:
            self._engine.finished.set()
            gatherer.cancel()
            for worker in self._workers:
                worker.channel.hang_up()
            await asyncio.wait(keepers, timeout=seconds_to_stop(self._engine))
            self.kill()
            await asyncio.gather(*keepers)

    def kill(self) -> None:
        for worker in self._workers:
            worker.kill()

    async def _keep(self, number: int, has_started: asyncio.Event) -> None:
        finished, pause = self._engine.finished, FIRST_PAUSE_SECONDS
        while not finished.is_set():
            began = time.monotonic()
            try:
                ending = await self._run(number, has_started)
            except OSError as error:
                ending = f"could not be started: {error}"
                log.error("Worker %d %s", number, ending)
            if finished.is_set():
                return
            if not has_started.is_set():
                self._has_failed = True
                finished.set()
                return
            if time.monotonic() - began > LONGEST_PAUSE_SECONDS:
                pause = FIRST_PAUSE_SECONDS
            with suppress(TimeoutError):
                log.warning("Worker %d %s, and is replaced in %g s", number, ending, pause)
                await asyncio.wait_for(finished.wait(), pause)
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)

    async def _run(self, number: int, has_started: asyncio.Event) -> str:
        """One worker's life. Says how it ended."""
        worker = await self._spawn(number)
        self._workers.add(worker)
        if self._engine.finished.is_set():
            worker.channel.hang_up()
        listener = asyncio.create_task(self._listen(worker, number, has_started))
        status = await worker.process.wait()
        await asyncio.wait([listener], timeout=1)  # A process that it forked may hold the channel open.
        listener.cancel()
        self._workers.remove(worker)
        worker.has_reported.set()
        await worker.channel.close()
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with {status}"
        if status < 0 and not (has_started.is_set() or self._engine.finished.is_set()):
            log.error("Worker %d %s while it started", number, ending)
        return f"(pid {worker.process.pid}) {ending}"

    async def _spawn(self, number: int) -> _Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            assignment = Assignment(number, self._port, self._engine.workers.secret, theirs.fileno())
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                *sys.orig_argv[1:],
                stdin=None if number == 1 else subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {ASSIGNMENT_VARIABLE: msgspec.json.encode(assignment).decode()},
            )
        return _Worker(process, await Channel.over(ours))

    async def _listen(self, worker: _Worker, number: int, has_started: asyncio.Event) -> None:
        async def answer_scrape() -> None:
            worker.channel.send(Note("sum", await self._gather()))

        async for note in worker.channel.notes():
            if note.kind == "delivered":
                self._delivered += 1
                if self._delivered == self._limits.duration_max_messages:
                    self._engine.finished.set()
            elif note.kind == "scrape":
                self._engine.spawn(answer_scrape())
            elif note.kind == "figures":
                self._sum.add_growth(worker.figures, note.figures)
                worker.figures, worker.silent_for = note.figures, 0
                worker.has_reported.set()
            else:
                log.info("Worker %d is ready (pid %d)", number, worker.process.pid)
                worker.silent_for = 0
                worker.has_reported.set()
                has_started.set()

    async def _gather(self) -> Figures:
        """A worker that is slow to answer counts as it last did, and is not waited for again until it has."""
        async with self._gathering:
            asked = [worker for worker in self._workers if worker.has_reported.is_set()]
            for worker in asked:
                worker.has_reported.clear()
                worker.channel.send(Note("report"))
            with suppress(TimeoutError):
                async with asyncio.timeout(REPORT_SECONDS):
                    for worker in asked:
                        await worker.has_reported.wait()
            return self._sum.with_gauges_of(worker.figures for worker in self._workers)

    async def _keep_gathering(self) -> None:
        limit = self._limits.worker_timeout or math.inf
        pause = min(GATHER_EVERY_SECONDS, limit / 3)
        while True:
            await asyncio.sleep(pause)
            await self._gather()
            for worker in self._workers:
                if worker.silent_for is None or worker.has_reported.is_set():
                    continue
                # Rounds and not the clock, so that no one is blamed when the whole server was suspended.
                worker.silent_for += pause
                if worker.silent_for > limit:
                    message = "The worker with pid %d has been frozen for %g s (camel.main.workerTimeout)"
                    log.error(message, worker.process.pid, limit)
                    worker.kill()


async def _either(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
