import asyncio
import math
from typing import Annotated

import msgspec
import typer

from cameleer_llm.agent.operating import moment
from cameleer_llm.cli.common import AsJson, ConfigFile, StoreUrl, fail
from cameleer_llm.cli.output import print_json, print_table
from cameleer_llm.cli.storage import opened, rows, transact
from cameleer_llm.core.messages import Json
from cameleer_llm.store import access_keys

app = typer.Typer(help="Make, list and revoke the keys that the server asks for.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]


def _listed(given: list[str] | None) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, ",".join(given or ()).split(","))))


@app.command()
def create(
    name: Name,
    tools: Annotated[
        list[str] | None, typer.Option(metavar="TAGS", help="The tools that it reaches, such as shop,crm*.")
    ] = None,
    admin: Annotated[bool, typer.Option("--admin", help="It sees every run, and decides calls.")] = False,
    models: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The gateway's models for it, such as fast,groq/*."),
    ] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", min=0, help="The most that it may spend.")
    ] = None,
    period: Annotated[
        access_keys.Period, typer.Option(help="When the budget starts afresh, in UTC.")
    ] = "total",
    rpm: Annotated[int | None, typer.Option(min=1, help="Gateway requests a minute.")] = None,
    tpm: Annotated[int | None, typer.Option(min=1, help="Tokens a minute.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Gateway requests at once, in each server.")
    ] = None,
    store: StoreUrl = None,
    config: ConfigFile = None,
) -> None:
    """Print a new key, once. From the first one on, the server asks every caller for a key."""
    access_keys.check_name(name)
    if budget is not None and not math.isfinite(budget):
        fail("--budget is an amount in dollars.")
    if budget is None and period != "total":
        fail("--period needs a --budget.")
    if models and not _listed(models):
        fail("--models names no model. Leave it out to allow them all.")
    grants = access_keys.Grants(_listed(tools), admin, _listed(models), budget, period, rpm, tpm, concurrency)
    with opened(store, config) as found:
        if found.is_in_memory:
            fail("A key in a store in memory would be gone at once. Name the server's store with --store.")
        typer.echo(asyncio.run(found.run(access_keys.create, name, grants)))


@app.command("list")
def list_keys(store: StoreUrl = None, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List their names and grants."""
    keys: list[Json] = [
        {
            "name": key.name,
            **msgspec.structs.asdict(key.granted),
            "created_at": moment(key.created_at),
            "revoked_at": key.revoked_at and moment(key.revoked_at),
        }
        for key in rows(store, config, access_keys.issued)
    ]
    if as_json:
        print_json(keys)
        return
    for key in keys:
        key.update(_in_words(key))
    columns = "name", "tools", "models", "limits", "admin", "created_at", "revoked_at"
    print_table(keys, *columns, if_empty="There are no keys.")


def _in_words(key: Json) -> dict[str, str]:
    period = "" if key["period"] == "total" else f" a {key['period']}"
    limits = [] if key["budget"] is None else [f"${key['budget']:,.10g}{period}"]
    units = {"rpm": "rpm", "tpm": "tpm", "concurrency": "at once"}
    limits += [f"{key[name]} {unit}" for name, unit in units.items() if key[name]]
    return {
        "tools": ", ".join(key["tools"]) or "(none)",
        "models": ", ".join(key["models"]) or "(all)",
        "limits": ", ".join(limits) or "(none)",
        "admin": "yes" if key["admin"] else "no",
    }


@app.command()
def revoke(name: Name, store: StoreUrl = None, config: ConfigFile = None) -> None:
    """End a key. Its name cannot be used again."""
    transact(store, config, lambda tx: access_keys.revoke(tx, name))
    typer.echo("Revoked. A running server refuses it within a second.")
