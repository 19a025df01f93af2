import getpass
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from cameleer_llm.agent.operating import call_report
from cameleer_llm.agent.outcomes import ToolOutput
from cameleer_llm.cli.common import AsJson, ConfigFile, Limit, StoreUrl, fail
from cameleer_llm.cli.output import as_text, print_entry, print_json
from cameleer_llm.cli.storage import rows, transact
from cameleer_llm.store import Transaction, calls, runs

app = typer.Typer(help="See the tool calls that wait for a person, and decide them.", no_args_is_help=True)

CallId = Annotated[str, typer.Argument(metavar="CALL")]
Decider = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who decides, for the audit; by default your login name.")
]


@app.command("list")
def list_calls(
    everything: Annotated[bool, typer.Option("--all", help="The latest calls, waiting or not.")] = False,
    limit: Limit = 50,
    store: StoreUrl = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """List every call that waits, oldest first."""
    found = rows(store, config, lambda tx: calls.recent(tx, limit) if everything else calls.pending(tx))
    reports = [call_report(call) for call in found]
    if as_json:
        print_json(reports)
        return
    # Not a table: whoever approves a call has to see all of its arguments.
    for report in reports:
        typer.secho(report["id"], bold=True)
        for name in ("tool", "arguments", "status", "caller", "run_id", "asked_at", "detail"):
            print_entry(f"  {name.partition('_')[0]}", report[name])
    if not reports:
        typer.echo("There are no calls." if everything else "No call is waiting.")


@app.command()
def approve(call_id: CallId, by: Decider = None, store: StoreUrl = None, config: ConfigFile = None) -> None:
    """Let a call run, with the arguments that it has."""
    _decide("Approved", store, config, lambda tx: calls.approve(tx, call_id, by or getpass.getuser()))


@app.command()
def deny(
    call_id: CallId,
    reason: Annotated[str, typer.Option(help="The model is told.")] = "",
    by: Decider = None,
    store: StoreUrl = None,
    config: ConfigFile = None,
) -> None:
    """Refuse a call."""
    _decide("Denied", store, config, lambda tx: calls.deny(tx, call_id, by or getpass.getuser(), reason))


@app.command()
def resolve(
    call_id: CallId,
    result: Annotated[str | None, typer.Option(help="It happened, and this is its result.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="It did not happen, so run it.")] = False,
    by: Decider = None,
    store: StoreUrl = None,
    config: ConfigFile = None,
) -> None:
    """Say what became of a call whose outcome is unknown."""
    if retry == (result is not None):
        fail("Give --result TEXT if the call happened, or --retry if it did not.")
    output = None if retry else ToolOutput.of(result).dump()
    _decide("Resolved", store, config, lambda tx: calls.resolve(tx, call_id, by or getpass.getuser(), output))


def _decide(
    verb: str, store: str | None, config: Path | None, decision: Callable[[Transaction], calls.CallRow]
) -> None:
    def decide(tx: Transaction) -> str:
        call = decision(tx)
        run = runs.find(tx, call.run_id) if call.run_id else None
        if run is None:
            return "Its caller can now repeat the request."
        if run.step is None:
            return f"The run '{run.id}' goes on when its agent resumes it: see cameleer runs resume --help."
        return f"A running server goes on with the run '{run.id}'."

    typer.echo(as_text(f"{verb}. {transact(store, config, decide)}"))
