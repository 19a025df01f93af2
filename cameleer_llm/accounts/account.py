"""One key's limits: its budget, its rates and its requests in flight."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from cameleer_llm.accounts.allowance import REFUSAL_SECONDS, Allowance
from cameleer_llm.accounts.share import Reservation
from cameleer_llm.core.errors import ModelError
from cameleer_llm.store import Store
from cameleer_llm.store.access_keys import Grants, Period
from cameleer_llm.store.allowances import Terms, budget_name

NEVER = 1e18
WAIT_FOR_BUDGET_SECONDS = 20.0


class Account:
    def __init__(self, store: Store, name: str, grants: Grants) -> None:
        def allowance(kind: str, limit: int | None, period_end: Callable[[float], float]) -> Allowance | None:
            return Allowance(store, Terms(f"{kind} {name}", limit, period_end)) if limit else None

        self.name, self.grants = name, grants
        self.requests = allowance("rpm", grants.rpm, lambda now: now + 60)
        self.tokens = allowance("tpm", grants.tpm, lambda now: now + 60)
        self.slots = allowance("concurrency", grants.concurrency, lambda now: NEVER)
        self.budget: Allowance | None = None
        if grants.budget is not None:
            terms = Terms(budget_name(name), grants.budget, partial(end_of, grants.period))
            self.budget = Allowance(store, terms, must_survive_power_cuts=True)
        self.allowances = list(filter(None, (self.budget, self.requests, self.tokens, self.slots)))
        self.in_flight = 0
        self._waiting_for_budget = asyncio.Lock()

    async def enter(self) -> Reservation | None:
        """Counts a request in, or raises. When it ends, give the result to `leave`."""
        slot = None
        if (slots := self.slots) and not (slot := slots.take_now(1, 1) or await slots.take(1, 1)):
            raise over_limit(f"This key may have {slots.limit:,} request(s) in flight at once.")
        self.in_flight += 1
        try:
            if (rate := self.requests) and not rate.take_now(1) and not await rate.take(1):
                raise over_limit(f"This key may make {rate.limit:,} request(s) a minute.", until=rate.ends_at)
        except BaseException:
            self.leave(slot)
            raise
        return slot

    def leave(self, slot: Reservation | None) -> None:
        self.in_flight -= 1
        if slot and self.slots:
            self.slots.settle(slot, 0)

    async def take_tokens(self, likely: int) -> Reservation:
        rate = self.tokens
        assert rate
        if got := rate.take_now(likely) or await rate.take(likely):
            return got
        message = f"This key may use {rate.limit:,} tokens a minute, and this request has about {likely:,}."
        # No wait would help one that is over the whole limit, so its client must not retry.
        raise over_limit(message, 413) if likely > rate.limit else over_limit(message, until=rate.ends_at)

    async def take_dollars(self, worst: float, returnable: float) -> Reservation:
        assert self.budget
        if got := await self.budget.take(worst, returnable):
            return got
        raise self._out_of_budget(worst)

    async def take_what_is_affordable(
        self, worst: float, returnable: float, usual: float, least: float
    ) -> Reservation:
        """For a call with no output limit: its worst case, else the `usual` limit's, else what is left.

        Such calls reserve far more than they use. So one waits for those in flight before it settles for less.
        """
        budget = self.budget
        assert budget
        take = partial(budget.take, worst, returnable)
        if (got := await take((usual, usual))) is None and budget.may_yet_have(least):
            with suppress(TimeoutError):
                async with asyncio.timeout(WAIT_FOR_BUDGET_SECONDS), self._waiting_for_budget:
                    while (got := await take((usual, usual))) is None and budget.may_yet_have(least):
                        await asyncio.sleep(REFUSAL_SECONDS)
        if got := got or await take((least, usual)):
            return got
        raise self._out_of_budget(least)

    def _out_of_budget(self, cost: float) -> ModelError:
        budget = self.budget
        assert budget
        period = f" a {self.grants.period}" if budget.ends_at < NEVER else ""
        limit = f"this key's budget of ${budget.limit:g}{period}"
        if budget.may_yet_have(cost):
            return over_limit(f"What is left of {limit} is reserved for its requests in flight.")
        message = f"This request could cost ${cost:.4g}, which is more than is left of {limit}."
        error = over_limit(message, until=budget.ends_at)
        error.kind = "budget"
        return error


def over_limit(message: str, status: int = 429, *, until: float = 0.0) -> ModelError:
    seconds = min(max(math.ceil(until - time.time()), 1), 86400)
    return ModelError(message, "limit", status=status, retry_after=seconds)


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
