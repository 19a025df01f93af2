import time

import click
import msgspec

from cameleer_llm.cli.options import json_option
from cameleer_llm.cli.output import print_json, print_table
from cameleer_llm.cli.storage import rows, with_store
from cameleer_llm.core.options import parse_duration
from cameleer_llm.store import Store
from cameleer_llm.store import usage as stored_usage


@click.command()
@click.option("--key", metavar="NAME", help="Only this key's.")
@click.option("--since", metavar="AGE", help="Such as 24h or 30d, to the hour.")
@json_option
@with_store
def usage(key: str | None, since: str | None, as_json: bool, store: Store) -> None:
    """Show tokens, cost and savings for each key and model."""
    start = time.time() - parse_duration(since, in_uri=False) if since else 0
    found = rows(store, lambda tx: list(stored_usage.summed(tx, start, key).items()))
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
