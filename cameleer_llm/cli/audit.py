import asyncio
from typing import Annotated

import msgspec
import typer

from cameleer_llm.agent.operating import moment
from cameleer_llm.cli.common import ConfigFile, StoreUrl
from cameleer_llm.cli.output import print_json
from cameleer_llm.cli.storage import opened
from cameleer_llm.store import Store
from cameleer_llm.store.audit import page

PAGE_SIZE = 200


def audit(
    after: Annotated[str, typer.Option(metavar="ID", help="Only the entries that follow this one.")] = "",
    store: StoreUrl = None,
    config: ConfigFile = None,
) -> None:
    """Print every tool call and decision as JSON Lines, oldest first."""
    with opened(store, config) as found:
        if found.exists:
            asyncio.run(_export(found, after))


async def _export(store: Store, after: str) -> None:
    while entries := await store.read(page, after, PAGE_SIZE):
        for entry in entries:
            arguments = entry.arguments and msgspec.json.decode(entry.arguments)
            print_json(msgspec.structs.asdict(entry) | {"at": moment(entry.at), "arguments": arguments})
        after = entries[-1].id
