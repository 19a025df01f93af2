"""The `cameleer` command. Each subcommand has a module, and imports what is heavy only when it runs."""

from typing import Annotated

import typer

from cameleer_llm.agent.run import RunError
from cameleer_llm.cli import (
    ask,
    audit,
    batch,
    calls,
    check,
    init,
    keys,
    providers,
    run,
    runs,
    sagas,
    schema,
    usage,
)
from cameleer_llm.cli.common import fail
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store import StoreError
from cameleer_llm.store.calls import CallError

app = typer.Typer(
    help="An LLM gateway and agent-step runtime with Camel-compatible routes.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,  # Its tracebacks can show local variables, and so keys.
)
app.command()(init.init)
app.command()(providers.providers)
app.command()(ask.ask)
app.command()(run.run)
app.command()(batch.batch)
app.command()(check.check)
app.command()(schema.schema)
app.command()(audit.audit)
app.command()(usage.usage)
app.add_typer(keys.app, name="keys")
app.add_typer(calls.app, name="calls")
app.add_typer(runs.app, name="runs")
app.add_typer(sagas.app, name="sagas")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("cameleer-llm"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (CallError, ConfigError, RunError, StoreError) as error:
        fail(str(error))
    except UnicodeEncodeError as error:
        fail(f"An argument or the output is not valid text: {error}.")
