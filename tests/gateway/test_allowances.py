"""Workers that share a limit. One that dies is one that is never called again."""

import asyncio
import random
from datetime import UTC, datetime

import pytest

from cameleer_llm.accounts.account import NEVER, end_of
from cameleer_llm.accounts.allowance import Allowance
from cameleer_llm.accounts.books import Books
from cameleer_llm.store import Store, StoreError, allowances, usage
from cameleer_llm.store.allowances import Terms, budget_name


class Unreliable:
    """A store that may fail before a write, or after it."""

    def __init__(self, store):
        self.store, self.fails = store, lambda: None

    async def run(self, *query):
        if (when := self.fails()) == "before":
            raise StoreError("down")
        result = await self.store.run(*query)
        if when == "after":
            raise StoreError("the answer was lost")
        return result

    run_unsynced = run


@pytest.fixture
async def store():
    store = Store("memory:")
    yield store
    await store.close()


def worker(store, limit, period_end=lambda now: NEVER):
    return Allowance(store, Terms(budget_name("team"), limit, period_end))


async def let_leases_run_out(store):
    await store.run(lambda tx: tx.change("UPDATE holdings SET due_at = ?", tx.now - 1))


async def test_a_slice_that_others_use_up_at_once_is_not_the_end_of_the_budget(store):
    budget = worker(store, 1e9)
    asking, crowds = asyncio.create_task(budget.take(1)), 0
    while not asking.done():
        if not crowds and budget.take_now(1):
            crowds += 1
            while budget.take_now(1):
                pass
        await asyncio.sleep(0)
    assert asking.result().amount == 1


async def test_what_one_worker_did_not_use_is_there_for_the_next_call_on_another(store):
    one, other = worker(store, 1), worker(store, 1)
    for each in (one, other) * 3:
        each.settle(await each.take(0.9), 0.01)
    for each in (one, other):
        await each.tidy(leaving=True)
    assert await store.read(allowances.spent, "team") == pytest.approx(0.06)


async def test_a_dead_workers_reservation_goes_back_as_far_as_it_cannot_have_been_used(store):
    dead, heir = worker(store, 10), worker(store, 10)
    assert await dead.take(9, returnable=8)
    assert await heir.take(5) is None
    await heir.tidy(leaving=True)
    await let_leases_run_out(store)
    assert await store.read(allowances.spent, "team") == pytest.approx(1)
    assert (await worker(store, 10).take(10, or_between=(1, 10))).amount >= 8


async def test_a_worker_that_was_only_paused_still_has_its_use_counted(store):
    paused, heir = worker(store, 10), worker(store, 10)
    call = await paused.take(9, returnable=8)
    await let_leases_run_out(store)
    heir.settle(await heir.take(8.5), 8.5)
    paused.settle(call, 0.5)
    assert paused.take_now(2) is None
    assert await paused.take(2) is None
    for each in (paused, heir):
        await each.tidy(leaving=True)
    assert await store.read(allowances.spent, "team") == pytest.approx(9)


async def test_the_slice_in_hand_serves_while_the_store_is_down(store):
    link = Unreliable(store)
    budget = worker(link, 10_000)
    budget.settle(await budget.take(1), 1)
    link.fails = lambda: "before"
    assert sum(budget.take_now(1) is not None for _ in range(100)) == 20
    with pytest.raises(StoreError):
        await budget.take(1)


async def test_a_cancelled_caller_takes_nothing(store):
    slots = worker(store, 1)
    asking = asyncio.create_task(slots.take(1, 1))
    await asyncio.sleep(0)
    asking.cancel()
    async with asyncio.timeout(5):
        while not await slots.take(1, 1):
            await asyncio.sleep(0.02)


async def test_a_new_period_starts_afresh_and_owes_what_the_last_one_overran(store):
    tokens = worker(store, 100, lambda now: now + 60)
    call = await tokens.take(100)
    await store.run(lambda tx: tx.change("UPDATE allowances SET ends_at = 1"))
    tokens.ends_at = 0
    assert await tokens.take(10)
    tokens.settle(call, 150)
    assert (await tokens.take(100, or_between=(1, 100))).amount == pytest.approx(40)


@pytest.mark.parametrize(
    ("period", "end"), [("day", "2028-02-29"), ("week", "2028-03-06"), ("month", "2028-03-01")]
)
def test_periods_are_the_calendars(period, end):
    monday = datetime(2028, 2, 28, 23, 59, tzinfo=UTC).timestamp()
    assert end_of(period, monday) == datetime.fromisoformat(end).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize("seed", range(8))
async def test_no_mix_of_lost_writes_and_pauses_overruns_or_leaks(store, seed, monkeypatch):
    monkeypatch.setattr("cameleer_llm.accounts.allowance.GIVE_BACK_SECONDS", 0.0002)
    monkeypatch.setattr("cameleer_llm.accounts.allowance.REFUSAL_SECONDS", 0.001)
    dice, link, limit, spent = random.Random(seed), Unreliable(store), 100, 0.0
    link.fails = lambda: dice.choice(["before", "after", *[None] * 8])
    workers = [worker(link, limit) for _ in range(3)]

    async def calls(budget):
        nonlocal spent
        for _ in range(100):
            firm, returnable = dice.uniform(0, 1), dice.choice([0, 3])
            try:
                if call := budget.take_now(firm + returnable, returnable) or await budget.take(
                    firm + returnable, returnable, (0.05, firm + 0.05)
                ):
                    await asyncio.sleep(0)
                    used = dice.uniform(0.5, 1) * (call.amount - call.returnable)
                    spent += used
                    budget.settle(call, used)
                if dice.random() < 0.1:
                    await budget.tidy()
                    await let_leases_run_out(store)
            except StoreError:
                await asyncio.sleep(0.001)

    await asyncio.gather(*map(calls, workers * 3))
    link.fails = lambda: None
    for each in workers:
        await each.tidy(leaving=True)
    assert 0.8 * limit < spent <= limit
    assert await store.read(allowances.spent, "team") == pytest.approx(spent)


async def test_a_refusal_is_remembered_only_for_those_who_ask_as_much(store, monkeypatch):
    monkeypatch.setattr("cameleer_llm.accounts.allowance.REFUSAL_SECONDS", 60)
    budget = worker(store, 5)
    assert await budget.take(10) is None
    for _ in range(2):  # What it had in hand goes back.
        await budget.tidy()
    assert (await budget.take(10, or_between=(0.1, 2))).amount == 2
    assert await budget.take(1)
    assert await budget.take(3) is None


async def test_a_worker_that_cannot_have_what_it_needs_leaves_the_rest_to_others(store, monkeypatch):
    one, other = worker(store, 5), worker(store, 5)
    monkeypatch.setattr(one, "_give_back_soon", lambda: None)
    assert await one.take(10) is None
    assert (await one.take(10, or_between=(0.1, 1))).amount == 1
    assert await other.take(4)


async def test_usage_counts_once_however_its_writes_fail(store, monkeypatch):
    monkeypatch.setattr("cameleer_llm.accounts.books.WRITE_EVERY_SECONDS", 0.001)
    link, failures = Unreliable(store), ["after", "before", None, "after", "after", None, "before"]
    link.fails = lambda: failures.pop() if failures else None
    books, calls = Books(link), 0
    async with asyncio.timeout(10):
        while failures:
            books.totals_of("team", "m").calls += 1
            calls += 1
            await asyncio.sleep(0.001)
    await books.close()
    assert (await store.read(usage.summed, 0, None))["team", "m"].calls == calls
