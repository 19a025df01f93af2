import asyncio
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec
import typer

from cameleer_llm.cli.common import StoreUrl, fail
from cameleer_llm.store import Store, Transaction, sagas

T = TypeVar("T")

app = typer.Typer(
    help="See the sagas that are not over, and retry one whose compensation keeps failing.",
    no_args_is_help=True,
)


def _query(url: str | None, query: Callable[[Transaction], T]) -> T | None:
    """None if there is no store yet. Looking does not make one."""

    async def run() -> T | None:
        store = Store(url)
        try:
            return await store.run(query) if store.exists else None
        finally:
            await store.close()

    return asyncio.run(run())


def _state(saga: sagas.Saga) -> str:
    if saga.due_at is None:
        return "stuck"
    return "overdue" if saga.due_at < time.time() else "held" if saga.owner else "retrying"


@app.command("list")
def list_sagas(
    store: StoreUrl = None, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """List them. One that is stuck waits for `retry`; one that is overdue, for a server with its routes."""
    from rich.console import Console
    from rich.table import Column, Table

    found = _query(store, sagas.unfinished) or []
    if as_json:
        typer.echo(
            msgspec.json.encode([msgspec.to_builtins(saga) | {"state": _state(saga)} for saga in found])
        )
    elif found:
        table = Table(
            Column("Saga", no_wrap=True), "Route", "Status", Column("Error", overflow="fold"), box=None
        )
        for saga in found:
            table.add_row(saga.id, saga.route, f"{saga.status}, {_state(saga)}", saga.error)
        Console(markup=False).print(table)
    else:
        typer.echo("No saga is unfinished.")


@app.command()
def retry(saga_id: Annotated[str, typer.Argument(metavar="SAGA")], store: StoreUrl = None) -> None:
    """Have a running server try a saga's remaining actions again."""
    if not _query(store, lambda tx: sagas.retry(tx, saga_id)):
        fail(f"No saga '{saga_id}' is waiting. See `cameleer sagas list`.")
    typer.echo("A running server will try it again within a few seconds.")
