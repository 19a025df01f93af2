"""The sums that the console charts, against what the provider was really asked."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

from cameleer_llm.store import Store, traffic
from cameleer_llm.store.schema import MIGRATIONS
from cameleer_llm.store.traffic import TROUBLES, Traffic
from cameleer_llm.store.usage import of_key
from cameleer_llm.testing import Answer, Fault
from tests.gateway.keyed import STORE, cli, endpoint, serving, usage

# A reply costs $1 for its input and $2 for its output.
PRICES = "[prices]\npriced = { input = 1000, output = 2000, cache_read = 100, cache_write = 1250 }\n"
THOUSANDS = {"input_tokens": 1000, "output_tokens": 1000}


def configure(model):
    Path("gateway.toml").write_text(f'{PRICES}[models]\nm = "{model}"')


async def stored(query, *arguments):
    store = Store(STORE)
    try:
        return await store.read(query, *arguments)
    finally:
        await store.close()


def troubles(totals):
    return {name: count for name, count in zip(TROUBLES, totals.troubles, strict=True) if count}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_hit_saves_what_its_answer_first_cost(sim, stream):
    configure(endpoint(sim, responseCache="exact", coalesce="true"))
    sim.default = Answer("Hi", delay=0.4, **THOUSANDS)
    async with serving() as gateway:
        together = await asyncio.gather(*(gateway.post("chat", stream=stream) for _ in range(4)))
        await gateway.post("chat", stream=stream)
        metrics = await (await gateway.http.get("/metrics")).text()
    shared = [response.headers["x-cameleer-cache"] for response in together].count("coalesced")
    [row] = await usage()
    assert (sim.count, row["calls"], row["hits"], row["coalesced"]) == (1, 1, 4, shared)
    assert (row["cost"], row["saved_by_coalescing"], row["saved"]) == approx((3, 3 * shared, 12))
    assert shared
    assert (
        f'cameleer_saved_by_cache_dollars_total{{key="",model="{row["model"]}"}} {12.0 - 3 * shared}'
        in metrics
    )
    assert "$12.0000" in await cli("usage")
    for seconds in traffic.KEPT_FOR:
        [totals] = (await stored(traffic.by_model, seconds, 0)).values()
        assert (totals.answers, totals.cost, totals.saved) == approx((5, 3, 12))
        assert totals.wait_ms(0.5) > 250
    used = await stored(of_key, "", 2)
    assert (used.answers, used.cost, used.saved) == approx((5, 3, 12))


async def test_a_routes_hits_count_once_even_when_it_is_served_as_a_model(sim):
    Path("ask.camel.yaml").write_text(
        f"- from: {{uri: 'direct:ask', steps: [to: '{endpoint(sim, responseCache='exact')}']}}"
    )
    configure("direct:ask")
    sim.default = Answer("Hi", **THOUSANDS)
    async with serving("ask.camel.yaml") as gateway:
        assert [(await gateway.post("chat")).status for _ in range(3)] == [200] * 3
    assert [(row["calls"], row["hits"], row["saved"]) for row in await usage()] == [(1, 2, approx(6))]


async def test_prompt_caching_saves_its_discount_less_its_surcharge(sim):
    configure(sim.endpoint("anthropic", model="priced"))
    sim.script(
        Answer("a", cache_write_tokens=800, **THOUSANDS), Answer("b", cache_read_tokens=800, **THOUSANDS)
    )
    async with serving() as gateway:
        await gateway.post("messages")
        await gateway.post("messages")
    [row] = await usage()
    assert (row["saved_by_prompt_cache"], row["prompt_cache_premium"]) == approx((0.72, 0.2))
    assert row["cost"] + row["saved"] == approx(6)


async def test_failures_are_counted_by_whose_they_are(sim):
    configure(endpoint(sim, maxRetries=0))
    sim.script(Answer("Half", then="error"), Fault(429), Fault(503, "Down for now"), Fault(400, "my prompt"))
    async with serving() as gateway:
        await gateway.post("chat", stream=True)
        for model in ("m", "m", "m", "no-such-model"):
            await gateway.post("chat", model=model)
    models = await stored(traffic.by_model, 60, 0)
    assert troubles(models.pop("")) == {"refused": 3, "unanswered": 2}
    [(model, totals)] = models.items()
    assert troubles(totals) == {"rate_limit": 1, "provider": 2, "bad_request": 1}
    assert totals.wait_ms(0.5) is None
    assert (await stored(traffic.last_faults))[model][1] == "503: Down for now"
    assert [row["model"] for row in await usage()] == [model]


async def test_workers_that_write_at_once_lose_nothing(postgres):
    series = [(f"key{number % 70}", f"a/{number % 3}") for number in range(210)]
    workers = [Store(postgres.url) for _ in range(3)]
    batches = [{each: Traffic(calls=1, cost=0.5) for each in order} for order in (series, series[::-1])]
    await asyncio.gather(*(store.run(traffic.add, batch) for store in workers for batch in batches))
    for seconds in traffic.KEPT_FOR:
        models = await workers[0].read(traffic.by_model, seconds, 0)
        assert [(each.calls, each.cost) for each in models.values()] == [(420, 210)] * 3
    used = await workers[0].read(of_key, "key0", 2)
    assert (used.answers, used.cost, used.saved) == (18, 9, 0)
    for store in workers:
        await store.close()


def test_a_percentile_is_found_within_its_bucket():
    totals = Traffic()
    totals.waits[traffic.WAIT_MS.index(100)], totals.waits[-1] = 90, 10
    assert [totals.wait_ms(share) for share in (0.45, 0.9, 0.99)] == [75, 100, 300_000]


async def test_usage_from_before_the_charts_is_in_them():
    with closing(sqlite3.connect("state.db")) as database, database:
        for statement in (statement for migration in MIGRATIONS[:3] for statement in migration):
            database.execute(statement)
        database.execute("CREATE TABLE store_format AS SELECT 3 AS version")
        for hour in (48, 49):
            database.execute(
                "INSERT INTO usage VALUES (?, 'team', 'a/b', 3, 1, 0, 0, 0, 0, 0, 1.5, 0, 0)", [hour]
            )
    hours, days = await stored(traffic.over_time, 3600, 0), await stored(traffic.over_time, 86400, 0)
    assert {start: each.cost for start, each in hours.items()} == {48 * 3600: 1.5, 49 * 3600: 1.5}
    assert {start: each.cost for start, each in days.items()} == {2 * 86400: 3}
    assert await stored(of_key, "team", 10**6) == (4, 3, 0)
