import time
from contextlib import suppress

import click
import msgspec

from cameleer_llm.cli.options import json_option
from cameleer_llm.cli.output import print_json, print_table
from cameleer_llm.cli.storage import rows, transact, with_store
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import parse_duration
from cameleer_llm.store import Store, access_keys
from cameleer_llm.store import usage as stored_usage


def _age(given: str) -> float:
    with suppress(ConfigError):
        if given.strip()[-1:].isalpha():  # A bare 30 might be hours or days.
            return parse_duration(given)
    raise ValueError("write an age in hours or days, such as 24h or 30d.")


@click.command()
@click.option("--key", metavar="NAME", help="Only this key's.")
@click.option("--since", type=_age, metavar="AGE", help="Such as 24h or 30d, to the hour.")
@json_option
@with_store
def usage(key: str | None, since: float | None, as_json: bool, store: Store) -> None:
    """Show tokens, cost and savings for each key and model."""
    start = time.time() - since if since is not None else 0
    found = rows(store, lambda tx: list(stored_usage.summed(tx, start, key).items()))
    if key and not found:
        transact(store, lambda tx: access_keys.named(tx, key))
    listed = [
        {"key": name, "model": model, **msgspec.structs.asdict(totals), "saved": totals.saved}
        for (name, model), totals in found
    ]
    if as_json:
        print_json(listed)
        return
    for row in listed:
        doubts = [f"{row[name]} {name}" for name in ("estimated", "unpriced") if row[name]]
        row.update(key=row["key"] or "(none)", input=row["input_tokens"], output=row["output_tokens"])
        row["cost"] = f"${row['cost']:.4f}" + (f" ({', '.join(doubts)})" if doubts else "")
        row["saved"] = f"${row['saved']:.4f}".replace("$-", "-$")
    columns = "key", "model", "calls", "failures", "hits", "input", "output", "cost", "saved"
    print_table(listed, *columns, if_empty="There is no usage.")
