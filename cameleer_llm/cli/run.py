import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import click
import msgspec

from cameleer_llm.cli.logs import logging_to_stderr
from cameleer_llm.cli.options import paths_argument, runtime_options, store_option
from cameleer_llm.cli.traces import exporting_traces
from cameleer_llm.engine.lifecycle import Workers
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.runtime import Runtime
from cameleer_llm.server.channel import ASSIGNMENT_VARIABLE, Assignment
from cameleer_llm.server.console.sign_in import SignIn
from cameleer_llm.server.listener import base_url, listening, reserve_port
from cameleer_llm.server.supervisor import FailedToStart, Supervisor
from cameleer_llm.server.worker import supervised

log = logging.getLogger("cameleer")

MAX_WORKERS = 256

COLLECTOR_THRESHOLDS = 10_000, 2, 2
"""Young objects are collected seldom, so old ones must be after fewer such rounds, or their garbage piles up."""


@click.command()
@paths_argument
@click.option("--host", help="The address to listen on (default: 127.0.0.1).")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="The port (default: 8080); 0 picks a free one."
)
@click.option(
    "--workers",
    type=click.IntRange(1, MAX_WORKERS),
    default=1,
    metavar="N",
    help="Processes that share the port.",
)
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar="CAMELEER_LOG_FORMAT",
    show_envvar=True,
    help="json is an object on each line.",
)
@click.option(
    "--access-log",
    is_flag=True,
    envvar="CAMELEER_ACCESS_LOG",
    show_envvar=True,
    help="Log every request, not only failed ones.",
)
@store_option
@runtime_options
def run(
    paths: list[Path],
    host: str | None,
    port: int | None,
    workers: int,
    log_level: str,
    log_format: str,
    access_log: bool,
    **settings: Any,
) -> None:
    """Serve the gateway, the console and route files, on one port."""
    address = {"camel.server.host": host, "camel.server.port": port}
    settings["properties"] |= {name: value for name, value in address.items() if value is not None}
    runtime = Runtime(*paths, **settings)
    if sys.platform == "win32":
        from asyncio import new_event_loop
    else:
        from uvloop import new_event_loop
    with (
        logging_to_stderr(log_level, log_format, access_log),
        exporting_traces(),
        asyncio.Runner(loop_factory=new_event_loop) as runner,
    ):
        runner.run(serve(runtime, workers))


async def serve(runtime: Runtime, workers: int) -> None:
    """Runs until a signal, or until a limit in camel.main.* is reached, and then drains."""
    if written := os.environ.pop(ASSIGNMENT_VARIABLE, None):
        assignment = msgspec.json.decode(written, type=Assignment)
        runtime.engine.workers = Workers(workers, assignment.number, assignment.secret)
        runtime.load()
        await _work(runtime, assignment)
        return
    runtime.engine.workers = Workers(workers, number=1 if workers == 1 else 0)
    runtime.load()
    async with AsyncExitStack() as stack:
        url = await (_start if workers == 1 else _start_workers)(runtime, stack)
        if workers == 1 or not runtime.engine.finished.is_set():  # They may have been stopped half way.
            await _announce(runtime, url)
        await runtime.engine.finished.wait()
        log.info("Finishing the work in progress")


async def _announce(runtime: Runtime, url: str | None) -> None:
    """Once for the whole server."""
    if url:
        log.info("Listening on %s", url)
        log.info("Console: %s", await SignIn(runtime.engine).address(url, on_a_terminal=sys.stderr.isatty()))
    log.info("Started %d route(s)", len(runtime.engine.routes))


def _serves_http(runtime: Runtime) -> bool:
    return runtime.engine.properties.settings(ServerSettings).enabled


async def _start(runtime: Runtime, stack: AsyncExitStack, reserved_port: int | None = None) -> str | None:
    url = None
    if _serves_http(runtime):
        url = await stack.enter_async_context(listening(runtime, reserved_port))
    else:
        await stack.enter_async_context(runtime)
    _finish_on_signal(runtime)
    # What is here now stays, and the requests in flight are not garbage either, so spare the collector both.
    gc.freeze()
    gc.set_threshold(*COLLECTOR_THRESHOLDS)
    return url


async def _start_workers(runtime: Runtime, stack: AsyncExitStack) -> str | None:
    Supervisor.check(runtime.engine)
    holder = stack.enter_context(await reserve_port(runtime)) if _serves_http(runtime) else None
    supervisor = Supervisor(runtime.engine, holder.getsockname()[1] if holder else 0)
    _finish_on_signal(runtime, before_dying=supervisor.kill)
    try:
        await stack.enter_async_context(supervisor.running())
    except FailedToStart:
        raise click.exceptions.Exit(1) from None
    return base_url(holder) if holder else None


async def _work(runtime: Runtime, assignment: Assignment) -> None:
    async with AsyncExitStack() as stack:
        say_ready = await stack.enter_async_context(supervised(runtime.engine, assignment))
        await _start(runtime, stack, assignment.port)
        say_ready()
        await runtime.engine.finished.wait()


def _finish_on_signal(runtime: Runtime, before_dying: Callable[[], object] | None = None) -> None:
    """A second one ends the process at once."""
    loop = asyncio.get_running_loop()

    def finish(number: int, _frame: object) -> None:
        signal.signal(number, die if before_dying else signal.SIG_DFL)
        loop.call_soon_threadsafe(runtime.engine.finished.set)

    def die(number: int, _frame: object) -> None:
        assert before_dying
        before_dying()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    signal.signal(signal.SIGINT, finish)
    signal.signal(signal.SIGTERM, finish)
