"""One budget, rate or concurrency limit. A worker leases its share from the store in slices."""

import asyncio
import os
import time
from contextlib import suppress

from cameleer_llm.accounts.share import Reservation, Share
from cameleer_llm.store import Store, StoreError, allowances
from cameleer_llm.store.allowances import ROUNDING, Holding, Slice, Terms, Want

FIRST_SURPLUS_NEEDS = 20
# A refusal or a failure is remembered this long, so that callers who keep asking do not keep the store busy.
REFUSAL_SECONDS = 0.1
# What others may need is kept this long for the worker's own next call. They wait a little longer than that.
GIVE_BACK_SECONDS = 0.02


class Allowance:
    def __init__(self, store: Store, terms: Terms, *, must_survive_power_cuts: bool = False) -> None:
        self.limit = terms.limit
        self.ends_at = 0.0
        """The period, by this machine's clock."""
        self._terms, self._store, self._is_durable = terms, store, must_survive_power_cuts
        self._holder = os.urandom(8).hex()
        self._share = Share()
        self._want, self._heard = Want(), Slice(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        """The last refill that was asked for, and the store's last word."""
        self._may_keep = 0.0
        self._was_used = False
        self._reported_unspent = self._reported_at = self._refusing_until = 0.0
        self._failure: StoreError | None = None
        self._trading = asyncio.Lock()
        self._giving_back: asyncio.Task[None] | None = None

    def may_yet_have(self, amount: float) -> bool:
        """Whether calls in flight hold some, and there would be that much if they gave it back."""
        held = self._share.reserved + self._heard.held_by_others
        return held > ROUNDING and self._share.has(amount - held - self._heard.left)

    def take_now(self, amount: float, returnable: float = 0.0) -> Reservation | None:
        """The usual path: there is enough in hand."""
        if time.time() < self.ends_at and (got := self._share.reserve(amount, returnable)):
            self._was_used = True
            return got
        return None

    async def take(
        self, amount: float, returnable: float = 0.0, or_between: tuple[float, float] = (0.0, 0.0)
    ) -> Reservation | None:
        """Asks the store. If there is too little, as much as there is `or_between` those, or else None."""

        def undo(taking: asyncio.Task[Reservation | None]) -> None:
            if not taking.cancelled() and not taking.exception() and (got := taking.result()):
                self.settle(got, 0.0)

        async def in_turn() -> Reservation | None:
            async with self._trading:
                got = await self._take_all(amount, returnable, *or_between)
                got = got or await self._take_part(*or_between)
            self._give_back_soon()
            return got

        # A trade runs to its end even if the caller goes, so that trades reach the store in order.
        taking = asyncio.create_task(in_turn())
        try:
            return await asyncio.shield(taking)
        except asyncio.CancelledError:
            taking.add_done_callback(undo)
            raise

    def settle(self, reservation: Reservation, used: float) -> None:
        self._share.settle(reservation, used)
        if self._share.in_hand > 2 * self._may_keep:
            self._give_back_soon()

    async def tidy(self, *, leaving: bool = False) -> None:
        """Renews the lease, gives back what lies idle, and records what was used beyond a reservation."""
        share = self._share
        is_idle, self._was_used = leaving or not self._was_used, False
        self._want = self._want._replace(surplus=self._want.surplus / 4)
        is_due = time.time() > self._reported_at + allowances.LEASE_SECONDS / 4
        holds = share.in_hand > ROUNDING or self._reported_unspent > ROUNDING
        is_done = is_idle and (share.in_hand > ROUNDING or share.reserved < ROUNDING)
        if self._failure or not share.has(0) or (holds and (is_due or is_done)):
            await self._keep_only(0.0 if is_idle else 2 * self._may_keep)
        if leaving and self._giving_back:
            self._giving_back.cancel()
        if leaving and share.period and share.reserved < ROUNDING:
            await self._store.run_unsynced(allowances.forget, self._holder)

    async def _take_all(
        self, amount: float, returnable: float, least: float, most: float
    ) -> Reservation | None:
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
            if may_wait and self._heard.held_by_others and not (most and self._share.has(most)):
                may_wait = False
                await asyncio.sleep(3 * GIVE_BACK_SECONDS)
            else:
                self._refusing_until = min(time.time() + REFUSAL_SECONDS, self.ends_at)
        return got

    async def _take_part(self, least: float, most: float) -> Reservation | None:
        while most and self._share.has(least):
            if got := self.take_now(min(self._share.in_hand, most)):
                return got
            await self._trade(Want())  # Takes back the promise not to spend it.
        return None

    def _could_get_more(self, amount: float, least: float, most: float) -> bool:
        """By the store's last word, which may have been a refusal of far more than this."""
        share, left = self._share, self._heard.left
        falls_short = most > 0 and left > ROUNDING and not share.has(most)
        return share.in_hand + left >= amount or (falls_short and share.has(least - left))

    def _give_back_soon(self) -> None:
        async def give_back() -> None:
            await asyncio.sleep(GIVE_BACK_SECONDS)
            self._giving_back = None
            if self._share.in_hand > 2 * self._may_keep + ROUNDING and not self._failure:
                with suppress(StoreError):  # The next tidying tries again, and reports it.
                    await self._keep_only(self._may_keep)

        if self._giving_back is None:
            self._giving_back = asyncio.create_task(give_back())

    async def _keep_only(self, most: float) -> None:
        async with self._trading:
            if time.time() < self.ends_at:  # Else what is owed is for the next period.
                in_hand = self._share.in_hand
                self._share.add(min(max(in_hand, 0.0), most) - in_hand)
            await self._trade(Want(returnable_share=self._want.returnable_share))

    async def _refill(self, amount: float, returnable: float, or_else: float) -> bool:
        """Whether the store had all that was needed."""
        in_hand = self._share.in_hand if time.time() < self.ends_at else min(self._share.in_hand, 0.0)
        need = max(amount - in_hand, 0.0)
        # The faster slices run out, the larger they get.
        surplus = min(max(2 * self._want.surplus, FIRST_SURPLUS_NEEDS * amount), self.limit)
        self._want = Want(need, surplus, returnable / amount if amount else 0.0, max(or_else - in_hand, 0.0))
        await self._trade(self._want)
        return self._heard.amount >= need - ROUNDING

    async def _trade(self, want: Want) -> None:
        """Reports the share to the store, and takes what that gives."""
        share, began = self._share, time.time()
        in_hand = max(share.in_hand, 0.0)
        unspent, promised = in_hand + share.reserved, share.returnable + in_hand * want.returnable_share
        share.promised = max(share.promised, promised)  # Calls go on meanwhile, and either may be what holds.
        mine = Holding(self._holder, self._terms.name, share.period, share.taken, unspent, promised)
        write = self._store.run if self._is_durable else self._store.run_unsynced
        try:
            got = self._heard = await write(allowances.trade, self._terms, mine, in_hand, want)
        except StoreError as error:
            self._failure, self._refusing_until = error, time.time() + REFUSAL_SECONDS
            raise
        if got.ends_at != share.period:
            share.begin(got.ends_at)
            unspent = promised = 0.0
        share.add(got.amount)
        share.promised = promised + got.amount * want.returnable_share
        if want.need or not got.may_keep:
            self._may_keep = got.may_keep
        self.ends_at, self._failure = began + got.seconds_left, None
        self._reported_unspent, self._reported_at = unspent + got.amount, began
