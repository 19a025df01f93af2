"""The `cameleer` command. Each subcommand has a module, and imports what is heavy only when it runs."""

import typer

from cameleer_llm.cli import ask, check, run, sagas
from cameleer_llm.cli.common import fail
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store import StoreError

app = typer.Typer(
    help="An LLM gateway and agent-step runtime with Camel-compatible routes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Its tracebacks can show local variables, and so keys.
)
app.command()(ask.ask)
app.command()(run.run)
app.command()(check.check)
app.add_typer(sagas.app, name="sagas")


def main() -> None:
    try:
        app()
    except (ConfigError, StoreError) as error:
        fail(str(error))
