"""A worker's share of one budget, rate or concurrency limit, which it leases from the store in slices."""

import asyncio
import os
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cameleer_llm.store import Store, StoreError, allowances
from cameleer_llm.store.access_keys import Period
from cameleer_llm.store.allowances import ROUNDING, Holding, Terms, Want

NEVER = 1e18
FIRST_SURPLUS_NEEDS = 20
# A refusal or a failure is remembered this long, so that callers who keep asking do not keep the store busy.
REFUSAL_SECONDS = 0.1
# What others may need is kept this long for the worker's own next call. They wait a little longer than that.
GIVE_BACK_SECONDS = 0.02


class Reservation(NamedTuple):
    amount: float
    returnable: float
    """The part that its call cannot have used, if the worker dies under it."""
    period: float


class Allowance:
    def __init__(self, store: Store, terms: Terms, *, must_survive_power_cuts: bool = False) -> None:
        self.limit = terms.limit
        self.reserved = 0.0
        """By calls in flight, which may give some back."""
        self._held_by_others = self._left_in_store = 0.0
        """When the store was last asked."""
        self.ends_at = 0.0
        """By this machine's clock. `_period` is the same moment by the store's."""
        self._terms, self._store, self._is_durable = terms, store, must_survive_power_cuts
        self._holder = os.urandom(8).hex()
        self._period = self._taken = self._in_hand = 0.0
        self._returnable = 0.0
        self._promised = 0.0
        """What the store gives to others if this worker dies. Never more than `_in_hand + _returnable`."""
        self._want = Want()
        self._may_keep = 0.0
        self._was_used = False
        self._reported_unspent = self._reported_at = self._refusing_until = 0.0
        self._failure: StoreError | None = None
        self._trading = asyncio.Lock()
        self._giving_back: asyncio.Task[None] | None = None

    def may_yet_have(self, amount: float) -> bool:
        """Whether calls in flight hold some, and there would be that much if they gave it back."""
        held = self.reserved + self._held_by_others
        return held > ROUNDING and self._has(amount - held - self._left_in_store)

    def take_now(self, amount: float, returnable: float = 0.0) -> Reservation | None:
        """The usual path: there is enough in hand."""
        after = self._in_hand - amount
        unpromised = after + self._returnable + returnable - self._promised
        if after < -ROUNDING or unpromised < -ROUNDING or time.time() >= self.ends_at:
            return None
        self._in_hand = after
        self.reserved += amount
        self._returnable += returnable
        self._was_used = True
        return Reservation(amount, returnable, self._period)

    async def take(
        self, amount: float, returnable: float = 0.0, or_between: tuple[float, float] = (0.0, 0.0)
    ) -> Reservation | None:
        """Asks the store. If there is too little, as much as there is `or_between` those, or else None."""

        def undo(taking: asyncio.Task[Reservation | None]) -> None:
            if not taking.cancelled() and not taking.exception() and (got := taking.result()):
                self.settle(got, 0.0)

        # A trade runs to its end even if the caller goes, so that trades reach the store in order.
        taking = asyncio.create_task(self._take(amount, returnable, *or_between))
        try:
            return await asyncio.shield(taking)
        except asyncio.CancelledError:
            taking.add_done_callback(undo)
            raise

    async def _take(self, amount: float, returnable: float, least: float, most: float) -> Reservation | None:
        async with self._trading:
            may_wait = time.time() >= self._refusing_until
            # Others may use up a new slice before this task runs again, so only the store can say no.
            while (got := self.take_now(amount, returnable)) is None:
                if time.time() < self._refusing_until:
                    if self._failure:
                        raise StoreError(str(self._failure))
                    if not self._could_get_more(amount, least, most):
                        break
                if await self._refill(amount, returnable, most):
                    continue
                if may_wait and self._held_by_others and not (most and self._has(most)):
                    may_wait = False
                    await asyncio.sleep(3 * GIVE_BACK_SECONDS)
                else:
                    self._refusing_until = min(time.time() + REFUSAL_SECONDS, self.ends_at)
            while got is None and most and self._has(least):
                if (got := self.take_now(min(self._in_hand, most))) is None:
                    await self._trade(Want())  # Takes back the promise not to spend it.
        self._give_back_soon()
        return got

    def _has(self, amount: float) -> bool:
        return self._in_hand >= amount - ROUNDING

    def _could_get_more(self, amount: float, least: float, most: float) -> bool:
        """By the store's last word, which may have been a refusal of far more than this."""
        left = self._left_in_store
        falls_short = most > 0 and left > ROUNDING and not self._has(most)
        return self._in_hand + left >= amount or (falls_short and self._has(least - left))

    def settle(self, reservation: Reservation, used: float) -> None:
        if reservation.period == self._period:
            self.reserved -= reservation.amount
            self._returnable -= reservation.returnable
            self._in_hand += reservation.amount - used
        else:  # A call belongs to the period in which it began, as far as it was reserved there.
            self._in_hand -= max(used - reservation.amount, 0.0)
        if self._in_hand > 2 * self._may_keep:
            self._give_back_soon()

    async def tidy(self, *, leaving: bool = False) -> None:
        """Renews the lease, gives back what lies idle, and records what was used beyond a reservation."""
        is_idle, self._was_used = leaving or not self._was_used, False
        self._want = self._want._replace(surplus=self._want.surplus / 4)
        is_due = time.time() > self._reported_at + allowances.LEASE_SECONDS / 4
        holds = self._in_hand > ROUNDING or self._reported_unspent > ROUNDING
        is_done = is_idle and (self._in_hand > ROUNDING or self.reserved < ROUNDING)
        if self._failure or self._in_hand < -ROUNDING or (holds and (is_due or is_done)):
            await self._keep_only(0.0 if is_idle else 2 * self._may_keep)
        if leaving and self._giving_back:
            self._giving_back.cancel()
        if leaving and self._period and self.reserved < ROUNDING:
            await self._store.run_unsynced(allowances.forget, self._holder)

    def _give_back_soon(self) -> None:
        async def give_back() -> None:
            await asyncio.sleep(GIVE_BACK_SECONDS)
            self._giving_back = None
            if self._in_hand > 2 * self._may_keep + ROUNDING and not self._failure:
                with suppress(StoreError):  # The next tidying tries again, and reports it.
                    await self._keep_only(self._may_keep)

        if self._giving_back is None:
            self._giving_back = asyncio.create_task(give_back())

    async def _keep_only(self, most: float) -> None:
        async with self._trading:
            kept = min(max(self._in_hand, 0.0), most)
            if time.time() < self.ends_at:  # Else what is owed is for the next period.
                self._taken -= self._in_hand - kept
                self._in_hand = kept
            await self._trade(Want(returnable_share=self._want.returnable_share))

    async def _refill(self, most: float, returnable: float, or_else: float) -> bool:
        """Whether the store had all that was needed."""
        in_hand = self._in_hand if time.time() < self.ends_at else min(self._in_hand, 0.0)
        need = max(most - in_hand, 0.0)
        # The faster slices run out, the larger they get.
        surplus = min(max(2 * self._want.surplus, FIRST_SURPLUS_NEEDS * most), self.limit)
        self._want = Want(need, surplus, returnable / most if most else 0.0, max(or_else - in_hand, 0.0))
        return await self._trade(self._want) >= need - ROUNDING

    async def _trade(self, want: Want) -> float:
        in_hand = max(self._in_hand, 0.0)
        promised = self._returnable + in_hand * want.returnable_share
        self._promised = max(self._promised, promised)  # Calls go on meanwhile, and either may be what holds.
        mine = Holding(
            self._holder, self._terms.name, self._period, self._taken, in_hand + self.reserved, promised
        )
        write = self._store.run if self._is_durable else self._store.run_unsynced
        began = time.time()
        try:
            got = await write(allowances.trade, self._terms, mine, in_hand, want)
        except StoreError as error:
            self._failure, self._refusing_until = error, time.time() + REFUSAL_SECONDS
            raise
        if got.ends_at != self._period:
            self._in_hand = min(self._in_hand, 0.0)
            self._taken = self.reserved = self._returnable = promised = mine.unspent = 0.0
        self._period, self.ends_at = got.ends_at, began + got.seconds_left
        self._taken += got.amount
        self._in_hand += got.amount
        self._promised = promised + got.amount * want.returnable_share
        if want.need or not got.may_keep:
            self._may_keep = got.may_keep
        self._reported_unspent, self._reported_at = mine.unspent + got.amount, began
        self._held_by_others, self._left_in_store, self._failure = got.held_by_others, got.left, None
        return got.amount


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
