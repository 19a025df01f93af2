import asyncio
import signal
import sqlite3
import sys
from pathlib import Path
from typing import Any

import click

from cameleer_llm.batch.results import Results
from cameleer_llm.batch.runner import Batch, Tally
from cameleer_llm.batch.targets import opened
from cameleer_llm.cli.batch_progress import Display
from cameleer_llm.cli.options import PATH, route_paths, runtime_options, store_option
from cameleer_llm.cli.output import fail
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.runtime import Runtime
from cameleer_llm.store import StoreError

SOME_LINES_NOT_OK, CANNOT_RUN, STOPPED_EARLY, BY_SIGNAL = 1, 2, 3, 128


@click.command()
@click.argument("model", help="A name in cameleer.toml, provider/model, a URI, or a route: direct:NAME.")
@click.argument(
    "file",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="JSON Lines; - is stdin.",
)
@click.option("--output", "-o", type=PATH, help="By default NAME.results.jsonl, beside the input.")
@click.option(
    "--concurrency",
    "-c",
    type=click.IntRange(1, 1000),
    default=8,
    metavar="N",
    help="Lines in flight (default: 8).",
)
@click.option("--system", "-s", help="For lines with no system prompt.")
@click.option(
    "--max-cost", type=click.FloatRange(0), metavar="USD", help="Start no line once this run has cost this."
)
@click.option("--allow-mixed", is_flag=True, help="Keep results that came from another model or route.")
@click.option("--retry-unknown", is_flag=True, help="Send again the unfinished lines that began an effect.")
@click.option("--routes", multiple=True, type=PATH, callback=route_paths, help="By default ./routes.")
@store_option
@runtime_options
def batch(
    model: str,
    file: Path,
    output: Path | None,
    concurrency: int,
    system: str | None,
    max_cost: float | None,
    allow_mixed: bool,
    retry_unknown: bool,
    routes: list[Path],
    **settings: Any,
) -> None:
    """Send each line of a file through a model or a route. Run it again to carry on."""
    results, tally, signals = Results(_output_for(file, output)), Tally(), []
    display = Display(tally)

    def on_signal(number: int, _frame: object) -> None:
        for each in signal.SIGINT, signal.SIGTERM:
            signal.signal(each, signal.SIG_DFL)  # A second one ends the process at once.
        signals.append(number)
        tally.stopped_by = "It was interrupted."
        waiting = "Finishing the lines in flight. Another Ctrl-C gives them up."
        asyncio.get_running_loop().call_soon_threadsafe(display.say, waiting, "yellow")

    async def send() -> None:
        runtime = Runtime(*routes, **settings)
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
            with click.open_file(file, "rb") as source, job.ready(source):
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
        fail(f"{error.filename or results.path}: {error.strerror}.", CANNOT_RUN)
    except sqlite3.Error as error:
        fail(f"The batch's scratch file, in the temporary folder, cannot be used: {error}.", CANNOT_RUN)
    display.summarise(results)
    if tally.statuses["ok"] < tally.lines:
        code = STOPPED_EARLY if tally.stopped_by else SOME_LINES_NOT_OK
        sys.exit(BY_SIGNAL + signals[0] if signals else code)


def _output_for(file: Path, given: Path | None) -> Path:
    is_piped = str(file) == "-"
    if given is None and (is_piped or not file.is_file()):
        fail("Name a file for the results with --output.", CANNOT_RUN)
    output = given or file.with_name(f"{file.stem}.results.jsonl")
    if str(output) == "-" or (not is_piped and output.exists() and output.samefile(file)):
        fail("The output must be a file of its own, since a rerun reads it.", CANNOT_RUN)
    # The file is replaced at the end, which must not replace a link to it.
    return output.resolve() if output.is_symlink() else output
