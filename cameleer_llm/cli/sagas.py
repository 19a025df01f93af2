import click
import msgspec

from cameleer_llm.cli.options import json_option
from cameleer_llm.cli.output import fail, print_json, print_table
from cameleer_llm.cli.storage import rows, transact, with_store
from cameleer_llm.core.messages import Json
from cameleer_llm.store import Store, Transaction
from cameleer_llm.store import sagas as stored

sagas = click.Group(help="See the sagas that are not over, and retry one that is stuck.")


def _state(saga: stored.Saga, now: float) -> str:
    if saga.due_at is None:
        return "stuck"
    return "overdue" if saga.due_at < now else "held" if saga.owner else "retrying"


def _reports(tx: Transaction) -> list[Json]:
    return [msgspec.to_builtins(saga) | {"state": _state(saga, tx.now)} for saga in stored.unfinished(tx)]


@sagas.command("list")
@json_option
@with_store
def list_sagas(as_json: bool, store: Store) -> None:
    """List them. One that is stuck waits for `retry`; one that is overdue, for a server with its routes."""
    found = rows(store, _reports)
    if as_json:
        print_json(found)
    else:
        print_table(found, "id", "route", "status", "state", "error", if_empty="No saga is unfinished.")


@sagas.command()
@click.argument("saga_id", metavar="SAGA")
@click.option("--without-key", is_flag=True, help="Outside its caller's budget and limits.")
@with_store
def retry(saga_id: str, without_key: bool, store: Store) -> None:
    """Have a running server try a saga's remaining actions again."""
    if not transact(store, lambda tx: stored.retry(tx, saga_id, without_key=without_key)):
        fail(f"No saga '{saga_id}' is waiting. See `cameleer sagas list`.")
    click.echo("A running server will try it again within a few seconds.")
