import getpass
from collections.abc import Callable

import click

from cameleer_llm.agent.operating import call_report
from cameleer_llm.agent.outcomes import ToolOutput
from cameleer_llm.cli.options import json_option, limit_option
from cameleer_llm.cli.output import as_text, fail, print_entry, print_json
from cameleer_llm.cli.storage import rows, transact, with_store
from cameleer_llm.store import Store, Transaction, runs
from cameleer_llm.store import calls as ledger

calls = click.Group(help="See the tool calls that wait for a person, and decide them.")


def _decider(_context: click.Context, _parameter: click.Parameter, given: str | None) -> str:
    try:
        return given or getpass.getuser()
    except (KeyError, OSError):  # A container's user often has none.
        fail("This user has no login name. Say who decides with --by NAME.")


call_argument = click.argument("call_id", metavar="CALL")
by_option = click.option(
    "--by", callback=_decider, metavar="NAME", help="Who decides, for the audit; by default your login name."
)


@calls.command("list")
@click.option("--all", "everything", is_flag=True, help="The latest calls, waiting or not.")
@limit_option
@json_option
@with_store
def list_calls(everything: bool, limit: int, as_json: bool, store: Store) -> None:
    """List every call that waits, oldest first."""
    found = rows(store, lambda tx: ledger.recent(tx, limit) if everything else ledger.pending(tx))
    reports = [call_report(call) for call in found]
    if as_json:
        print_json(reports)
        return
    # Not a table: whoever approves a call has to see all of its arguments.
    for report in reports:
        click.secho(report["id"], bold=True)
        for name in ("tool", "arguments", "status", "caller", "run_id", "asked_at", "detail"):
            print_entry(f"  {name.partition('_')[0]}", report[name])
    if not reports:
        click.echo("There are no calls." if everything else "No call is waiting.")


@calls.command()
@call_argument
@by_option
@with_store
def approve(call_id: str, by: str, store: Store) -> None:
    """Let a call run, with the arguments that it has."""
    _decide("Approved", store, lambda tx: ledger.approve(tx, call_id, by))


@calls.command()
@call_argument
@click.option("--reason", default="", help="The model is told.")
@by_option
@with_store
def deny(call_id: str, reason: str, by: str, store: Store) -> None:
    """Refuse a call."""
    _decide("Denied", store, lambda tx: ledger.deny(tx, call_id, by, reason))


@calls.command()
@call_argument
@click.option("--result", help="It happened, and this is its result.")
@click.option("--retry", is_flag=True, help="It did not happen, so run it.")
@by_option
@with_store
def resolve(call_id: str, result: str | None, retry: bool, by: str, store: Store) -> None:
    """Say what became of a call whose outcome is unknown."""
    if retry == (result is not None):
        fail("Give --result TEXT if the call happened, or --retry if it did not.")
    output = None if retry else ToolOutput.of(result).dump()
    _decide("Resolved", store, lambda tx: ledger.resolve(tx, call_id, by, output))


def _decide(verb: str, store: Store, decision: Callable[[Transaction], ledger.CallRow]) -> None:
    def decide(tx: Transaction) -> str:
        call = decision(tx)
        run = runs.find(tx, call.run_id) if call.run_id else None
        if run is None:
            return "Its caller can now repeat the request."
        if run.step is None:
            return f"The run '{run.id}' goes on when its agent resumes it: see cameleer runs resume --help."
        return f"A running server goes on with the run '{run.id}'."

    click.echo(as_text(f"{verb}. {transact(store, decide)}"))
