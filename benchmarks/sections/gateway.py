"""The gateway beside SMG, which is written in Rust, the LiteLLM proxy and the floor."""

import asyncio
import json
import time
from contextlib import ExitStack
from functools import partial

import uvloop

from benchmarks import gateways, inputs, load
from benchmarks.gateways import Gateway
from benchmarks.mock import HELD_CHUNKS
from benchmarks.processes import mock_url, start_mock
from benchmarks.rows import Row, Target, cheaper, level, ratio

GATEWAYS = {
    "ours": gateways.Ours,
    "ours, to Anthropic": partial(gateways.Ours, api="anthropic"),
    "SMG": gateways.Smg,
    "LiteLLM": gateways.LiteLLM,
    "floor": gateways.Bare,
}
PLAIN = ["ours", "SMG", "LiteLLM", "floor"]
CONNECTIONS, SECONDS, PACED_STREAMS, OPEN_STREAMS = 64, 1.5, 32, 2000
ANSWER = json.dumps(inputs.ANSWER).encode()
STREAM = inputs.small(load.NUMBER) | {"stream": True}


def check_answer(reply: bytes) -> None:
    assert ANSWER in reply, reply[:300]


def check_stream(reply: bytes, chunks: int = inputs.CHUNKS) -> None:
    events = [json.loads(line[6:]) for line in reply.splitlines() if line.startswith(b"data: {")]
    text = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
    assert text.split() == inputs.STREAMED.split()[:chunks], reply[-300:]
    assert reply.rstrip().endswith(b"[DONE]"), reply[-300:]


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


def throughput(body: dict, subject: str, stack: ExitStack):
    mock, port = start_mock(stack)
    if subject == "no gateway":  # The most that the load and the mock can do on their core.
        gateway, process, request = None, mock, load.requests("/now/v1/chat/completions", "key", body)
    else:
        gateway = GATEWAYS[subject](stack, f"http://127.0.0.1:{port}/now")
        first_reply(gateway, body, check_answer)
        process, port, request = gateway.process, gateway.port, gateway.requests(body)
    answered = 1 + uvloop.run(load.saturate(port, request, check_answer, CONNECTIONS, 0.3))

    def sample():
        nonlocal answered
        began, cpu = time.perf_counter(), process.cpu_seconds()
        replies = uvloop.run(load.saturate(port, request, check_answer, CONNECTIONS, SECONDS))
        seconds, cpu = time.perf_counter() - began, process.cpu_seconds() - cpu
        answered += replies
        if isinstance(gateway, gateways.Ours):
            assert gateway.counter("provider_calls") == answered, "Not every call was accounted for."
        figures = {"req/s": replies / seconds}
        if gateway:
            figures |= {"CPU µs": cpu / replies * 1e6, "core busy, %": cpu / seconds * 100}
            figures["MB"] = process.megabytes()
        return figures

    return sample


def paced(subject: str, stack: ExitStack):
    gateway = GATEWAYS[subject](stack, mock_url(stack, "paced"))
    first_reply(gateway, STREAM, check_stream)

    def sample():
        cpu, replies = gateway.process.cpu_seconds(), []
        uvloop.run(load.saturate(gateway.port, gateway.requests(STREAM), replies.append, PACED_STREAMS, 0))
        cpu = gateway.process.cpu_seconds() - cpu
        for reply in replies:  # Afterwards, so that checking does not upset the pace.
            check_stream(reply)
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
                check_stream(reply, HELD_CHUNKS)
        for connection in connections:
            connection.transport.close()
        return {"MB": megabytes}

    return lambda: uvloop.run(sample())


HEADROOM = Target(
    "req/s: no gateway ÷ the fastest gateway",
    lambda medians: (
        medians["no gateway"]["req/s"] / max(medians[name]["req/s"] for name in ("ours", "SMG", "floor"))
    ),
    at_least=1.5,
)
ROWS = [
    Row(
        "small",
        "1 KB requests on 64 connections",
        [*PLAIN, "no gateway"],
        partial(throughput, inputs.small(load.NUMBER)),
        [ratio("req/s", "ours", "SMG", at_least=0.6), level("MB", "ours", at_most=90), HEADROOM],
    ),
    Row(
        "large",
        "100 KB requests on 64 connections",
        [*GATEWAYS, "no gateway"],
        partial(throughput, inputs.large(load.NUMBER)),
        [
            ratio("req/s", "ours", "SMG", at_least=2.5),
            ratio("req/s", "ours, to Anthropic", "SMG", at_least=1.5),
            level("MB", "ours", at_most=90),
            HEADROOM,
        ],
    ),
    Row(
        "chunk",
        "A chunk, with 32 paced streams",
        list(GATEWAYS),
        paced,
        [ratio("CPU µs", "ours", "SMG", at_most=1.7)],
    ),
    Row(
        "start", "From the command to the first answer", PLAIN, start, [cheaper("s", "ours", ["LiteLLM"], 10)]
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
