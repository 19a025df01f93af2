"""What the response cache and coalescing save at the gateway, beside LiteLLM's cache and the ideal."""

import asyncio
import itertools
import math
import random
import statistics
import time
from functools import partial

import uvloop

from benchmarks import gateways, inputs, load
from benchmarks.mock import USAGE
from benchmarks.processes import start_mock
from benchmarks.rows import Row, ratio
from benchmarks.stores import start_redis
from benchmarks.worker import in_worker
from cameleer_llm import Model
from cameleer_llm.config import Config
from cameleer_llm.testing import Simulator

PROMPTS, ARRIVALS, PER_SECOND, BURST, BURST_SHARE, PROVIDER_MS = 300, 150, 16, 10, 0.12, 300
COST = (USAGE["prompt_tokens"] * 2 + USAGE["completion_tokens"] * 8) / 1e6
"""Of a call, at the list price of gpt-4.1."""
GATEWAYS = {
    "ours, both off": gateways.Ours,
    "ours, cache": partial(gateways.Ours, responseCache="exact"),
    "ours, coalescing": partial(gateways.Ours, coalesce=True),
    "ours, both on": partial(gateways.Ours, responseCache="exact", coalesce=True),
    "LiteLLM's cache": partial(gateways.LiteLLM, cache=True, cache_params={"type": "local"}),
}


def workload() -> list[tuple[float, int]]:
    """When each request is sent, and its prompt. Arrivals are Poisson, and popularity is Zipf's."""
    chance, now, requests = random.Random(1), 0.0, []
    for prompt in chance.choices(range(PROMPTS), [1 / (rank + 1) for rank in range(PROMPTS)], k=ARRIVALS):
        now += chance.expovariate(PER_SECOND)
        requests += [(now, prompt)] * (BURST if chance.random() < BURST_SHARE else 1)
    return requests


REQUESTS = workload()


def figures(calls: int, coalesced: int, waits: list[float]) -> dict:
    saved, percentiles = len(waits) - calls, statistics.quantiles(waits, n=100, method="inclusive")
    return {
        "provider calls": calls,
        "hits, %": (saved - coalesced) / len(waits) * 100,
        "coalesced, %": coalesced / len(waits) * 100,
        "tokens saved": saved * USAGE["total_tokens"],
        "$ saved": saved * COST,
        "p50, ms": percentiles[49] * 1000,
        "p99, ms": percentiles[98] * 1000,
    }


def ideal() -> dict:
    """Calculated: one call for each prompt, and everyone has the answer the moment that it exists."""
    answered_at = {}
    waits = [max(answered_at.setdefault(prompt, at + PROVIDER_MS / 1000) - at, 0) for at, prompt in REQUESTS]
    return figures(len(answered_at), sum(wait > 0 for wait in waits) - len(answered_at), waits)


async def send(gateway: gateways.Gateway, requests: list[tuple[float, int]]) -> list[float]:
    """On schedule, however slow the replies. Gives the seconds that each waited."""
    request, began = gateway.requests(inputs.small(load.NUMBER)), time.perf_counter()

    async def ask(at, prompt):
        await asyncio.sleep(at)
        connection = await load.connect(gateway.port)
        reply = await connection.ask(request(prompt))
        connection.transport.close()
        assert b'"%012d' % prompt in reply, f"The answer to prompt {prompt} is another's: {reply[:300]}"
        return time.perf_counter() - began - at

    async with asyncio.timeout(90):
        return await asyncio.gather(*(ask(*each) for each in requests))


def skewed(subject, stack):
    if subject == "ideal":
        return ideal
    port = start_mock(stack)[1]
    gateway = GATEWAYS[subject](stack, f"http://127.0.0.1:{port}/echo-{PROVIDER_MS}")
    uvloop.run(send(gateway, [(0, PROMPTS)]))  # To warm it up, with a prompt that does not come again.

    def sample():
        waits = uvloop.run(send(gateway, REQUESTS))
        calls, coalesced = load.provider_calls(port) - 1, 0
        if isinstance(gateway, gateways.Ours):
            coalesced, saved = int(gateway.counter("coalesced_hits")), len(REQUESTS) - calls
            dollars = sum(gateway.counter(f"saved_by_{way}_dollars") for way in ("cache", "coalescing"))
            ours = gateway.counter("provider_calls") - 1, gateway.counter("cache_hits"), dollars
            theirs = calls, saved, saved * COST
            assert all(map(math.isclose, ours, theirs)), f"We count {ours}, and the provider {theirs}."
        return figures(calls, coalesced, waits)

    return sample


async def miss_and_hit(subject, redis_url):
    cache = {} if subject == "off" else {"response_cache": "exact", "coalesce": "coalescing" in subject}
    config = Config(cache=redis_url if "Redis" in subject else None)

    async def each(prompts, source):
        began = time.thread_time()  # The simulator has a thread of its own.
        for prompt in prompts:
            assert (await model.complete(prompt)).source == source
        return (time.thread_time() - began) / len(prompts) * 1e6

    with Simulator() as simulator:
        model = Model(simulator.endpoint("openai-chat"), config=config, **cache)
        await each(["To warm it up."], "provider")
        for number in itertools.count():
            figures = {}
            for name, size in {"20 B": 20, "100 KB": 100_000}.items():
                simulator.default = "y" * size
                prompts = [f"{number} {call} ".ljust(size, "x") for call in range(100)]
                figures[f"miss, {name}"] = await each(prompts, "provider")
                if cache:
                    figures[f"hit, {name}"] = await each(prompts, "cache")
            yield figures


ROWS = [
    Row(
        "skewed",
        f"{len(REQUESTS)} requests in {REQUESTS[-1][0]:.0f} s, to a provider that takes {PROVIDER_MS} ms",
        [*GATEWAYS, "ideal"],
        skewed,
        [ratio("provider calls", "ours, both on", "ideal", at_most=1)],
        max_rounds=1,
    ),
    Row(
        "shared",
        "The caller's CPU µs",
        ["in memory", "Redis", "Redis, with coalescing", "off"],
        lambda subject, stack: in_worker(stack, miss_and_hit, subject, stack.once(start_redis)),
    ),
]
