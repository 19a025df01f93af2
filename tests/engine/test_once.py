"""Idempotent keys and sagas."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from cameleer_llm.cli import app
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.store import LeaseLost, sagas
from tests.engine.support import in_virtual_time, until

STORE = "sqlite:///state.db"
ONCE = "- idempotentConsumer: {simple: '${body}', %s steps: [to: 'mock:effect']}"
TRIP = """
    - idempotentConsumer:
        simple: ${body}
        steps:
          - saga:
              compensation: mock:undo-flight
              completion: mock:confirm
              option: [{key: trip, simple: '${body}'}]
              steps:
                - saga: {compensation: 'mock:undo-hotel'}
                - to: mock:book
"""
QUICK = {"camel.saga.lease": 150, "camel.saga.retryDelay": 20, "camel.saga.maxRetryAttempts": 3}


@pytest.mark.parametrize(("repository", "effects"), [("", 1), ("idempotentRepository: seen,", 2)])
async def test_keys_outlast_a_restart_unless_they_are_in_memory(routes, start, repository, effects):
    effect = routes.mock("mock:effect")
    for _ in range(2):
        async with start(
            ONCE % repository, "- beans: [{name: seen, type: MemoryIdempotentRepository}]", store=STORE
        ) as runtime:
            await asyncio.gather(*(runtime.send("direct:in", "k" * 500) for _ in range(5)))
    assert len(effect.bodies) == effects
    assert Path("state.db").exists() == (not repository)


@pytest.mark.parametrize(
    ("options", "others", "effects"),
    [
        ("", "", 2),
        ("eager: false,", "", 2),
        ("removeOnFailure: false,", "", 1),
        ("", "- onException: {exception: [Exception], handled: true}", 1),
        ("", "- errorHandler: {deadLetterChannel: 'log:dead'}", 2),
    ],
)
async def test_what_a_failure_does_to_the_key(routes, start, options, others, effects):
    effect = routes.mock("mock:effect", OSError(), None)
    async with start(ONCE % options, others) as runtime:
        for _ in range(3):
            with suppress(OSError):
                await runtime.send("direct:in", "k")
    assert len(effect.bodies) == effects


async def test_one_failed_part_does_not_free_the_other_parts_keys(routes, start):
    effect = routes.mock("mock:effect", None, OSError(), None)
    async with start(f"- split:\n    tokenize: ','\n    steps:\n      {ONCE % ''}") as runtime:
        with pytest.raises(OSError):
            await runtime.send("direct:in", "a,b")
        await runtime.send("direct:in", "a,b")
    assert effect.bodies == ["a", "b", "b"]


@in_virtual_time
async def test_a_redelivery_is_not_its_own_duplicate(routes, send):
    effect = routes.mock("mock:effect", OSError(), "done")
    others = f"""
        - errorHandler: {{defaultErrorHandler: {{redeliveryPolicy: {{maximumRedeliveries: 1}}}}}}
        - route:
            errorHandler: {{noErrorHandler: {{}}}}
            from:
              uri: direct:sub
              steps:
                {ONCE % ""}
    """
    assert ((await send("- to: direct:sub", "k", others=others)).body, len(effect.bodies)) == ("done", 2)


async def test_a_missing_key_is_an_error(send):
    with pytest.raises(RouteError, match="key is missing"):
        await send(ONCE % "")


async def test_a_saga_completes_or_is_undone_newest_first(routes, start):
    order = []
    routes.mock("mock:book", None, OSError("full"))
    for name in ("undo-flight", "undo-hotel", "confirm"):
        routes.mock(
            f"mock:{name}", lambda exchange, name=name: order.append((name, exchange.headers.get("trip")))
        )
    async with start(TRIP) as runtime:
        await runtime.send("direct:in", "a")
        with pytest.raises(OSError, match="full"):
            await runtime.send("direct:in", "b")
        assert await runtime.engine.store.run(sagas.unfinished) == []
    assert order == [("confirm", "a"), ("undo-hotel", None), ("undo-flight", "b")]


@in_virtual_time
async def test_a_saga_that_takes_too_long_is_undone(routes, send):
    undo = routes.mock("mock:undo")
    with pytest.raises(RouteError, match="took over"):
        await send("- saga: {timeout: 1s, compensation: 'mock:undo', steps: [delay: 2s]}")
    assert len(undo.bodies) == 1


async def test_a_live_workers_lease_is_renewed(routes, start):
    undo = routes.mock("mock:undo-*")
    routes.mock("mock:book", lambda _: asyncio.sleep(1.5))
    slow = {"camel.saga.lease": 900}
    async with start(TRIP, store=STORE, properties=slow) as one, start(TRIP, store=STORE, properties=QUICK):
        await one.send("direct:in", "a")
    assert undo.bodies == []


async def test_a_compensation_that_keeps_failing_is_kept_shown_and_can_be_retried(routes, start):
    def cameleer(*arguments):
        return asyncio.to_thread(
            lambda: CliRunner().invoke(app, ["sagas", *arguments, "--store", STORE]).stdout
        )

    book, hotel = routes.mock("mock:book", OSError("full"), None), routes.mock("mock:undo-hotel")
    flight = routes.mock("mock:undo-flight", *[OSError("airline down")] * 5, None)
    async with start(TRIP, store=STORE, properties=QUICK) as runtime:
        with pytest.raises(RouteError, match="not undone yet"):
            await runtime.send("direct:in", "a")
        await flight.wait_for(5)
    (stuck,) = json.loads(await cameleer("list", "--json"))
    assert (stuck["state"], stuck["error"]) == ("stuck", "mock:undo-flight: OSError: airline down")
    assert stuck["id"] in await cameleer("list")
    async with start(TRIP, store=STORE, properties=QUICK) as runtime:
        await runtime.send("direct:in", "a")
        assert len(book.bodies) == 1, "the key stays taken while the saga is not undone"
        await cameleer("retry", stuck["id"])
        await until(lambda: len(flight.bodies) == 6)
    async with start(TRIP, store=STORE) as runtime:
        await runtime.send("direct:in", "a")
    assert (len(book.bodies), len(hotel.bodies), await cameleer("list", "--json")) == (2, 1, "[]\n")


async def test_each_write_in_a_saga_has_its_own_idempotency_key(send, backend):
    write = f"to: '{backend.url}/a'"
    await send(
        f"- {write}\n- saga: {{steps: [{write}, {write}, split: {{constant: '1,2', steps: [{write}]}}]}}", "x"
    )
    outside, *inside = [call.headers.get("Idempotency-Key") for call in backend.calls]
    assert outside is None
    assert len(set(filter(None, inside))) == 4


@pytest.mark.parametrize(
    ("propagation", "undone"), [("MANDATORY", 1), ("SUPPORTS", 1), ("REQUIRES_NEW", 0), ("NOT_SUPPORTED", 0)]
)
async def test_whether_an_inner_saga_shares_the_outer_ones_fate(routes, send, propagation, undone):
    undo = routes.mock("mock:undo")
    inner = f"saga: {{propagation: {propagation}, compensation: 'mock:undo', steps: []}}"
    with pytest.raises(KeyError):
        await send(f"- saga: {{steps: [{inner}, throwException: {{exceptionType: KeyError}}]}}")
    assert len(undo.bodies) == undone


async def test_a_mandatory_saga_needs_one_around_it(send):
    with pytest.raises(RouteError, match="cannot run outside"):
        await send("- saga: {propagation: MANDATORY, steps: []}")


async def test_a_saga_whose_sender_gave_up_is_undone_and_frees_its_key(routes, start):
    book, undo = routes.mock("mock:book", lambda _: asyncio.sleep(60), None), routes.mock("mock:undo-flight")
    async with start(TRIP, properties=QUICK) as runtime:
        abandoned = asyncio.create_task(runtime.send("direct:in", "a"))
        await book.wait_for(1)
        abandoned.cancel()
        await undo.wait_for(1)
        async with asyncio.timeout(10):
            while len(book.bodies) < 2:
                await runtime.send("direct:in", "a")
    assert len(undo.bodies) == 1


@in_virtual_time
async def test_a_compensation_whose_failure_is_handled_has_still_failed(routes, start):
    routes.mock("mock:cancel", OSError("down"))
    others = """
        - onException: {exception: [OSError], handled: true}
        - from: {uri: 'direct:undo', steps: [to: 'mock:cancel']}
    """
    steps = "- saga: {compensation: 'direct:undo', steps: [throwException: {exceptionType: KeyError}]}"
    async with start(steps, others) as runtime:
        with pytest.raises(RouteError, match="not undone yet"):
            await runtime.send("direct:in")
        (kept,) = await runtime.engine.store.run(sagas.unfinished)
    assert kept.error == "direct:undo: OSError: down"


async def test_a_failure_handled_inside_a_saga_does_not_undo_it_and_says_so(routes, send, caplog):
    undo = routes.mock("mock:undo")
    steps = "- saga: {compensation: 'mock:undo', steps: [throwException: {exceptionType: KeyError}]}"
    await send(steps, others="- onException: {exception: [KeyError], handled: true}")
    assert undo.bodies == []
    assert "test.yaml:4 is not undone" in caplog.text


async def test_a_worker_that_wakes_to_find_its_saga_taken_does_no_more(routes, start):
    def take_over(tx):
        tx.change("UPDATE sagas SET owner = 'another'")

    async def sleep_through_the_lease(_):
        await runtime.engine.store.run(take_over)
        await asyncio.sleep(0.06)

    routes.mock("mock:slow", sleep_through_the_lease)
    later = routes.mock("mock:later")
    steps = "- saga: {compensation: 'mock:undo', steps: [to: 'mock:slow', to: 'mock:later']}"
    async with start(steps, properties=QUICK) as runtime:
        with pytest.raises(LeaseLost):
            await runtime.send("direct:in")
    assert later.bodies == []
