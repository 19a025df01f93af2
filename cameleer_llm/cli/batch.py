import asyncio
import signal
import sqlite3
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from cameleer_llm.cli.common import (
    ConfigFile,
    Profile,
    PropertyList,
    StoreUrl,
    fail,
    parse_properties,
    route_paths,
)
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store import StoreError

SOME_LINES_NOT_OK, CANNOT_RUN, STOPPED_EARLY, BY_SIGNAL = 1, 2, 3, 128


def batch(
    model: Annotated[
        str, typer.Argument(help="A name in cameleer.toml, provider/model, a URI, or a route: direct:NAME.")
    ],
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, allow_dash=True, help="JSON Lines; - is stdin.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default NAME.results.jsonl, beside the input.")
    ] = None,
    concurrency: Annotated[
        int, typer.Option("--concurrency", "-c", min=1, max=1000, metavar="N", help="Lines in flight.")
    ] = 8,
    system: Annotated[
        str | None, typer.Option("--system", "-s", help="For lines with no system prompt.")
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Start no line once this run has cost this.")
    ] = None,
    allow_mixed: Annotated[
        bool, typer.Option("--allow-mixed", help="Keep results that came from another model or route.")
    ] = False,
    retry_unknown: Annotated[
        bool, typer.Option("--retry-unknown", help="Send again the unfinished lines that began an effect.")
    ] = False,
    routes: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Route files or folders; by default ./routes.")
    ] = None,
    config: ConfigFile = None,
    store: StoreUrl = None,
    profile: Profile = None,
    properties: PropertyList = None,
) -> None:
    """Send each line of a file through a model or a route. Run it again to carry on."""
    from cameleer_llm.batch.results import Results
    from cameleer_llm.batch.runner import Batch, Tally
    from cameleer_llm.batch.targets import opened
    from cameleer_llm.cli.batch_progress import Display
    from cameleer_llm.runtime import Runtime

    is_piped = str(file) == "-"
    if output is None and (is_piped or not file.is_file()):
        fail("Name a file for the results with --output.", CANNOT_RUN)
    output = output or file.with_name(f"{file.stem}.results.jsonl")
    if str(output) == "-" or (not is_piped and output.exists() and output.samefile(file)):
        fail("The output must be a file of its own, since a rerun reads it.", CANNOT_RUN)
    # The file is replaced at the end, which must not replace a link to it.
    results, tally, signals = Results(output.resolve() if output.is_symlink() else output), Tally(), []
    display = Display(tally)

    def on_signal(number: int, _frame: object) -> None:
        for each in signal.SIGINT, signal.SIGTERM:
            signal.signal(each, signal.SIG_DFL)  # A second one ends the process at once.
        signals.append(number)
        tally.stopped_by = "It was interrupted."
        waiting = "Finishing the lines in flight. Another Ctrl-C gives them up."
        asyncio.get_running_loop().call_soon_threadsafe(display.say, waiting, "yellow")

    async def send() -> None:
        given = parse_properties(properties)
        runtime = Runtime(*route_paths(routes), config=config, store=store, profile=profile, properties=given)
        async with opened(model, runtime, system, tally.bill, display.warn) as (sender, setup):
            job = Batch(
                sender=sender,
                setup=setup,
                results=results,
                tally=tally,
                report=display.report,
                concurrency=concurrency,
                max_cost=max_cost,
                allows_mixed=allow_mixed,
                retries_unknown=retry_unknown,
            )
            with nullcontext(sys.stdin.buffer) if is_piped else file.open("rb") as source, job.ready(source):
                signal.signal(signal.SIGINT, on_signal)
                signal.signal(signal.SIGTERM, on_signal)
                async with display.following():
                    await job.run()

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until lines are sent, there is nothing to wait for.
    try:
        with display.showing_the_log():
            asyncio.run(send())
    except (ConfigError, StoreError) as error:
        fail(str(error), CANNOT_RUN)
    except OSError as error:
        fail(f"{error.filename or output}: {error.strerror}.", CANNOT_RUN)
    except sqlite3.Error as error:
        fail(f"The batch's scratch file, in the temporary folder, cannot be used: {error}.", CANNOT_RUN)
    display.summarise(results)
    if tally.statuses["ok"] < tally.lines:
        sys.exit(
            BY_SIGNAL + signals[0] if signals else STOPPED_EARLY if tally.stopped_by else SOME_LINES_NOT_OK
        )
