"""The contract, a sentence to a test. Those about routes and HTTP are in the files for those."""

import asyncio
import dataclasses
import enum
import sqlite3
import threading
import time
from contextlib import closing
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pydantic
import pytest

from cameleer_llm import CallError, Model, RunError, StoreError, ToolContext, ToolError, tool
from cameleer_llm.agent.envelope import Envelope, Origin
from cameleer_llm.agent.outcomes import digest
from cameleer_llm.agent.plain import plain
from cameleer_llm.store import Store, audit, calls, runs
from cameleer_llm.store.leases import Lease
from cameleer_llm.store.sqlite import Sqlite
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.agent.common import REFUND, Payments, calling, once_then_done, results
from tests.models.common import until

STATE = Path(".cameleer/state.db")
OTHER_AMOUNT = ("refund", {"order_id": "EU-1", "amount": 99})


def on_disk(sql):
    with closing(sqlite3.connect(STATE)) as connection, connection:
        return connection.execute(sql).fetchall()


async def events(support):
    return [entry.event for entry in await support.store.run(audit.page)]


# 1. Claim first


async def test_a_tool_is_taken_to_have_effects_unless_marked_read_only_and_those_just_run(sim, agent):
    sim.default = once_then_done(REFUND)
    await agent(Payments().tool(read_only=True)).run("Go", context={"user": "u1"})
    assert list(Path().iterdir()) == []
    await agent(Payments().tool()).run("Go")
    assert on_disk("SELECT status FROM calls") == [("done",)]


async def test_the_claim_is_synced_before_the_tool_starts_and_the_result_before_the_model_sees_it(
    sim, agent, monkeypatch
):
    story, transact = [], Sqlite.transact

    def spy(database, query, mode):
        result = transact(database, query, mode)
        if database._connection.execute("PRAGMA synchronous").fetchone() == (2,):
            story.append(("synced", *on_disk("SELECT status FROM calls")[0]))
        return result

    monkeypatch.setattr(Sqlite, "transact", spy)
    sim.script(calling(("act", {})), lambda request: story.append("model") or "Done")
    await agent(tool(lambda: story.append("tool"), name="act")).run("Go", run_id="named")
    assert story == [("synced", "running"), "tool", ("synced", "done"), "model"]  # Nothing else needs a sync.


@pytest.mark.parametrize("run_id", [None, "named"])
async def test_the_turn_is_on_disk_before_any_of_its_effects_starts(sim, agent, run_id):
    sim.default = once_then_done(("act", {}), ("act", {}))
    act = tool(lambda: on_disk("SELECT COUNT(*) FROM run_entries WHERE position = 0")[0][0], name="act")
    assert [each.output.value for each in (await agent(act).run("Go", run_id=run_id)).calls] == [1, 1]


async def test_a_repeat_gets_the_recorded_result_flagged_as_a_replay(sim, agent):
    payments = Payments()
    sim.script(calling(REFUND), calling(("refund", {"amount": 10.0, "order_id": "EU-1"})))
    run = await agent(payments.tool(key="order_id")).run("Go")
    assert [(each.output.value, each.replayed) for each in run.calls] == [
        ({"receipt": "r-1"}, False),
        ({"receipt": "r-1"}, True),
    ]
    assert "replay" in results(run)[1].text and len(payments.refunds) == 1


async def test_if_the_store_cannot_record_a_claim_the_tool_does_not_run(sim, agent):
    payments = Payments()
    sim.default = once_then_done(REFUND)
    support = agent(payments.tool())
    await support.store.run(
        lambda tx: tx.change(
            "CREATE TRIGGER full BEFORE INSERT ON calls BEGIN SELECT RAISE(FAIL, 'full'); END"
        )
    )
    for broken in (support, agent(payments.tool(), store=f"sqlite:///{STATE}/not-a-folder.db")):
        with pytest.raises(StoreError):
            await broken.run("Go")
    assert payments.refunds == []


# 2. Identity


async def test_a_call_is_its_tool_turn_and_position_though_providers_call_ids_repeat(sim, agent):
    payments = Payments()
    call = '{"id": "call_0", "function": {"name": "refund", "arguments": "{\\"order_id\\": \\"A\\", \\"amount\\": 1}"}}'
    twice = Verbatim(
        f'{{"id": "same", "choices": [{{"message": {{"tool_calls": [{call}, {call}]}}, "finish_reason": "stop"}}]}}'
    )
    sim.script(twice, twice)
    await agent(payments.tool(), model=sim.endpoint("openai-chat", "llama")).run("Go")
    assert len(set(payments.keys)) == 4


async def test_a_retried_turn_never_repeats_an_effect(sim, agent):
    payments = Payments()
    sim.script(Answer(tool_calls=[REFUND], then="cut"), calling(REFUND), Fault(503), "Done")
    assert ((await agent(payments.tool()).run("Go")).text, len(payments.refunds)) == ("Done", 1)


@pytest.mark.parametrize("sharing", [{"response_cache": "exact"}, {"coalesce": True}])
@pytest.mark.parametrize(
    ("first", "second", "effects"),
    [
        ({}, {}, 1),
        ({"context": {"a": 1, "b": 2}}, {"context": {"b": 2, "a": 1}}, 1),
        ({"context": {"user": "u1"}}, {"context": {"user": "u2"}}, 2),
        ({"run_id": "a"}, {"run_id": "b"}, 2),
        ({"deps": "db"}, {"deps": "db"}, 2),
    ],
)
async def test_a_cached_or_coalesced_turn_makes_one_effect_for_each_scope(
    sim, agent, sharing, first, second, effects
):
    payments = Payments()
    sim.default = once_then_done(REFUND, delay=0.3 if "coalesce" in sharing else 0)
    support = agent(payments.tool(), model=Model(sim.endpoint("anthropic"), **sharing))
    both = (support.run("Go", **first), support.run("Go", **second))
    one, two = await asyncio.gather(*both) if "coalesce" in sharing else [await each for each in both]
    assert one.turns[0].turn_id == two.turns[0].turn_id
    assert (len(payments.refunds), len({results(run)[0].text for run in (one, two)})) == (effects, effects)


async def test_two_gateway_keys_never_share_an_effect_or_a_result():
    payments, envelope = Payments(), Envelope(Store("memory:"))
    refund = payments.tool()
    outcomes = [
        await envelope.call(refund, REFUND[1], Origin(caller), "one turn") for caller in ("a", "b", "a")
    ]
    assert [each.output.value["receipt"] for each in outcomes] == ["r-1", "r-2", "r-1"]


async def test_context_is_stored_json_and_live_objects_go_in_deps(sim, agent):
    seen = []
    sim.default = once_then_done(("act", {}))
    act = tool(lambda: None, name="act", approval=lambda call: seen.append((call.context, call.deps)) or True)
    with pytest.raises(RunError, match="Live objects go in deps"):
        await agent(act).run("Go", context={"db": object()})
    await agent(act).run("Go", run_id="r", context={"ids": (1, 2)}, deps="old")
    with pytest.raises(RunError, match="Pass them again"):
        await agent(act).resume("r")
    await agent(act).resume("r", deps="new")
    assert seen == [({"ids": [1, 2]}, "old"), ({"ids": [1, 2]}, "new")]


def two_orders(*members):
    """Equal sets that give their members in other orders, as two processes' would."""

    def giving(order):
        return type("Shuffled", (frozenset,), {"__iter__": lambda _: iter(order)})(members)

    return giving(members), giving(members[::-1])


async def test_a_set_in_the_context_is_the_same_scope_in_any_process(sim, agent):
    payments, sim.default = Payments(), once_then_done(REFUND)
    for roles in two_orders("buyer", "admin", 7, None):
        run = await agent(payments.tool()).run("Go", run_id="named", context={"users": [{"roles": roles}]})
    assert (run.status, len(payments.refunds)) == ("completed", 1)


class Basket(pydantic.BaseModel):
    items: Any = pydantic.Field(serialization_alias="things")
    model_config = pydantic.ConfigDict(serialize_by_alias=True)


Size = enum.Enum("Size", "small large")


@dataclasses.dataclass
class Cart:
    items: Any


@pytest.mark.parametrize(
    "holding",
    [
        lambda items: items,
        lambda items: {1: (items,)},
        lambda items: Cart(Basket(items=items)),
        pydantic.RootModel[Any],
        msgspec.defstruct("Box", [("all_items", Any)], rename="camel"),
    ],
)
@pytest.mark.parametrize("members", [("b", "a"), (1, "a"), (frozenset("b"), frozenset("a")), tuple(Size)])
async def test_a_set_in_a_key_or_a_default_is_the_same_action_in_any_process(holding, members):
    envelope, outcomes = Envelope(Store("memory:")), []
    for number, items in enumerate(two_orders(*members)):

        def pack(box: Any = holding(items), copy: int = 0) -> None: ...  # noqa: B008

        asked = {"copy": 0} if number else {}  # Spelled otherwise, so the defaults are compared too.
        outcomes.append(await envelope.call(tool(pack, key="box"), asked, Origin(), str(number)))
    await envelope.drain()
    assert [(each.status, each.replayed) for each in outcomes] == [("done", False), ("done", True)]


def test_a_key_with_a_set_keeps_the_identity_that_stores_have():
    assert (
        digest(plain([{"b", "a"}, {10, 9}, {Decimal(10), Decimal(9)}, 1.0]))
        == "03084b81b4223e9342cf467f66a9258b"
    )


# 3. A declared key


async def test_a_declared_key_holds_across_runs_and_callers(sim, agent):
    payments = Payments()
    sim.default = once_then_done(REFUND)
    done = await asyncio.gather(
        *(agent(payments.tool(key="order_id")).run("Go", run_id=f"r{n}") for n in range(6))
    )
    assert len(payments.refunds) == 1 and all("r-1" in results(run)[0].text for run in done)


async def test_a_declared_key_may_name_context_fields(sim, agent):
    payments = Payments()
    sim.default = once_then_done(REFUND)
    support = agent(payments.tool(key=["order_id", "context.shop"]))
    done = [
        await support.run("Go", context=context) for context in ({"shop": 1}, {"shop": 2}, {"shop": 1}, {})
    ]
    assert len(payments.refunds) == 2 and "context.shop identifies this action" in results(done[3])[0].text


async def test_the_same_key_with_other_arguments_is_a_conflict_that_the_model_is_told_of(sim, agent):
    payments = Payments()
    sim.script(calling(REFUND), calling(OTHER_AMOUNT))
    run = await agent(payments.tool(key="order_id")).run("Go")
    assert (run.calls[1].status, payments.refunds) == (
        "conflict",
        [("EU-1", 10)],
    ) and b"Conflict" in sim.requests[2].raw


async def test_another_gateway_key_or_context_hears_already_done_without_the_result():
    payments, envelope = Payments(), Envelope(Store("memory:"))
    refund = payments.tool(key="order_id")
    first = await envelope.call(refund, REFUND[1], Origin("a", {"user": 1}), "turn 1")
    for origin in (Origin("b", {"user": 1}), Origin("a", {"user": 2})):
        outcome = await envelope.call(refund, REFUND[1], origin, "turn 2")
        assert (
            "already done" in outcome.output.text
            and "r-1" not in repr(outcome)
            and outcome.call_id != first.call_id
        )
    assert len(payments.refunds) == 1


async def test_denial_tool_error_and_compensation_release_the_key_and_the_next_attempt_gets_a_new_one(
    sim, agent
):
    payments = Payments(ToolError("The card was declined."))
    sim.default = once_then_done(REFUND)
    support = agent(payments.tool(key="order_id", approval=True, compensate=lambda: None))
    outcomes, ids = [], []
    for name, decide in [
        ("denied", support.deny),
        *((name, support.approve) for name in ("error", "undone", "last")),
    ]:
        ids.append((await support.run("Go", run_id=name)).pending[0].id)
        await decide(ids[-1])
        outcomes.append((await support.resume(name)).calls[0].status)
        if name == "undone":
            await support.rollback(name)
    assert outcomes == ["denied", "failed", "done", "done"]
    assert payments.keys == ids[1:] and len(set(ids)) == 4


async def test_a_key_expires_only_by_an_explicit_ttl(sim, agent):
    sim.default = once_then_done(REFUND)
    for ttl, effects in ((None, 1), ("1h", 2)):
        payments = Payments()
        for _ in range(2):
            support = agent(payments.tool(key="order_id", key_ttl=ttl), store=f"sqlite:///{effects}.db")
            await support.run("Go")
            await support.run("Go")
            await years_pass(support.store)
        assert len(payments.refunds) == effects


async def years_pass(store):
    def age(tx):
        tx.change("UPDATE calls SET ended_at = ended_at - 1e8, expires_at = expires_at - 1e8")
        tx.change("UPDATE runs SET expires_at = expires_at - 1e8")
        runs.expire(tx)
        calls.expire(tx)

    await store.run(age)


async def test_old_finished_runs_expire_but_not_waiting_ones(sim, agent):
    sim.default = once_then_done(REFUND)
    await agent(Payments().tool()).run("Go", run_id="finished")
    support = agent(Payments().tool(approval=True))
    await support.run("Go", run_id="waiting")
    await years_pass(support.store)
    assert (
        on_disk("SELECT DISTINCT run_id FROM run_entries") == on_disk("SELECT id FROM runs") == [("waiting",)]
    )
    assert on_disk("SELECT status FROM calls") == [("awaiting",)] and "done" in await events(support)


async def test_expiry_happens_by_itself(sim, agent):
    await agent(retention="1ms").run("Go", run_id="old")
    await asyncio.sleep(0.01)
    await agent().run("Go", run_id="new")
    await until(lambda: on_disk("SELECT id FROM runs") == [("new",)])


# 4. Unknown is not failed


async def test_tool_error_asserts_that_nothing_happened_and_goes_to_the_model(sim, agent):
    sim.default = once_then_done(REFUND)
    run = await agent(Payments(ToolError("The card was declined.")).tool()).run("Go")
    assert (run.status, results(run)[0].text, results(run)[0].is_error) == (
        "completed",
        "The card was declined.",
        True,
    )


@pytest.mark.parametrize("fault", [ConnectionError("a secret"), asyncio.CancelledError(), TimeoutError()])
async def test_any_other_exception_leaves_the_outcome_unknown_and_the_run_waits_saying_why_and_how(
    sim, agent, fault
):
    payments = Payments(fault)
    sim.default = once_then_done(REFUND)
    support = agent(payments.tool())
    run = await support.run("Go")
    (pending,) = (await support.resume(run.id)).pending
    assert (run.status, pending.tool, pending.arguments, pending.reason) == ("waiting", *REFUND, "unknown")
    assert f"resolve {pending.id}" in pending.detail and "secret" not in pending.detail
    assert (await support.pending(), len(payments.refunds), sim.count) == ([pending], 1, 1)
    await support.resolve(pending.id, result="Refunded, by hand")
    assert (results(await support.resume(run.id))[0].text, len(payments.refunds)) == ("Refunded, by hand", 1)


async def test_a_person_may_say_that_it_did_not_happen(sim, agent):
    payments = Payments(ConnectionError())
    sim.default = once_then_done(REFUND)
    support = agent(payments.tool())
    run = await support.run("Go")
    with pytest.raises(CallError, match="either"):
        await support.resolve(run.pending[0].id)
    await support.resolve(run.pending[0].id, retry=True, by="ana")
    assert (await support.resume(run.id)).status == "completed" and payments.keys == [run.pending[0].id] * 2
    assert await events(support) == ["asked", "started", "unknown", "resolved", "started", "done"]


async def test_a_timeout_leaves_the_outcome_unknown(sim, agent):
    async def act():
        await asyncio.sleep(30)

    sim.default = once_then_done(("act", {}))
    assert "timeout of 0.05 s" in (await agent(tool(act, timeout="50ms")).run("Go")).pending[0].detail


async def test_a_thread_past_its_timeout_is_not_run_again_and_its_late_result_counts(sim, agent):
    finish, started = threading.Event(), []

    def act():
        started.append(1)
        finish.wait(10)
        return "Late"

    def never_happened():
        raise ToolError

    sim.default = once_then_done(("act", {}))
    support = agent(tool(act, timeout=0.05, reconcile=never_happened), lease=0.3)
    run = await support.run("Go")
    await asyncio.sleep(0.4)
    assert (await support.resume(run.id)).status == "waiting"
    with pytest.raises(CallError, match="still running"):
        await support.resolve(run.pending[0].id, retry=True)
    finish.set()
    await until(lambda: on_disk("SELECT status FROM calls") == [("done",)])
    assert (results(await support.resume(run.id))[0].text, started) == ("Late", [1])


@pytest.mark.parametrize(("faults", "status"), [(2, "completed"), (3, "waiting")])
async def test_the_tool_runs_again_only_if_marked_idempotent_and_with_the_same_key(
    sim, agent, faults, status
):
    payments = Payments(*[ConnectionError()] * faults)
    sim.default = once_then_done(REFUND)
    support = agent(payments.tool(idempotent=True))
    run = await support.run("Go")
    assert (run.status, (await support.resume(run.id)).status) == (status, "completed")
    assert payments.keys == payments.keys[:1] * (faults + 1)


@pytest.mark.parametrize(
    ("finding", "status", "tries"),
    [
        ("Found r-1", "completed", 1),
        (ToolError(), "completed", 2),
        (False, "completed", 2),
        (None, "waiting", 1),
        (OSError(), "waiting", 1),
    ],
)
async def test_else_its_reconcile_hook_decides(sim, agent, finding, status, tries):
    def reconcile(order_id, call):
        assert (order_id, call.idempotency_key) == ("EU-1", payments.keys[0])
        if isinstance(finding, Exception):
            raise finding
        return finding

    payments = Payments(ConnectionError())
    sim.default = once_then_done(REFUND)
    run = await agent(payments.tool(reconcile=reconcile)).run("Go")
    assert (run.status, len(payments.refunds)) == (status, tries)
    assert not isinstance(finding, str) or results(run)[0].text == finding


async def test_asking_again_with_the_same_arguments_and_scope_joins_the_unknown_call(sim, agent):
    payments = Payments(ConnectionError())
    sim.default = once_then_done(REFUND)
    support = agent(payments.tool())
    first, again, other = [await support.run("Go", context={"user": user}) for user in ("u1", "u1", "u2")]
    assert (again.pending, other.status, len(payments.refunds)) == (first.pending, "completed", 2)
    await support.resolve(first.pending[0].id, retry=True)
    assert {(await support.resume(run.id)).status for run in (first, again)} == {"completed"}
    assert len(payments.refunds) == 3


# 5. Nothing restarts or cuts an effect by accident


@pytest.mark.parametrize("leave", ["cancel", "max_time"])
async def test_a_disconnect_never_cancels_a_started_effect(sim, agent, leave):
    story = []

    async def act():
        story.append("began")
        await asyncio.sleep(0.5)
        story.append("ended")

    sim.default = once_then_done(("act", {}))
    caller = asyncio.create_task(
        agent(act, max_time=0.3 if leave == "max_time" else None).run("Go", run_id="r")
    )
    await until(lambda: story)
    if leave == "cancel":
        caller.cancel()
    await asyncio.wait([caller])
    assert ((await agent(act).resume("r")).status, story) == ("completed", ["began", "ended"])


async def test_running_a_finished_run_id_again_returns_its_result(sim, agent):
    payments = Payments()
    sim.default = once_then_done(REFUND)
    first, *repeats = await asyncio.gather(*(agent(payments.tool()).run("Go", run_id="r") for _ in range(4)))
    assert {(run.text, run.usage, run.cost) for run in repeats} == {(first.text, first.usage, first.cost)}
    assert (repeats[0].messages, sim.count, len(payments.refunds)) == (first.messages, 2, 1)
    async with agent().stream("Go", run_id="r") as stream:
        assert [text async for text in stream.text()] == ["Done"]


@pytest.mark.parametrize(
    "change", [{"prompt": "Other"}, {"context": {"user": "u2"}}, {"history": ["Before"]}]
)
async def test_reusing_a_run_id_with_another_prompt_or_context_is_a_conflict(agent, change):
    arguments = {"prompt": "Go", "run_id": "r", "context": {"user": "u1"}}
    await agent().run(**arguments)
    with pytest.raises(RunError, match="another prompt or context"):
        await agent().run(**arguments | change)


# 6. Leases


async def test_calls_and_runs_are_held_by_a_lease_that_a_live_worker_renews(sim, agent):
    started = []

    def act():
        started.append(1)
        time.sleep(1.5)

    sim.default = once_then_done(("act", {}))
    slow = tool(act, idempotent=True)
    both = await asyncio.gather(*(agent(slow, lease=0.5).run("Go", run_id="r") for _ in range(2)))
    assert ({run.status for run in both}, started, sim.count) == ({"completed"}, [1], 2)


async def test_resume_waits_out_a_dead_workers_lease_and_one_that_has_lost_it_cannot_write(
    sim, agent, monkeypatch
):
    wake, started = asyncio.Event(), []

    async def act():
        started.append(time.time())
        await wake.wait()
        return "From the paused worker"

    monkeypatch.setattr(Lease, "_start_renewal", lambda lease, row_id: None)
    sim.default = once_then_done(("act", {}))
    paused = asyncio.create_task(agent(act, lease=0.4).run("Go", run_id="r"))
    await until(lambda: started)
    successor = agent(act)
    run = await successor.resume("r")
    assert time.time() - started[0] > 0.3 and "stopped" in run.pending[0].detail
    await successor.resolve(run.pending[0].id, result="From a person")
    wake.set()
    with pytest.raises(StoreError, match="lease"):
        await paused
    assert (results(await successor.resume("r"))[0].text, len(started)) == ("From a person", 1)


async def test_a_worker_that_has_lost_its_run_starts_no_effect(sim, agent, monkeypatch):
    payments = Payments()
    monkeypatch.setattr(Lease, "_start_renewal", lambda lease, row_id: None)
    sim.script(Answer(tool_calls=[REFUND], delay=1), calling(REFUND))
    paused = asyncio.create_task(agent(payments.tool(), lease=0.1).run("Go", run_id="r"))
    await until(lambda: sim.count)
    await agent(payments.tool()).resume("r")
    with pytest.raises(StoreError, match="lease"):
        await paused
    assert len(payments.refunds) == 1


async def test_a_run_that_is_cut_short_during_its_first_claim_is_let_go(sim, agent, monkeypatch):
    payments, is_claiming, go_on, claim = Payments(), threading.Event(), threading.Event(), calls.claim
    monkeypatch.setattr(calls, "claim", lambda *given: (is_claiming.set(), go_on.wait(60), claim(*given))[2])
    sim.default = once_then_done(REFUND)
    async with agent(payments.tool()) as support:
        running = asyncio.create_task(support.run("Go"))
        await until(is_claiming.is_set)
        running.cancel()
        await asyncio.wait([running])
        go_on.set()
    assert on_disk("SELECT status, owner FROM runs") == [("failed", None)]
    assert (on_disk("SELECT status FROM calls"), len(payments.refunds)) == ([("done",)], 1)


async def test_a_run_that_is_cut_short_while_it_is_opened_is_let_go(agent, monkeypatch):
    is_opening, go_on, find = threading.Event(), threading.Event(), runs.find
    monkeypatch.setattr(runs, "find", lambda *given: (is_opening.set(), go_on.wait(60), find(*given))[2])
    async with agent() as support:
        running = asyncio.create_task(support.run("Go", run_id="r"))
        await until(is_opening.is_set)
        running.cancel()
        await asyncio.sleep(0)
        go_on.set()
        await asyncio.wait([running])
    assert running.cancelled() and on_disk("SELECT status, owner FROM runs") == [("failed", None)]


# 7. Approvals


async def test_approvals_are_bound_to_the_arguments_decided_once_and_survive_restarts(sim, agent):
    payments = Payments()
    sim.script(calling(REFUND, OTHER_AMOUNT), calling(REFUND))
    async with agent(payments.tool(approval=True)) as before:
        small, large = (await before.run("Go", run_id="r")).pending
    after = agent(payments.tool(approval=True))
    await after.deny(large.id, "Too much", by="ana")
    await after.approve(small.id, by="bo")
    for decide in (
        after.approve(large.id),
        after.deny(small.id),
        after.approve(small.id),
        after.approve("call_x"),
    ):
        with pytest.raises(CallError):
            await decide
    run = await after.resume("r")
    assert payments.refunds == [("EU-1", 10)] and "Too much" in results(run)[1].text
    assert run.status == "waiting" and run.pending[0].id != small.id  # A new call needs a new approval.
    decisions = [(entry.event, entry.actor) for entry in await after.store.run(audit.page) if entry.actor]
    assert decisions == [("denied", "ana"), ("approved", "bo")]


async def test_finished_sibling_calls_do_not_run_again_and_finished_turns_are_not_paid_for_again(sim, agent):
    payments, looks = Payments(), []
    look = tool(lambda: looks.append(1), name="look", read_only=True)
    sim.default = once_then_done(("look", {}), REFUND, OTHER_AMOUNT)
    support = agent(look, payments.tool(approval=lambda amount, **_: amount > 50))
    run = await support.run("Go")
    await support.resume(run.id)
    await support.approve(run.pending[0].id)
    assert (await support.resume(run.id)).status == "completed"
    assert (looks, payments.refunds, sim.count) == ([1], [("EU-1", 10), ("EU-1", 99)], 2)
    assert (await events(support)).count("read") == 1


async def test_an_approval_rule_that_fails_asks_a_person(sim, agent):
    sim.default = once_then_done(REFUND)
    assert (await agent(Payments().tool(approval=lambda: 1 / 0)).run("Go")).pending[0].reason == "approval"


async def test_a_run_is_not_resumed_by_an_agent_that_cannot_finish_its_calls(sim, agent):
    def refund(order: str): ...

    sim.default = once_then_done(REFUND)
    run = await agent(Payments(ConnectionError()).tool()).run("Go")
    for changed, complaint in ((agent(), "which this agent lacks"), (agent(refund), "no longer takes")):
        with pytest.raises(RunError, match=complaint):
            await changed.resume(run.id)
    assert on_disk("SELECT status FROM runs") == [("waiting",)]


# Rollback


async def test_rolling_back_compensates_newest_first_and_once(sim, agent):
    undone = []
    sim.script(*(calling(("refund", {"order_id": name, "amount": 1})) for name in "ABC"))
    support = agent(
        Payments().tool(compensate=lambda order_id, result: undone.append((order_id, result["receipt"])))
    )
    await support.run("Go", run_id="r")
    outcomes = await asyncio.gather(support.rollback("r"), support.rollback("r"), support.resume("r"))
    assert undone == [("C", "r-3"), ("B", "r-2"), ("A", "r-1")]
    assert [(run.status, run.rolled_back) for run in outcomes[:2]] == [("failed", True)] * 2


async def test_a_rollback_stops_at_what_it_is_unsure_of_and_names_what_it_cannot_undo(sim, agent):
    faults, undone = [ToolError("Not now"), ConnectionError()], []

    def undo(order_id):
        undone.append(order_id)
        if faults:
            raise faults.pop(0)

    sim.script(
        calling(("email", {})), *(calling(("refund", {"order_id": name, "amount": 1})) for name in "AB")
    )
    support = agent(Payments().tool(compensate=undo), tool(lambda: None, name="email"))
    await support.run("Go", run_id="r")
    assert "Not now" in (await support.rollback("r")).error
    for _ in range(2):
        (pending,) = (await support.rollback("r")).pending
    await support.resolve(pending.id, result="Undone")
    run = await support.rollback("r")
    assert (undone, run.rolled_back) == (["B", "B", "A"], False) and "except for email" in run.error


async def test_a_rollback_withdraws_approvals_and_spares_another_runs_effect(sim, agent):
    undone = []
    sim.default = once_then_done(REFUND, ("refund", {"order_id": "EU-2", "amount": 900}))
    refund = Payments().tool(
        key="order_id", approval=lambda amount: amount > 200, compensate=lambda: undone.append(1)
    )
    support = agent(refund)
    for name in ("maker", "repeater"):
        await support.run("Go", run_id=name)
    assert "another run's too" in (await support.rollback("repeater")).error
    assert (undone, len(await support.pending())) == ([], 1)
    await support.rollback("maker")
    assert (undone, await support.pending()) == ([1], [])


# Where failures meet


async def test_a_retry_that_arrives_while_the_call_is_being_recovered_joins_it(sim, agent):
    keys = []

    async def pay(call: ToolContext):
        keys.append(call.idempotency_key)
        if len(keys) <= 3:
            raise ConnectionError
        await asyncio.sleep(0.3)

    sim.default = once_then_done(("pay", {}))
    support = agent(tool(pay, idempotent=True))
    resuming = asyncio.create_task(support.resume((await support.run("Go")).id))
    await until(lambda: len(keys) == 4)
    assert {(await support.run("Go")).status, (await resuming).status} == {"completed"}
    assert keys == keys[:1] * 4


async def test_a_tool_error_on_a_later_try_does_not_clear_an_earlier_one(sim, agent):
    payments = Payments(ConnectionError(), ToolError("The look-up failed."))
    sim.default = once_then_done(REFUND)
    run = await agent(payments.tool(idempotent=True, key="order_id")).run("Go")
    assert run.status == "waiting" and "look-up failed" in run.pending[0].detail


async def test_not_found_straight_after_a_timeout_does_not_mean_that_it_will_not_happen(sim, agent):
    payments = Payments(TimeoutError())
    sim.default = once_then_done(REFUND)
    support = agent(payments.tool(reconcile=lambda: False))
    run = await support.run("Go")
    assert (run.status, len(payments.refunds)) == ("waiting", 1)
    assert (await support.resume(run.id)).status == "completed"


async def test_no_second_copy_starts_while_the_first_is_alive_even_if_idempotent(sim, agent):
    finish, started = threading.Event(), []
    sim.default = once_then_done(("act", {}))
    act = tool(lambda: started.append(1) or finish.wait(10), name="act", idempotent=True, timeout=0.05)
    assert ((await agent(act).run("Go")).status, started) == ("waiting", [1])
    finish.set()


@dataclasses.dataclass
class Note:
    written: float = dataclasses.field(default_factory=time.time)


async def test_a_default_that_changes_does_not_make_it_another_call(sim, agent):
    def file(note: Note) -> str:
        return "Filed"

    sim.default = once_then_done(("file", {"note": {}}))
    support = agent(tool(file, approval=True))
    run = await support.run("Go")
    await support.approve(run.pending[0].id)
    assert results(await support.resume(run.id))[0].text == "Filed"


async def test_a_denial_stands_even_if_the_rule_has_changed(sim, agent):
    rulings, looks = [True, False], []
    sim.default = once_then_done(("look", {}))
    support = agent(
        tool(lambda: looks.append(1), name="look", read_only=True, approval=lambda: rulings.pop(0))
    )
    run = await support.run("Go")
    await support.deny(run.pending[0].id)
    assert ((await support.resume(run.id)).calls[0].status, looks) == ("denied", [])


async def test_a_compensation_is_not_repeated_because_its_tool_may_be(sim, agent):
    undone = []
    sim.default = once_then_done(REFUND)
    support = agent(Payments().tool(idempotent=True, compensate=lambda: undone.append(1) or 1 / 0))
    assert ((await support.rollback((await support.run("Go")).id)).status, undone) == ("waiting", [1])


async def test_a_run_that_joined_an_unknown_call_is_not_called_rolled_back(sim, agent):
    sim.default = once_then_done(REFUND)
    support = agent(Payments(ConnectionError()).tool(compensate=lambda: None))
    first, joined = [await support.run("Go") for _ in range(2)]
    assert (await support.rollback(joined.id)).pending == first.pending


async def test_a_run_out_of_time_still_reports_its_effect(sim, agent):
    sim.default = once_then_done(("act", {}), ("look", {}))
    look = tool(partial(asyncio.sleep, delay=30, result=None), name="look", read_only=True)
    run = await agent(tool(lambda: time.sleep(0.7), name="act"), look, max_time=0.5).run("Go")
    assert (run.status, [call.status for call in run.calls]) == ("failed", ["done", "failed"])
    assert b"delay" not in sim.requests[0].raw  # What a partial binds is not the model's to see.
