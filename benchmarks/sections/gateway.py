"""The gateway beside others in Rust, Go, JavaScript and Python, and the floor."""

import asyncio
import itertools
import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import uvloop

from benchmarks import gateways, inputs, load
from benchmarks.gateways import Gateway
from benchmarks.mock import HELD_CHUNKS
from benchmarks.processes import mock_url, start_mock
from benchmarks.replies import said
from benchmarks.rows import Medians, Row, Target, cheaper, level, ratio

GATEWAYS = {
    "ours": gateways.Ours,
    "ours, to Anthropic": partial(gateways.Ours, api="anthropic"),
    "SMG": gateways.Smg,
    "TensorZero": gateways.TensorZero,
    "Ferro": gateways.Ferro,
    "Portkey": gateways.Portkey,
    "LiteLLM, Rust": gateways.LiteLLMRust,
    "LiteLLM": gateways.LiteLLM,
    "floor": gateways.Bare,
}
PEERS = [name for name in GATEWAYS if not name.startswith(("ours", "floor"))]
CONNECTIONS, SECONDS, PACED_STREAMS, OPEN_STREAMS = 64, 1.5, 32, 2000
ANSWER = json.dumps(inputs.ANSWER).encode()
STREAM = inputs.small(load.NUMBER) | {"stream": True}


def check_answer(reply: bytes) -> None:
    assert ANSWER in reply, reply[:300]


def check_stream(gateway: Gateway, reply: bytes, chunks: int = inputs.CHUNKS) -> None:
    words = said(reply, gateway.format, is_streamed=True).split()
    assert words == inputs.STREAMED.split()[:chunks], reply[-300:]


def first_reply(gateway: Gateway, body: dict, check) -> None:
    """A gateway may listen before it has found its provider."""
    deadline = time.monotonic() + 30
    while True:
        try:
            uvloop.run(load.saturate(gateway.port, gateway.requests(body), check, 1, 0))
            return
        except RuntimeError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def no_gateway(body: dict, stack: ExitStack):
    """The most that the load and the mock can do on their core."""
    port, request = start_mock(stack)[1], load.requests("/now/v1/chat/completions", "key", body)

    def sample():
        began = time.perf_counter()
        replies = uvloop.run(load.saturate(port, request, check_answer, CONNECTIONS, 0.5))
        return {"req/s": replies / (time.perf_counter() - began)}

    return sample


def throughput(body: dict, subject: str, stack: ExitStack):
    if subject == "no gateway":
        return no_gateway(body, stack)
    provider = start_mock(stack)[1]
    gateway = GATEWAYS[subject](stack, f"http://127.0.0.1:{provider}/now")
    first_reply(gateway, body, check_answer)
    process, request = gateway.process, gateway.requests(body)
    answered = 1 + uvloop.run(
        load.saturate(gateway.port, request, check_answer, CONNECTIONS, gateway.warm_seconds)
    )

    def sample():
        nonlocal answered
        cpu, began = process.cpu_seconds(), time.perf_counter()
        replies = uvloop.run(load.saturate(gateway.port, request, check_answer, CONNECTIONS, SECONDS))
        seconds, cpu = time.perf_counter() - began, process.cpu_seconds() - cpu
        answered += replies
        assert load.provider_calls(provider) == answered, (
            "The provider did not get one call for each request."
        )
        gateway.check_account(answered)
        return {
            "req/s": replies / seconds,
            "CPU µs": cpu / replies * 1e6,
            "core busy, %": cpu / seconds * 100,
            "MB": process.megabytes(),
        }

    return sample


def paced(subject: str, stack: ExitStack):
    gateway = GATEWAYS[subject](stack, mock_url(stack, "paced"))
    first_reply(gateway, STREAM, partial(check_stream, gateway))
    answered = itertools.count(1 + PACED_STREAMS, PACED_STREAMS)

    def sample():
        cpu, replies = gateway.process.cpu_seconds(), []
        uvloop.run(load.saturate(gateway.port, gateway.requests(STREAM), replies.append, PACED_STREAMS, 0))
        cpu = gateway.process.cpu_seconds() - cpu
        for reply in replies:  # Afterwards, so that checking does not upset the pace.
            check_stream(gateway, reply)
        gateway.check_account(next(answered))
        return {"CPU µs": cpu / (PACED_STREAMS * inputs.CHUNKS) * 1e6}

    return sample


def start(subject: str, stack: ExitStack):
    upstream = mock_url(stack, "now")

    def sample():
        with ExitStack() as running:
            gateway = GATEWAYS[subject](running, upstream)
            first_reply(gateway, inputs.small(load.NUMBER), check_answer)
            seconds = time.perf_counter() - gateway.started
            return {"s": seconds, "CPU s": gateway.process.cpu_seconds(), "MB": gateway.process.megabytes()}

    return sample


def open_streams(subject: str, stack: ExitStack):
    port = start_mock(stack)[1]
    gateway = GATEWAYS[subject](stack, f"http://127.0.0.1:{port}/held")
    request = gateway.requests(STREAM)

    async def sample():
        async with asyncio.timeout(90):
            await asyncio.sleep(1)  # For SMG to find its provider.
            connections = [await load.connect(gateway.port) for _ in range(OPEN_STREAMS)]
            replies = asyncio.gather(*(connection.ask(request()) for connection in connections))
            while not replies.done() and not all(connection.body for connection in connections):
                await asyncio.sleep(0.05)
            megabytes = gateway.process.megabytes()
            load.fetch(port, "/release")
            for reply in await replies:
                check_stream(gateway, reply, HELD_CHUNKS)
        for connection in connections:
            connection.transport.close()
        return {"MB": megabytes}

    return lambda: uvloop.run(sample())


def everyone(*, but: Sequence[str] = ()) -> list[str]:
    return [name for name in GATEWAYS if name not in but]


def fastest(medians: Medians) -> float:
    """Of the gateways that ran, which must include SMG."""
    return max(medians[name]["req/s"] for name in {"SMG", *medians.keys() & GATEWAYS})


HEADROOM = Target(
    "req/s: no gateway ÷ the fastest gateway",
    lambda medians: medians["no gateway"]["req/s"] / fastest(medians),
    at_least=1.5,
)
ROWS = [
    Row(
        "small",
        "1 KB requests on 64 connections",
        [*everyone(but=["ours, to Anthropic"]), "no gateway"],
        partial(throughput, inputs.small(load.NUMBER)),
        [
            ratio("req/s", "ours", "SMG", at_least=0.6),
            ratio("req/s", "ours", "LiteLLM, Rust", at_least=2.7),
            ratio("req/s", "ours", "LiteLLM", at_least=60),
            level("MB", "ours", at_most=90),
            HEADROOM,
        ],
    ),
    Row(
        "large",
        "100 KB requests on 64 connections",
        [*everyone(), "no gateway"],
        partial(throughput, inputs.large(load.NUMBER)),
        [
            *(ratio("req/s", "ours", peer, at_least=2.5) for peer in PEERS),
            ratio("req/s", "ours, to Anthropic", "SMG", at_least=1.5),
            level("MB", "ours", at_most=90),
            level("MB", "ours, to Anthropic", at_most=90),
            HEADROOM,
        ],
    ),
    Row(
        "chunk",
        "A chunk, with 32 paced streams",
        everyone(but=["Portkey"]),  # Its streams fail on Node.js 20.
        paced,
        [ratio("CPU µs", "ours", "SMG", at_most=1.7)],
    ),
    Row(
        "start",
        "From the command to the first answer",
        # The start of the last two would be Python's: a wrapper of ours, and the proxy that Rust waits for.
        everyone(but=["ours, to Anthropic", "TensorZero", "LiteLLM, Rust"]),
        start,
        [cheaper("s", "ours", ["LiteLLM"], 10)],
    ),
    Row(
        "streams",
        "2,000 open streams",
        ["ours", "SMG", "floor"],
        open_streams,
        [level("MB", "ours", at_most=300)],
        max_rounds=1,
    ),
]
