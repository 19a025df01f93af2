"""`Model` beside the official SDKs, pydantic-ai, LiteLLM, TensorZero's embedded Rust gateway and the floor."""

import asyncio
import time
from functools import partial

from benchmarks import inputs
from benchmarks.clients import CLIENTS
from benchmarks.processes import mock_url
from benchmarks.rows import Row, cheaper, level, ratio
from benchmarks.worker import afresh, in_worker, microseconds

OURS = ["ours", "ours, Anthropic format"]
SDKS = ["openai", "anthropic"]
PYTHON_PEERS = [*SDKS, "pydantic-ai", "LiteLLM"]
PEERS = [*PYTHON_PEERS, "TensorZero"]
EVERYONE = [*OURS, *PEERS, "floor"]
BODIES = {"small": inputs.small, "large": inputs.large, "same": lambda _: inputs.small(0)}


async def per_call(subject, url, size):
    client, body = CLIENTS[subject](url), BODIES[size]
    tools = client.native_tools(body(0).get("tools", [])) or None

    def make(number):
        return client.native_messages(body(number)["messages"])

    async def call(messages):
        assert await client.call(messages, tools) == inputs.ANSWER

    await microseconds(call, make, 0)
    await microseconds(call, make, 0.1)
    while True:
        yield {"CPU µs": await microseconds(call, make)}


async def per_chunk(subject, url, streams):
    client = CLIENTS[subject](url)

    async def call(number):
        answers = await asyncio.gather(
            *(client.stream(client.native_messages(inputs.conversation((number, n)))) for n in range(streams))
        )
        assert {"".join(pieces) for pieces in answers} == {inputs.STREAMED}

    await call(-1)
    while True:
        yield {"CPU µs": await microseconds(call, seconds=0) / (streams * inputs.CHUNKS)}


async def build(subject, url):
    began = time.perf_counter()
    _client = CLIENTS[subject](url)
    yield {"ms": (time.perf_counter() - began) * 1000}


async def at_once(subject, url):
    client, began = CLIENTS[subject](url), time.perf_counter()
    answers = await asyncio.gather(*(client.call(inputs.conversation(n), None) for n in range(1000)))
    assert set(answers) == {inputs.ANSWER}
    yield {"s": time.perf_counter() - began}


def warm(job, behaviour, argument, subject, stack):
    return in_worker(stack, job, subject, mock_url(stack, behaviour), argument, peers=CLIENTS[subject].peers)


def cold(job, behaviour, subject, stack):
    return afresh(job, subject, mock_url(stack, behaviour), peers=CLIENTS[subject].peers)


def both(metric, peers, times):
    return [cheaper(metric, ours, peers, times) for ours in OURS]


ROWS = [
    Row(
        "small",
        "A 1 KB call",
        EVERYONE,
        partial(warm, per_call, "now", "small"),
        [*both("CPU µs", PYTHON_PEERS, 3), *both("CPU µs", ["TensorZero"], 1.5)],
    ),
    Row(
        "large", "A 100 KB call", EVERYONE, partial(warm, per_call, "now", "large"), both("CPU µs", PEERS, 4)
    ),
    Row(
        "chunk",
        "A chunk, with 32 paced streams",
        EVERYONE,
        partial(warm, per_chunk, "paced", 32),
        both("CPU µs", PEERS, 2),
    ),
    Row(
        "lone-chunk",
        "A chunk, with one paced stream",
        ["ours", "openai", "anthropic", "floor"],
        partial(warm, per_chunk, "paced", 1),
    ),
    Row(
        "import",
        "Importing and building a client",
        ["ours", *PYTHON_PEERS, "floor"],
        partial(cold, build, "now"),
        [cheaper("ms", "ours", PYTHON_PEERS, 2)],
    ),
    Row(
        "hit",
        "The same 1 KB call, again and again",
        ["ours", "ours, cached"],
        partial(warm, per_call, "now", "same"),
        [ratio("CPU µs", "ours, cached", "ours", at_most=0.2)],
    ),
    Row(
        "at-once",
        "1,000 one-second calls at once, from cold",
        ["ours", "openai", "floor"],
        partial(cold, at_once, "wait-1000"),
        [level("s", "ours", at_most=1.5)],
    ),
]
