"""How much of each key's budget, rates and concurrency the workers have taken, and which of them holds what."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from cameleer_llm.store.rows import Row
from cameleer_llm.store.transaction import Transaction

# A worker takes more than it needs only while that is at most this share of what is left, so small limits stay exact.
MAX_SURPLUS_SHARE = 0.01
LEASE_SECONDS = 10.0
FORGET_AFTER_SECONDS = 86400.0
ROUNDING = 1e-9


class AllowanceRow(Row):
    table: ClassVar[str] = "allowances"

    name: str
    taken: float
    ends_at: float
    """Of the period that `taken` counts in."""


class Holding(Row):
    """One worker's part of an allowance. It states totals, not changes, so a write may be lost or repeated."""

    table: ClassVar[str] = "holdings"

    holder: str
    allowance: str
    ends_at: float
    taken: float = 0.0
    unspent: float = 0.0
    returnable: float = 0.0
    """What the worker will not spend without writing again, and so goes back if it dies."""
    due_at: float = 0.0


class Terms(NamedTuple):
    name: str
    limit: float
    period_end: Callable[[float], float]
    """When a period that is first used now ends."""


class Want(NamedTuple):
    need: float = 0.0
    surplus: float = 0.0
    returnable_share: float = 0.0
    or_else: float = 0.0
    """The most that is of use, if there is less than it needs."""


class Slice(NamedTuple):
    amount: float
    """Negative if what the worker has in hand went to others while it was taken for dead."""
    ends_at: float
    seconds_left: float
    may_keep: float
    held_by_others: float
    left: float


def trade(tx: Transaction, terms: Terms, mine: Holding, in_hand: float, want: Want) -> Slice:
    """Records a worker's holding. Adds what it needs and some surplus, if there is that much."""
    row = AllowanceRow.first(tx, "name = ?", terms.name)
    if row is None:
        row = AllowanceRow(terms.name, 0.0, 0.0)
        row.insert(tx)
    if row.ends_at <= tx.now:
        row.taken, row.ends_at = 0.0, terms.period_end(tx.now)
    if mine.ends_at != row.ends_at:
        mine, in_hand = Holding(mine.holder, terms.name, row.ends_at), 0.0
    held_by_others = 0.0
    for held in Holding.where(tx, "allowance = ?", terms.name):
        if held.holder == mine.holder:
            row.taken += mine.taken - held.taken if held.ends_at == row.ends_at else 0.0
        elif held.ends_at != row.ends_at or held.due_at + FORGET_AFTER_SECONDS < tx.now:
            row.taken -= held.returnable if held.ends_at == row.ends_at else 0.0
            forget(tx, held.holder)
        elif held.due_at > tx.now:
            held_by_others += held.unspent
        elif held.unspent:  # Its worker has died. The row stays, in case it was only paused.
            row.taken -= held.returnable
            held.update(tx, taken=held.taken - held.returnable, unspent=0.0, returnable=0.0)

    left = terms.limit - row.taken
    may_keep = left * MAX_SURPLUS_SHARE if left * MAX_SURPLUS_SHARE >= want.need else 0.0
    wanted = want.need + min(want.surplus, may_keep) if want.need <= left + ROUNDING else want.or_else
    amount = max(min(wanted, left), -in_hand)
    row.update(tx, taken=row.taken + amount, ends_at=row.ends_at)
    forget(tx, mine.holder)
    Holding(
        mine.holder,
        terms.name,
        row.ends_at,
        mine.taken + amount,
        mine.unspent + amount,
        mine.returnable + amount * want.returnable_share,
        tx.now + LEASE_SECONDS,
    ).insert(tx)
    return Slice(amount, row.ends_at, row.ends_at - tx.now, may_keep, held_by_others, max(left - amount, 0.0))


def forget(tx: Transaction, holder: str) -> None:
    tx.write("DELETE FROM holdings WHERE holder = ?", holder)


def budget_name(key: str) -> str:
    return f"budget {key}"


def spent(tx: Transaction, key: str) -> float:
    """Of a key's budget in the current period, as of the workers' last reports."""
    row = AllowanceRow.first(tx, "name = ? AND ends_at > ?", budget_name(key), tx.now)
    if row is None:
        return 0.0
    holdings = Holding.where(tx, "allowance = ? AND ends_at = ?", row.name, row.ends_at)
    left_over = sum(held.unspent if held.due_at > tx.now else held.returnable for held in holdings)
    return max(round(row.taken - left_over, 9), 0.0)
