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
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

import uvloop

from benchmarks.processes import PEERS, Process, scratch
from benchmarks.rows import Figures

SAMPLE_SECONDS = 120
_numbers = itertools.count()


def in_worker(stack: ExitStack, job: Callable, *arguments: object, peers: str = "") -> Callable[[], Figures]:
    python = PEERS / peers / "bin/python" if peers else sys.executable
    command = [python, "-m", __name__, job.__module__, job.__name__, json.dumps(arguments)]
    worker = Process(stack, command, scratch(stack), piped=True)

    def sample() -> Figures:
        os.write(worker.child.stdin.fileno(), b"\n")
        is_ready = select.select([worker.child.stdout], [], [], SAMPLE_SECONDS)[0]
        if is_ready and (line := worker.child.stdout.readline()):
            return json.loads(line)
        worker.child.kill()
        raise worker.failure("The worker ended." if is_ready else f"No figure after {SAMPLE_SECONDS} s.")

    return sample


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


async def serve(module: str, name: str, arguments: str) -> None:
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # What a library prints goes to the log.
        job = getattr(importlib.import_module(module), name)(*json.loads(arguments))
        while sys.stdin.readline():
            print(json.dumps(await anext(job)), file=replies, flush=True)


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
