"""What the store promises, on both databases."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from cameleer_llm import CallError, ConfigError
from cameleer_llm.store import (
    LeaseLost,
    StoreError,
    access_keys,
    allowances,
    audit,
    backlog,
    calls,
    keys,
    migration,
    runs,
    sagas,
    usage,
)
from cameleer_llm.store.schema import MIGRATIONS

KEY = keys.Key("orders#1", "request-1")
NODES = 5


@pytest.fixture
def store(open_store, url):
    return open_store(url)


@pytest.fixture
def race(open_store, url):
    """Runs a query on several nodes at once. Each dawdles before it commits, so that they overlap."""
    nodes = [open_store(url) for _ in range(NODES)]

    def dawdling(tx, query, number):
        result = query(tx, number)
        time.sleep(0.005)
        return result

    def race(query):
        each = (node.run(dawdling, query, number) for number, node in enumerate(nodes))
        return asyncio.gather(*each, return_exceptions=True)

    return race


def claim(tx, identity, owner="me", *, key=None, status="approved", lease=60, run_id=None):
    asked = calls.CallRow(
        identity, "pay", "{}", "d", identity, "all", "", run_id, key, None, None, 0.001, status
    )
    return calls.claim(tx, asked, calls.Claimant(owner, lease, False, (), None))[0]


async def test_nodes_that_start_together_migrate_once(race):
    versions = await race(lambda tx, _: tx.rows("SELECT version FROM store_format ORDER BY version"))
    assert versions == [[(number + 1,) for number in range(len(MIGRATIONS))]] * NODES


async def test_a_migration_may_take_longer_than_a_query(store, open_store, url, monkeypatch):
    await store.run(sagas.due)

    def slow_statements():
        time.sleep(0.6)
        yield "CREATE TABLE later (id INTEGER)"

    monkeypatch.setattr(migration, "MIGRATIONS", [*MIGRATIONS, slow_statements()])
    monkeypatch.setattr(backlog, "WAIT_SECONDS", 0.2)
    assert await open_store(url).read(lambda tx: tx.rows("SELECT * FROM later")) == []


async def test_a_newer_format_is_refused(store, open_store, url):
    await store.run(lambda tx: tx.change("INSERT INTO store_format VALUES (999)"))
    with pytest.raises(StoreError, match=r"has format 999.*Upgrade"):
        await open_store(url).run(sagas.due)


async def test_transactions_behave_as_if_serial_and_a_failed_one_leaves_nothing(store, race):
    def add_if_fewer_than_twelve(tx, _):
        [(count,)] = tx.rows("SELECT COUNT(*) FROM audit")
        audit.record(tx, "counted", "pay", None, None, str(count))
        if count >= 12:
            raise OverflowError

    for _ in range(4):
        assert {type(each) for each in await race(add_if_fewer_than_twelve)} <= {type(None), OverflowError}
    assert sorted(int(entry.actor) for entry in await store.read(audit.page)) == list(range(12))


async def test_the_ledger_starts_a_call_once_and_replays_it(store, race):
    for name, query in {
        "one identity": lambda tx, node: claim(tx, "call", str(node)),
        "one key": lambda tx, node: claim(tx, f"asker-{node}", str(node), key="order-1"),
    }.items():
        verdicts = await race(query)
        assert Counter(verdicts) == {"start": 1, "busy": NODES - 1}, name
        [running] = [call for call in await store.run(calls.recent, 9) if call.status == "running"]
        await store.run(calls.settle, running.id, str(verdicts.index("start")), "done", "Paid", None)
        assert await race(query) == ["replay"] * NODES, name


async def test_an_approval_is_decided_once(store, race):
    assert await store.run(claim, "call", status="awaiting") == "waiting"
    decided = await race(
        lambda tx, node: calls.approve(tx, "call", "ana") if node % 2 else calls.deny(tx, "call", "bo", "No")
    )
    assert Counter(map(type, decided)) == {calls.CallRow: 1, CallError: NODES - 1}


async def test_a_call_whose_lease_ran_out_is_unknown_and_its_worker_cannot_write(store):
    assert [await store.run(claim, "call", owner, lease=0) for owner in ("dead", "next")] == [
        "start",
        "waiting",
    ]
    with pytest.raises(LeaseLost):
        await store.run(calls.settle, "call", "dead", "done", "Paid", None)
    assert [call.status for call in await store.run(calls.pending)] == ["unknown"]
    assert [entry.event for entry in await store.read(audit.page)] == ["asked", "started", "unknown"]


async def test_a_run_has_one_holder_is_woken_by_a_decision_and_expires(store, race):
    run_id = "".join(chr(0x20000 + 7919 * number % 40000) for number in range(500))  # The longest, in bytes.

    def park(tx):
        runs.begin(tx, run := runs.RunRow(run_id, "step", "", "f", "{}"), "first", 60)
        runs.append(tx, run_id, 0, ["turn", "result"])
        claim(tx, "call", status="awaiting", run_id=run_id)
        runs.park(tx, run, can_go_on=False)

    await store.run(park)
    assert await store.run(runs.due, ["step"], 10) == []
    await store.run(calls.deny, "call", "ana", "No")
    assert [run.id for run in await store.run(runs.due, ["step", "other"], 10)] == [run_id]
    taken = await race(lambda tx, node: runs.take(tx, runs.find(tx, run_id), str(node), 60))
    assert sorted(taken) == [False] * (NODES - 1) + [True]
    with pytest.raises(LeaseLost):
        await store.run(lambda tx: runs.held(tx, runs.find(tx, run_id), "first"))
    assert [entry for entry, _ in await store.read(runs.entries, run_id)] == ["turn", "result"]
    assert [len(await store.read(runs.recent, status, 9)) for status in (None, "waiting", "failed")] == [
        1,
        1,
        0,
    ]

    def expire(tx):
        (run := runs.find(tx, run_id)).update(tx, owes_result=0)
        runs.finish(tx, run, "completed", None, 0)
        runs.expire(tx)
        calls.expire(tx)
        return runs.find(tx, run_id), runs.entries(tx, run_id), calls.find(tx, "call")

    assert await store.run(expire) == (None, [], None)


async def test_a_saga_has_one_holder_and_frees_its_keys(store, race):
    saga = sagas.Saga(
        "s", "route", "running", [sagas.SagaStep(0, "undo", None, {"id": 7})], [KEY], owner="paused"
    )
    await store.run(keys.claim, KEY, None)
    await store.run(sagas.begin, saga, 0)
    [taken] = filter(None, await race(lambda tx, node: sagas.take(tx, "s", str(node), 60)))
    assert taken.steps == saga.steps
    with pytest.raises(LeaseLost):
        await store.run(sagas.finish, saga, release_keys=True)
    await store.run(sagas.finish, taken, release_keys=True)
    assert (await store.read(sagas.unfinished), await store.read(keys.is_claimed, KEY)) == ([], False)


async def test_a_key_is_claimed_once_and_comes_free_only_by_its_ttl_or_its_holder(store, race):
    [proof] = filter(None, await race(lambda tx, _: keys.hold(tx, KEY, 60)))
    await store.run(keys.release, KEY, proof + 1)
    await store.run(keys.extend, KEY, proof, 0.001)
    await asyncio.sleep(0.01)
    assert [await store.run(keys.claim, KEY, None) for _ in range(2)] == [True, False]
    with pytest.raises(LeaseLost):
        await store.run(keys.extend, KEY, proof, None)
    await store.run(keys.release, KEY)
    assert await store.read(keys.oldest_in, KEY.repository) is None


async def test_an_access_key_is_made_once_and_revoked(store, race):
    made = await race(lambda tx, _: access_keys.create(tx, "ada", access_keys.Grants(budget=1.5)))
    assert Counter(map(type, made)) == {str: 1, ConfigError: NODES - 1}
    await store.run(access_keys.revoke, "ada")
    assert (await store.read(access_keys.find, "ada")).granted.budget == 1.5
    assert await store.read(access_keys.revision) == (1, 1)


async def test_nodes_together_take_no_more_than_the_budget(race):
    terms = allowances.Terms("budget ada", 1.0, lambda now: 1e18)

    def take(tx, node):
        mine = allowances.Holding(str(node), terms.name, 0.0)
        return allowances.trade(tx, terms, mine, 0.0, allowances.Want(0.375, or_else=0.375)).amount

    assert sorted(await race(take)) == [0, 0, 0.25, 0.375, 0.375]


async def test_usage_adds_up_in_plain_numbers_and_sorts_by_bytes(store, race):
    totals = usage.Totals(calls=1, input_tokens=2**40, cost=0.25)
    batch = {("ada", "m"): totals, ("Bob", "m"): totals}
    assert await race(lambda tx, _: usage.add(tx, batch)) == [None] * NODES
    summed = await store.read(usage.summed, 0, None)
    assert list(summed) == [("Bob", "m"), ("ada", "m")]
    assert repr(summed["ada", "m"]) == repr(usage.Totals(calls=NODES, input_tokens=NODES * 2**40, cost=1.25))
    assert list(await store.read(usage.summed, 0, "ada")) == [("ada", "m")]


async def test_a_keys_use_is_what_its_totals_come_to(store):
    totals = usage.Totals(*(2**n for n in range(len(usage.COUNTS))))
    await store.run(usage.add, {("ada", "m"): totals, ("bob", "m"): totals})
    assert await store.read(usage.of_key, "ada", 2) == (totals.answers, totals.cost, totals.saved)
    assert await store.read(usage.of_key, "nobody", 2) == (0, 0, 0)


async def test_usage_since_any_hour_counts_each_later_call_once(store):
    hours = range(20, 75)

    def call_each_hour(tx):
        for hour in hours:
            then = SimpleNamespace(now=hour * 3600 + 1.0, write=tx.write)
            usage.add(then, {("ada", "m"): usage.Totals(calls=1)})

    def calls_since_each(tx):
        return [usage.summed(tx, hour * 3600 + 1800, None)["ada", "m"].calls for hour in hours]

    await store.run(call_each_hour)
    assert await store.read(calls_since_each) == [hours.stop - hour for hour in hours]


async def test_a_statement_works_again_after_a_rollback_and_with_values_of_other_types(store):
    def echo(tx, value, fails):
        [(found,)] = tx.rows("SELECT ?", value)
        if fails:
            tx.rows("SELECT nothing FROM nowhere WHERE 1 = ?", 1)
        return found

    for value in [1, 0.1 + 0.2, "1", None, -(2**63), float("inf"), "é" * 30_000] * 2:
        with pytest.raises(StoreError):
            await store.run(echo, value, True)
        assert repr(await store.run(echo, value, False)) == repr(value)


async def test_any_text_can_be_recorded_and_looked_for(store):
    await store.run(claim, "call")
    await store.run(calls.settle, "call", "me", "failed", None, "a\0b \ud83d 駱駝 🐪 100% '?' $1")
    assert (await store.run(calls.find, "call")).note == "a\\x00b \\ud83d 駱駝 🐪 100% '?' $1"
    assert await store.read(runs.find, "\0\udc80") is None
    assert await store.read(lambda tx: tx.rows("SELECT 'why?', '5%', ?", "?")) == [("why?", "5%", "?")]
