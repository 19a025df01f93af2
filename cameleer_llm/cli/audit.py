import asyncio

import click
import msgspec

from cameleer_llm.agent.operating import moment
from cameleer_llm.cli.output import print_json
from cameleer_llm.cli.storage import with_store
from cameleer_llm.store import Store
from cameleer_llm.store.audit import page

PAGE_SIZE = 200


@click.command()
@click.option("--after", default="", metavar="ID", help="Only the entries that follow this one.")
@with_store
def audit(after: str, store: Store) -> None:
    """Print every tool call and decision as JSON Lines, oldest first."""
    if store.exists:
        asyncio.run(_export(store, after))


async def _export(store: Store, after: str) -> None:
    while entries := await store.read(page, after, PAGE_SIZE):
        for entry in entries:
            arguments = entry.arguments and msgspec.json.decode(entry.arguments)
            print_json(msgspec.structs.asdict(entry) | {"at": moment(entry.at), "arguments": arguments})
        after = entries[-1].id
