"""Usage and cost, summed by key and model: for each hour, and for each day so that a long history is few rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from cameleer_llm.store.transaction import Transaction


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
        for name, amount in zip(COUNTS, other.counts(), strict=True):
            if amount:
                setattr(self, name, getattr(self, name) + amount)


COUNTS = Totals.__struct_fields__
_SUMS = ", ".join(f"SUM({name})" for name in COUNTS)
ROWS_AT_ONCE = 200
FORGET_WRITERS_AFTER_SECONDS = 30 * 86400


def add_to(
    tx: Transaction, table: str, key: Sequence[str], sums: Sequence[str], rows: Iterable[tuple[Any, ...]]
) -> None:
    """Adds to each row's sums, or makes the row.

    Every worker adds to the same rows, so it takes few statements, and all go in one order, lest two deadlock.
    """
    slots = f"({', '.join('?' * (len(key) + len(sums)))})"
    added = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in sums)
    in_order = sorted(rows)
    for first in range(0, len(in_order), ROWS_AT_ONCE):
        some = in_order[first : first + ROWS_AT_ONCE]
        sql = f"""INSERT INTO {table} ({", ".join((*key, *sums))}) VALUES {", ".join([slots] * len(some))}
            ON CONFLICT ({", ".join(key)}) DO UPDATE SET {added}"""
        tx.write(sql, *chain.from_iterable(some))


def add(tx: Transaction, batch: Mapping[tuple[str, str], Totals]) -> None:
    hour = int(tx.now // 3600)
    for table, column, period in (("usage", "hour", hour), ("usage_days", "day", hour // 24)):
        rows = ((period, *series, *totals.counts()) for series, totals in batch.items())
        add_to(tx, table, (column, "key_name", "model"), COUNTS, rows)


def is_new_batch(tx: Transaction, writer: str, number: int) -> bool:
    """A batch whose commit got no answer is sent again, and must count once."""
    if number == 1:
        tx.write("DELETE FROM usage_writers WHERE at < ?", tx.now - FORGET_WRITERS_AFTER_SECONDS)
    sql = """INSERT INTO usage_writers (id, batch, at) VALUES (?, ?, ?) ON CONFLICT (id)
        DO UPDATE SET batch = excluded.batch, at = excluded.at WHERE usage_writers.batch < excluded.batch"""
    return tx.change(sql, writer, number, tx.now) > 0


def summed(tx: Transaction, since: float, key: str | None) -> dict[tuple[str, str], Totals]:
    """From the start of the hour that `since` is in."""
    hour, columns = int(since // 3600), ", ".join(("key_name", "model", *COUNTS))
    first_whole_day = math.ceil(hour / 24)
    sql = f"""SELECT key_name, model, {_SUMS} FROM (
            SELECT {columns} FROM usage WHERE hour >= ? AND hour < ?
            UNION ALL SELECT {columns} FROM usage_days WHERE day >= ?
        ) AS periods WHERE key_name = COALESCE(?, key_name) GROUP BY key_name, model ORDER BY key_name, model"""
    found = tx.rows(sql, hour, first_whole_day * 24, first_whole_day, key)
    return {(name, model): Totals(*sums) for name, model, *sums in found}


class Use(NamedTuple):
    answers: int = 0
    cost: float = 0.0
    saved: float = 0.0


def of_key(tx: Transaction, key: str, days: int) -> Use:
    """Today, by UTC, is the last of the days. Summing every column for a `Totals` takes twice as long."""
    sql = """SELECT SUM(calls - failures + hits), SUM(cost),
            SUM(saved_by_cache + saved_by_coalescing + saved_by_prompt_cache - prompt_cache_premium)
        FROM usage_days WHERE key_name = ? AND day > ?"""
    [sums] = tx.rows(sql, key, int(tx.now // 86400) - days)
    return Use() if sums[0] is None else Use(*sums)
