"""Usage and cost, summed by key, model and hour."""

from collections.abc import Mapping

import msgspec

from cameleer_llm.store.database import Transaction


class Totals(msgspec.Struct, gc=False):
    calls: int = 0
    """Attempts at a provider, failed ones included."""
    failures: int = 0
    hits: int = 0
    """Answers from the cache or a shared call, which cost nothing."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float = 0.0
    estimated: int = 0
    """Calls whose usage the provider did not report."""
    unpriced: int = 0
    """Calls whose cost is not known, and so not in `cost`."""

    def add(self, other: "Totals") -> None:
        for name in COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


COUNTS = Totals.__struct_fields__
Batch = Mapping[tuple[str, str], Totals]
_ADD = f"""INSERT INTO usage (key_name, model, hour, {", ".join(COUNTS)}) VALUES (?, ?, ?{", ?" * len(COUNTS)})
    ON CONFLICT (hour, key_name, model)
    DO UPDATE SET {", ".join(f"{name} = usage.{name} + excluded.{name}" for name in COUNTS)}"""


def add(tx: Transaction, batch: Batch) -> None:
    for (key, model), totals in batch.items():
        tx.change(_ADD, key, model, int(tx.now // 3600), *msgspec.structs.astuple(totals))


def summed(tx: Transaction, since: float, key: str | None) -> dict[tuple[str, str], Totals]:
    """From the start of the hour that `since` is in."""
    sql = f"""SELECT key_name, model, {", ".join(f"SUM({name})" for name in COUNTS)} FROM usage
        WHERE hour >= ? AND key_name = COALESCE(?, key_name) GROUP BY key_name, model ORDER BY key_name, model"""
    return {(name, model): Totals(*sums) for name, model, *sums in tx.rows(sql, int(since // 3600), key)}
