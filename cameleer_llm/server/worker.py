"""One of a server's several workers: what it does for its supervisor, besides serving."""

import asyncio
import math
import signal
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import MainSettings
from cameleer_llm.server.channel import Assignment, Channel, Note
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.metrics import Figures, Metrics


def seconds_to_stop(engine: Engine) -> int:
    """Requests drain first, and then the rest. A worker that takes longer than both may is stuck."""
    return 2 * math.ceil(engine.properties.settings(MainSettings).shutdown_timeout) + 5


@asynccontextmanager
async def supervised(engine: Engine, assignment: Assignment) -> AsyncIterator[Callable[[], None]]:
    """The engine finishes when the supervisor hangs up, so one that is killed leaves no worker behind.

    Gives the function to call once the engine has started.
    """
    end = socket.socket(fileno=assignment.channel)
    end.set_inheritable(False)
    channel, metrics = await Channel.over(end), engine.shared(Metrics)
    scrapes: deque[asyncio.Future[Figures | None]] = deque()
    has_started = asyncio.Event()

    async def listen() -> None:
        async for note in channel.notes():
            if note.kind == "report":
                channel.send(Note("figures", metrics.own_figures()))
            else:
                scrapes.popleft().set_result(note.figures)
        while scrapes:
            scrapes.popleft().set_result(None)
        signal.alarm(seconds_to_stop(engine))  # There may be no one left to kill it.
        await has_started.wait()
        engine.finished.set()

    async def ask_for_sum() -> Figures:
        if not listener.done():
            scrapes.append(asyncio.get_running_loop().create_future())
            channel.send(Note("scrape"))
            if (figures := await asyncio.shield(scrapes[-1])) is not None:
                return figures
        raise Refusal(503, "The server is stopping.")

    def say_ready() -> None:
        has_started.set()
        channel.send(Note("ready"))

    listener = asyncio.create_task(listen())
    metrics.ask_for_sum = ask_for_sum
    engine.report_message = lambda: channel.send(Note("delivered"))
    try:
        yield say_ready
    finally:
        listener.cancel()
        channel.send(Note("figures", metrics.own_figures()))
        await channel.close()
