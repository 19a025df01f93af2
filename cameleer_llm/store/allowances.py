"""How much of each key's budget and rates the workers have taken, spent or not."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from cameleer_llm.store.database import Transaction
from cameleer_llm.store.rows import Row

# A worker takes more than it needs only while that is at most this share of what is left, so small limits stay exact.
MAX_SURPLUS_SHARE = 0.01


class AllowanceRow(Row):
    table: ClassVar[str] = "allowances"

    name: str
    taken: float
    ends_at: float
    """Of the period that `taken` counts in."""


class Slice(NamedTuple):
    amount: float
    ends_at: float
    is_tight: bool
    """Too little is left to keep any in hand."""


class Terms(NamedTuple):
    name: str
    limit: float
    period_end: Callable[[float], float]
    """When a period that is first used now ends."""


def take(tx: Transaction, terms: Terms, need: float, surplus: float) -> Slice:
    """Gives `need` and some surplus, or else all that is left."""
    row = AllowanceRow.first(tx, "name = ?", terms.name)
    if row is None:
        row = AllowanceRow(terms.name, 0.0, 0.0)
        row.insert(tx)
    if row.ends_at <= tx.now:
        row.update(tx, taken=0.0, ends_at=terms.period_end(tx.now))
    left = max(terms.limit - row.taken, 0.0)
    is_tight = left * MAX_SURPLUS_SHARE < need
    amount = min(need if is_tight else need + min(surplus, left * MAX_SURPLUS_SHARE), left)
    if amount:
        row.update(tx, taken=row.taken + amount)
    return Slice(amount, row.ends_at, is_tight)


def give_back(tx: Transaction, name: str, ends_at: float, amount: float) -> None:
    tx.change("UPDATE allowances SET taken = taken - ? WHERE name = ? AND ends_at = ?", amount, name, ends_at)
