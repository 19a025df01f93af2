"""Runs a job in a process of its own, in ours or a peer's environment, one sample at a time.

A job is an async generator that sets a subject up, and then yields figures for as long as it is asked.
"""

import importlib
import itertools
import json
import os
import select
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial

import uvloop

from benchmarks.processes import PEERS, Process, scratch
from benchmarks.rows import Figures

SAMPLE_SECONDS = 120
_numbers = itertools.count()


class Worker:
    def __init__(self, stack: ExitStack, peers: str = "", variables: dict | None = None) -> None:
        python = PEERS / peers / "bin/python" if peers else sys.executable
        self.folder = scratch(stack)
        self.process = Process(stack, [python, "-m", __name__], self.folder, piped=True, variables=variables)

    def sample(self, job: Callable, *arguments: object) -> Figures:
        """The job starts when it is first asked for with these arguments."""
        child = self.process.child
        os.write(
            child.stdin.fileno(), json.dumps([job.__module__, job.__name__, *arguments]).encode() + b"\n"
        )
        is_ready = select.select([child.stdout], [], [], SAMPLE_SECONDS)[0]
        if not (is_ready and (line := child.stdout.readline())):
            child.kill()
            raise self.process.failure(
                "The worker ended." if is_ready else f"No figure in {SAMPLE_SECONDS} s."
            )
        if isinstance(figures := json.loads(line), str):
            raise RuntimeError(figures)
        return figures


def in_worker(stack: ExitStack, job: Callable, *arguments: object, peers: str = "") -> Callable[[], Figures]:
    return partial(Worker(stack, peers).sample, job, *arguments)


def afresh(job: Callable, *arguments: object, peers: str = "") -> Callable[[], Figures]:
    """A new process for each sample, for what is timed from cold."""

    def sample() -> Figures:
        with ExitStack() as stack:
            return in_worker(stack, job, *arguments, peers=peers)()

    return sample


async def microseconds(
    call: Callable[..., Awaitable],
    make: Callable[[int], object] = int,
    seconds: float = 0.3,
    clock: Callable[[], float] = time.process_time,
) -> float:
    """The mean time of `call(make(n))`, one at a time, each with a new n. Making the input is not timed."""
    spent, calls, deadline = 0.0, 0, time.monotonic() + seconds
    while not calls or time.monotonic() < deadline:
        made = make(next(_numbers))
        began = clock()
        await call(made)
        spent += clock() - began
        calls += 1
    return spent / calls * 1e6


async def serve() -> None:
    jobs = {}
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # What a library prints goes to the log.
        while line := sys.stdin.readline():
            module, name, *arguments = json.loads(line)
            try:
                if line not in jobs:
                    jobs[line] = getattr(importlib.import_module(module), name)(*arguments)
                reply = await anext(jobs[line])
            except Exception:
                reply = traceback.format_exc()[-1500:]
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    uvloop.run(serve())
