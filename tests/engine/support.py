"""A scripted back end, a `cameleer run` process, and a clock that does not wait."""

import asyncio
import functools
import inspect
import json
import re
import selectors
import sys
from collections import namedtuple
from contextlib import asynccontextmanager
from unittest.mock import patch

import aiohttp
from aiohttp import web

from cameleer_llm.server import listening
from cameleer_llm.store.backlog import Backlog

Call = namedtuple("Call", "method path query headers body")
CAMELEER = [sys.executable, "-c", "from cameleer_llm.cli import main; main()"]


class Backend:
    """A real HTTP server that records its calls. `answer(call)` gives a dict, a status or a response."""

    def __init__(self):
        self.calls = []
        self.answer = lambda call: {"ok": True}

    async def handle(self, request):
        path, _, query = request.raw_path.partition("?")
        call = Call(request.method, path, query, request.headers, await request.text())
        self.calls.append(call)
        answer = self.answer(call)
        if asyncio.iscoroutine(answer):
            answer = await answer
        if isinstance(answer, dict):
            return web.json_response(answer)
        return web.Response(status=answer) if isinstance(answer, int) else answer

    def to(self, path):
        return [call for call in self.calls if call.path == path]

    def json_to(self, path):
        return [json.loads(call.body) for call in self.to(path)]


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def server_process(*arguments, **settings):
    """`cameleer run` on a free port. The process has a `url`."""
    process = await asyncio.create_subprocess_exec(
        *CAMELEER, "run", "--port", "0", *arguments, stderr=asyncio.subprocess.PIPE, **settings
    )
    try:
        log = await asyncio.wait_for(process.stderr.readuntil(b"route(s)"), 30)
        await process.stderr.readline()
        process.url = re.search(r"Listening on ([^\s\"]+)", log.decode())[1]
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@asynccontextmanager
async def serve(runtime):
    """Serves a Runtime in this process, and gives a client for it."""
    async with listening(runtime) as url, aiohttp.ClientSession(url) as client:
        yield client


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer whenever nothing else is going on, so that minutes of waiting take no time."""

    def __init__(self):
        self.now, self.threads = 0.0, set()
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                if loop.threads or timeout is None:
                    return super().select(0 if timeout == 0 else 0.05)
                loop.now += timeout
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now

    def run_in_executor(self, *arguments):
        future = super().run_in_executor(*arguments)
        self.threads.add(future)
        future.add_done_callback(self.threads.discard)
        return future

    async def shutdown_default_executor(self, timeout=None):
        await super().shutdown_default_executor()  # In virtual time, a timeout would pass at once.


async def _waiting_in_real_time(backlog, query, mode, run=Backlog.run):
    threads, work = asyncio.get_running_loop().threads, object()
    threads.add(work)
    try:
        return await run(backlog, query, mode)
    finally:
        threads.remove(work)


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        with (
            patch.object(Backlog, "run", _waiting_in_real_time),
            asyncio.Runner(loop_factory=VirtualTimeLoop) as runner,
        ):
            runner.run(test(*arguments, **fixtures))

    del run.__wrapped__
    run.__signature__ = inspect.signature(test)
    return run


def now():
    return round(asyncio.get_running_loop().time(), 2)
