"""Every key's account, and the usage that is on its way to the store."""

import asyncio
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cameleer_llm.accounts.allowance import NEVER, REFUSAL_SECONDS, Allowance, Reservation, end_of
from cameleer_llm.core.errors import ModelError
from cameleer_llm.store import Store, StoreError, Transaction, access_keys, traffic, usage
from cameleer_llm.store.access_keys import Grants
from cameleer_llm.store.allowances import Terms, budget_name
from cameleer_llm.store.traffic import Traffic
from cameleer_llm.store.usage import Totals

log = logging.getLogger("cameleer")

WRITE_EVERY_SECONDS = 0.5
WAIT_FOR_BUDGET_SECONDS = 20.0
MAX_SERIES = 10_000
"""Pairs of key and model. A client can name any number of models, so the rest count as "other"."""


def over_limit(message: str, retry_after: float, status: int = 429) -> ModelError:
    return ModelError(message, "limit", status=status, retry_after=max(math.ceil(retry_after), 1))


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
            raise over_limit(f"This key may have {slots.limit:,} request(s) in flight at once.", 1)
        self.in_flight += 1
        try:
            if (rate := self.requests) and not rate.take_now(1) and not await rate.take(1):
                raise over_limit(
                    f"This key may make {rate.limit:,} request(s) a minute.", rate.ends_at - time.time()
                )
        except BaseException:
            self.leave(slot)
            raise
        return slot

    def leave(self, slot: Reservation | None) -> None:
        self.in_flight -= 1
        if slot and self.slots:
            self.slots.settle(slot, 0)

    async def share_of_budget(
        self, worst: float, returnable: float, least: float, usual: float
    ) -> Reservation | None:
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
        return got or await take((least, usual))

    def out_of_budget(self, worst_case: float) -> ModelError:
        assert self.budget
        limit = f"budget of ${self.budget.limit:g}" + (
            f" a {self.grants.period}" if self.budget.ends_at < NEVER else ""
        )
        if self.budget.may_yet_have(worst_case):
            return over_limit(
                f"What is left of this key's {limit} is reserved for its requests in flight.", 1
            )
        message = (
            f"This request could cost ${worst_case:.4g}, which is more than is left of this key's {limit}."
        )
        error = over_limit(message, min(self.budget.ends_at - time.time(), 86400))
        error.kind = "budget"
        return error


class Books:
    def __init__(self, store: Store) -> None:
        self.accounts: dict[str, Account] = {"": Account(store, "", Grants())}
        self.counts_everyone = False
        """A server does. Without one, a call with no key is not counted, and so needs no store."""
        self._store = store
        self._unwritten: defaultdict[tuple[str, str], Traffic] = defaultdict(Traffic)
        self._written: defaultdict[tuple[str, str], Totals] = defaultdict(Totals)
        self._batch: dict[tuple[str, str], Traffic] = {}
        self._name, self._batches = os.urandom(8).hex(), 0
        self._writer: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def open_account(self, name: str, grants: Grants) -> Account:
        """A key's grants never change, so its account is made once."""
        if name not in self.accounts:
            self.accounts[name] = Account(self._store, name, grants)
            self._keep_writing()
        return self.accounts[name]

    async def find_account(self, name: str) -> Account:
        """For a run that goes on in its caller's absence."""
        key = await self._store.read(access_keys.find, name)
        return self.open_account(name, key.granted if key else Grants())

    def totals_of(self, key: str, model: str) -> Traffic:
        series = key, model
        if series not in self._unwritten:
            self._keep_writing()
            if series not in self._written and len(self._written) + len(self._unwritten) >= MAX_SERIES:
                series = key, "other"
        return self._unwritten[series]

    def since_start(self) -> dict[tuple[str, str], Totals]:
        both: defaultdict[tuple[str, str], Totals] = defaultdict(Totals)
        for series, totals in (*self._written.items(), *self._unwritten.items()):
            both[series].add(totals)
        return {series: totals for series, totals in both.items() if totals.calls or totals.hits}

    def _keep_writing(self) -> None:
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_until_closed())

    async def _write_until_closed(self) -> None:
        is_last = has_failed = False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), WRITE_EVERY_SECONDS)
            is_last = self._closing.is_set()
            try:
                await self._write_usage()
                for account in list(self.accounts.values()):
                    for allowance in account.allowances:
                        await allowance.tidy(leaving=is_last)
                has_failed = False
            except StoreError as error:
                if is_last or not has_failed:
                    log.error("Usage cannot be written%s: %s", "" if is_last else " yet", error)
                has_failed = True

    async def _write_usage(self) -> None:
        await self._send_batch()  # One that failed goes again as it was, before anything joins it.
        if self._unwritten:
            self._batch, self._unwritten = self._unwritten, defaultdict(Traffic)
            self._batches += 1
            for series, totals in self._batch.items():
                self._written[series].add(totals)
            await self._send_batch()

    async def _send_batch(self) -> None:
        if self._batch:
            await self._store.run_unsynced(_add_once, self._name, self._batches, self._batch)
            self._batch = {}

    async def close(self) -> None:
        self._closing.set()
        if self._writer:
            await self._writer


def _add_once(tx: Transaction, writer: str, number: int, batch: dict[tuple[str, str], Traffic]) -> None:
    if usage.is_new_batch(tx, writer, number):
        traffic.add(tx, batch)
