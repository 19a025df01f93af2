"""Usage and cost, summed by key, model and hour."""

from collections.abc import Mapping, Sequence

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
    coalesced: int = 0
    """The hits that shared a call in flight."""
    saved_by_cache: float = 0.0
    """What the answers that came from the cache had cost the first time."""
    saved_by_coalescing: float = 0.0
    saved_by_prompt_cache: float = 0.0
    """The discount on input that was read from a provider's prompt cache."""
    prompt_cache_premium: float = 0.0
    """The surcharge on input that was written to one."""

    @property
    def answers(self) -> int:
        return self.calls - self.failures + self.hits

    @property
    def saved(self) -> float:
        gross = self.saved_by_cache + self.saved_by_coalescing + self.saved_by_prompt_cache
        return gross - self.prompt_cache_premium

    def counts(self) -> tuple[float, ...]:
        return msgspec.structs.astuple(self)[: len(COUNTS)]

    def add(self, other: "Totals") -> None:
        for name in COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


def adding(table: str, key: Sequence[str], sums: Sequence[str]) -> str:
    """The statement that adds to a row's sums, or makes the row."""
    columns = (*key, *sums)
    return f"""INSERT INTO {table} ({", ".join(columns)}) VALUES ({", ".join("?" * len(columns))})
        ON CONFLICT ({", ".join(key)})
        DO UPDATE SET {", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in sums)}"""


COUNTS = Totals.__struct_fields__
_ADD = adding("usage", ("hour", "key_name", "model"), COUNTS)


def add(tx: Transaction, batch: Mapping[tuple[str, str], Totals]) -> None:
    for (key, model), totals in batch.items():
        tx.change(_ADD, int(tx.now // 3600), key, model, *totals.counts())


def summed(tx: Transaction, since: float, key: str | None) -> dict[tuple[str, str], Totals]:
    """From the start of the hour that `since` is in."""
    sql = f"""SELECT key_name, model, {", ".join(f"SUM({name})" for name in COUNTS)} FROM usage
        WHERE hour >= ? AND key_name = COALESCE(?, key_name) GROUP BY key_name, model ORDER BY key_name, model"""
    return {(name, model): Totals(*sums) for name, model, *sums in tx.rows(sql, int(since // 3600), key)}
