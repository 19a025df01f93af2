import asyncio
import math
from contextlib import suppress
from typing import Any, get_args

import click
import msgspec

from cameleer_llm.agent.operating import moment
from cameleer_llm.cli.options import json_option
from cameleer_llm.cli.output import fail, print_json, print_table
from cameleer_llm.cli.storage import rows, transact, with_store
from cameleer_llm.core.messages import Json
from cameleer_llm.store import Store, access_keys

keys = click.Group(help="Make, list and revoke the keys that the server asks for.")


def _listed(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, ",".join(given).split(","))))


def _dollars(given: str) -> float:
    with suppress(ValueError):
        if 0 <= (amount := float(given.removeprefix("$"))) < math.inf:
            return amount
    raise ValueError("write an amount in dollars, such as 2.50.")


@keys.command()
@click.argument("name")
@click.option("--tools", multiple=True, metavar="TAGS", help="The tools that it reaches, such as shop,crm*.")
@click.option("--admin", is_flag=True, help="It sees every run, and decides calls.")
@click.option("--models", multiple=True, metavar="NAMES", help="The gateway's models, such as fast,groq/*.")
@click.option("--budget", type=_dollars, metavar="USD", help="The most that it may spend.")
@click.option(
    "--period",
    type=click.Choice(get_args(access_keys.Period)),
    default="total",
    help="When the budget starts afresh, in UTC.",
)
@click.option("--rpm", type=click.IntRange(1), metavar="N", help="Gateway requests a minute.")
@click.option("--tpm", type=click.IntRange(1), metavar="N", help="Tokens a minute.")
@click.option("--concurrency", type=click.IntRange(1), metavar="N", help="Gateway requests at once.")
@with_store
def create(name: str, tools: tuple[str, ...], models: tuple[str, ...], store: Store, **others: Any) -> None:
    """Print a new key, once. From the first one on, the server asks every caller for a key."""
    access_keys.check_name(name)
    grants = access_keys.Grants(tools=_listed(tools), models=_listed(models), **others)
    if grants.budget is None and grants.period != "total":
        fail("--period needs a --budget.")
    if models and not grants.models:
        fail("--models names no model. Leave it out to allow them all.")
    if store.is_in_memory:
        fail("A key in a store in memory would be gone at once. Name the server's store with --store.")
    click.echo(asyncio.run(store.run(access_keys.create, name, grants)))


@keys.command("list")
@json_option
@with_store
def list_keys(as_json: bool, store: Store) -> None:
    """List their names and grants."""
    found: list[Json] = [
        {
            "name": key.name,
            **msgspec.structs.asdict(key.granted),
            "created_at": moment(key.created_at),
            "revoked_at": key.revoked_at and moment(key.revoked_at),
        }
        for key in rows(store, access_keys.issued)
    ]
    if as_json:
        print_json(found)
        return
    columns = "name", "tools", "models", "limits", "admin", "created_at", "revoked_at"
    print_table([key | _in_words(key) for key in found], *columns, if_empty="There are no keys.")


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


@keys.command()
@click.argument("name")
@with_store
def revoke(name: str, store: Store) -> None:
    """End a key. Its name cannot be used again."""
    transact(store, lambda tx: access_keys.revoke(tx, name))
    click.echo("Revoked. A running server refuses it within a second.")
