from typing import Annotated

import msgspec
import typer

from cameleer_llm.cli.common import AsJson, ConfigFile, StoreUrl, fail
from cameleer_llm.cli.output import print_json, print_table
from cameleer_llm.cli.storage import rows, transact
from cameleer_llm.core.messages import Json
from cameleer_llm.store import Transaction, sagas

app = typer.Typer(
    help="See the sagas that are not over, and retry one whose compensation keeps failing.",
    no_args_is_help=True,
)


def _state(saga: sagas.Saga, now: float) -> str:
    if saga.due_at is None:
        return "stuck"
    return "overdue" if saga.due_at < now else "held" if saga.owner else "retrying"


def _reports(tx: Transaction) -> list[Json]:
    return [msgspec.to_builtins(saga) | {"state": _state(saga, tx.now)} for saga in sagas.unfinished(tx)]


@app.command("list")
def list_sagas(store: StoreUrl = None, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List them. One that is stuck waits for `retry`; one that is overdue, for a server with its routes."""
    found = rows(store, config, _reports)
    if as_json:
        print_json(found)
    else:
        print_table(found, "id", "route", "status", "state", "error", if_empty="No saga is unfinished.")


@app.command()
def retry(
    saga_id: Annotated[str, typer.Argument(metavar="SAGA")],
    without_key: Annotated[
        bool, typer.Option("--without-key", help="Outside its caller's budget and limits.")
    ] = False,
    store: StoreUrl = None,
    config: ConfigFile = None,
) -> None:
    """Have a running server try a saga's remaining actions again."""
    if not transact(store, config, lambda tx: sagas.retry(tx, saga_id, without_key=without_key)):
        fail(f"No saga '{saga_id}' is waiting. See `cameleer sagas list`.")
    typer.echo("A running server will try it again within a few seconds.")
