import asyncio
import logging
import signal
import sys
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cameleer_llm.cli.common import (
    ConfigFile,
    Paths,
    Profile,
    PropertyList,
    StoreUrl,
    parse_properties,
    route_paths,
)
from cameleer_llm.cli.logs import AccessLog, LogFormat, logging_to_stderr
from cameleer_llm.cli.traces import exporting_traces

if TYPE_CHECKING:
    from cameleer_llm.runtime import Runtime

log = logging.getLogger("cameleer")


def run(
    paths: Paths = None,
    config: ConfigFile = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on (default: 127.0.0.1).")] = None,
    port: Annotated[int | None, typer.Option(help="The port (default: 8080); 0 picks a free one.")] = None,
    store: StoreUrl = None,
    profile: Profile = None,
    properties: PropertyList = None,
    log_level: Annotated[Literal["debug", "info", "warning", "error"], typer.Option()] = "info",
    log_format: LogFormat = "text",
    access_log: AccessLog = False,
) -> None:
    """Run route files, and serve those that start from HTTP."""
    from cameleer_llm.runtime import Runtime

    given = parse_properties(properties)
    given |= {
        f"camel.server.{name}": value for name, value in (("host", host), ("port", port)) if value is not None
    }
    runtime = Runtime(*route_paths(paths), config=config, store=store, profile=profile, properties=given)
    if sys.platform == "win32":
        from asyncio import new_event_loop
    else:
        from uvloop import new_event_loop
    with (
        logging_to_stderr(log_level, log_format, access_log),
        exporting_traces(),
        asyncio.Runner(loop_factory=new_event_loop) as runner,
    ):
        runner.run(serve(runtime))


async def serve(runtime: "Runtime") -> None:
    """Runs until a signal, or until a limit in camel.main.* is reached, and then drains."""
    from cameleer_llm.engine.settings import ServerSettings
    from cameleer_llm.server import listening

    loop, engine = asyncio.get_running_loop(), runtime.engine

    def on_signal(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
        loop.call_soon_threadsafe(engine.finished.set)

    runtime.load()
    async with AsyncExitStack() as stack:
        if engine.properties.settings(ServerSettings).enabled:
            log.info("Listening on %s", await stack.enter_async_context(listening(runtime)))
        else:
            await stack.enter_async_context(runtime)
        signal.signal(signal.SIGINT, on_signal)
        signal.signal(signal.SIGTERM, on_signal)
        log.info("Started %d route(s)", len(engine.routes))
        await engine.finished.wait()
        log.info("Finishing the work in progress")
