"""A worker's share of one budget or rate, which it leases from the store in slices."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from cameleer_llm.store import Store, allowances
from cameleer_llm.store.access_keys import Period
from cameleer_llm.store.allowances import Terms

NEVER = 1e18
FIRST_SURPLUS_NEEDS = 20
# Refusals are remembered this long, so that a caller who keeps asking does not keep the store busy.
EMPTY_SECONDS = 0.1


class Allowance:
    def __init__(self, store: Store, terms: Terms, *, must_survive_power_cuts: bool) -> None:
        self.limit = terms.limit
        self.ends_at = 0.0
        self.reserved = 0.0
        """By calls in flight, which may give some back."""
        self._terms, self._store = terms, store
        self._write = store.run if must_survive_power_cuts else store.run_unsynced
        self._in_hand = 0.0
        self._surplus = 0.0
        self._is_tight = False
        self._was_used = False
        self._empty_until = 0.0
        self._refilling = asyncio.Lock()

    def take_now(self, amount: float) -> bool:
        """The usual path: there is enough in hand."""
        if amount > self._in_hand or time.time() >= self.ends_at:
            return False
        self._in_hand -= amount
        self.reserved += amount
        self._was_used = True
        return True

    async def take(self, most: float, least: float) -> float | None:
        """As much as there is, between these. None if there is less."""
        async with self._refilling:
            has_more = time.time() >= min(self._empty_until, self.ends_at)
            # Others may use up a new slice before this task runs again, so only the store can say no.
            while has_more and (most > self._in_hand or time.time() >= self.ends_at):
                has_more = await asyncio.shield(self._refill(most))  # What it hands over must not be lost.
            amount = min(most, self._in_hand)
            if amount < least:
                return None
            self._in_hand -= amount
            self.reserved += amount
            self._was_used = True
            return amount

    async def _refill(self, most: float) -> bool:
        """Whether the store had all that was needed."""
        need = most - (self._in_hand if time.time() < self.ends_at else 0.0)
        # The faster slices run out, the larger they get.
        self._surplus = max(2 * self._surplus, FIRST_SURPLUS_NEEDS * most)
        got = await self._write(allowances.take, self._terms, need, self._surplus)
        self._in_hand = got.amount + (self._in_hand if got.ends_at == self.ends_at else 0.0)
        self.ends_at, self._is_tight = got.ends_at, got.is_tight
        self._empty_until = time.time() + EMPTY_SECONDS if got.amount < need else 0.0
        return got.amount >= need

    def settle(self, reserved: float, used: float, period_end: float) -> None:
        self.reserved -= reserved
        if period_end == self.ends_at:  # A call belongs to the period in which it began.
            self._in_hand += reserved - used

    async def tidy(self, *, leaving: bool = False) -> None:
        """Gives back what other workers could use, and records what was used beyond a reservation."""
        was_used, self._was_used = self._was_used, False
        self._surplus /= 4
        if self._in_hand < 0 or (self._in_hand and (leaving or self._is_tight or not was_used)):
            async with self._refilling:
                amount, self._in_hand = self._in_hand, 0.0
                await self._store.run_unsynced(allowances.give_back, self._terms.name, self.ends_at, amount)
                self._empty_until = 0.0


def end_of(period: Period, now: float) -> float:
    """Days, weeks and months are the calendar's, in UTC."""
    today = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    match period:
        case "day":
            return (today + timedelta(days=1)).timestamp()
        case "week":
            return (today + timedelta(days=7 - today.weekday())).timestamp()
        case "month":
            return (today.replace(day=1) + timedelta(days=32)).replace(day=1).timestamp()
    return NEVER
