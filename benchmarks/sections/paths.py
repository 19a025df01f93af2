"""Every other way in, beside its floor: embeddings, REST and MCP, each store, and the command line."""

import base64
import hashlib
import resource
import subprocess
import sys
import time
from array import array
from functools import cache, partial

from redis.asyncio import from_url

from benchmarks import agents, floors, gateways, inputs, load
from benchmarks.breadth import (
    CASES,
    SECONDS,
    STEADY_HEAP,
    Recording,
    beside_floor,
    recording,
    samples,
    steady_worker,
)
from benchmarks.floors import decode, encode
from benchmarks.gateways import CAMELEER, endpoint
from benchmarks.processes import ENVIRONMENT, ROOT, SUBJECT_CORE, mock_url, scratch, start_mock
from benchmarks.stores import start_postgres, start_redis
from cameleer_llm import Model
from cameleer_llm.config import Config
from cameleer_llm.testing import Simulator

DIMENSIONS = 1536
BYTES = {"1 KB": 1000, "100 KB": 100_000}


def text_of(size: int) -> str:
    return (inputs.SENTENCE * (size // len(inputs.SENTENCE) + 1))[:size]


def bare_server(stack, upstream):
    return gateways.Bare(stack, upstream, STEADY_HEAP)


# Embeddings


def texts(call: object, size: int) -> list[str]:
    return [message["content"] for message in inputs.conversation(call, 20 * size)]


@cache
def embedded(size: int) -> Recording:
    with Simulator() as simulator:
        Model(endpoint("openai-embeddings", simulator.url)).embed_sync(
            texts(load.NUMBER, size), dimensions=DIMENSIONS
        )
        return Recording.of_last_request(simulator)


def floats(item: dict) -> list[float]:
    return array("f", base64.b64decode(item["embedding"])).tolist()


def embed(is_ours, url, size):
    model, session = Model(endpoint("openai-embeddings", url)), floors.session()
    last = floats(decode(embedded(size).reply)["data"][-1])

    async def bare(given):
        async with session.post(url, data=encode({"input": given})) as response:
            items = decode(await response.read())["data"]
        return list(map(floats, items))

    async def call(given):
        vectors = (await model.embed(given, dimensions=DIMENSIONS)).vectors if is_ours else await bare(given)
        assert len(vectors) == len(given) and vectors[-1] == last

    return samples(call, partial(texts, size=size))


def embeddings(subject, stack, size):
    port = stack.once(start_mock)[1]
    url = f"http://127.0.0.1:{port}/replay"
    embedded(size).play(port)
    if subject == "`Model`":
        return [
            stack.once(steady_worker).sample(embed, is_ours, url, size)["µs"] for is_ours in (True, False)
        ]

    def check(reply):
        assert decode(reply)["data"] == decode(embedded(size).reply)["data"], reply[:300]

    ours, body = stack.once(embedding_gateway, url), decode(embedded(size).request)
    return (
        ours.microseconds("/v1/embeddings", body, check, SECONDS),
        stack.once(bare_server, url).microseconds("/read", body, check, SECONDS),
    )


def embedding_gateway(stack, url):
    return gateways.Ours(stack, url, STEADY_HEAP, api="openai-embeddings")


# Tools and routes, over HTTP

# Our path, the MCP tool if it is that, and the floor's path.
DOORS = {
    "REST route": ("/echo", None, "/echo"),
    "REST tool": ("/tools/look", None, "/echo"),
    "REST effect": ("/tools/act", None, "/effect"),
    "MCP tool": ("/mcp", "look", "/echo"),
    "MCP effect": ("/mcp", "act", "/effect"),
    "MCP 2026 tool": ("/mcp", "look", "/echo"),
}
MCP_2026 = "2026-07-28"


def tool_server(stack):
    arguments = [ROOT / "benchmarks/tools.yaml", "--property", "camel.server.mcp-enabled=true"]
    return gateways.Ours(stack, stack.once(mock_url, "now"), STEADY_HEAP, arguments=arguments)


def served(subject, stack, size):
    door, base = subject.split(", ")
    (path, tool, bare_path), text = DOORS[door], text_of(BYTES[base] * size)
    body = {"text": f"{load.NUMBER} {text}"}
    params, headers = {"name": tool, "arguments": body}, {}
    if "2026" in door:
        envelope = {"protocolVersion": MCP_2026, "clientCapabilities": {}}
        params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in envelope.items()}
        headers = {"MCP-Protocol-Version": MCP_2026, "Mcp-Method": "tools/call", "Mcp-Name": tool}
    if tool:
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    def check(reply):
        assert text.encode() in reply and b'"isError":true' not in reply, reply[:300]

    return (
        stack.once(tool_server).microseconds(path, body, check, SECONDS, headers),
        stack.once(bare_server, "unused").microseconds(bare_path, body, check, SECONDS),
    )


# Stores. These are timed by the clock, since much of the cost is the disk's or another process's.


by_the_clock = partial(samples, seconds=0.15, clock=time.perf_counter)


def journaled(is_ours, url, store, size):
    agent, result = (agents.OurJournaledAgent if is_ours else agents.SyncedLoop)(url, store), text_of(size)

    async def run(number):
        agents.Shop.result = result  # The other sizes share this process.
        await agents.run_checked(agent, 1, number)

    return by_the_clock(run)


async def shared_hit(is_ours, url, redis_url, size):
    messages, redis = inputs.conversation(0, 1, text_of(size)), from_url(redis_url)
    model = Model(endpoint("openai-chat", url), response_cache="exact", config=Config(cache=redis_url))
    await redis.set(hashlib.sha256(encode(messages)).digest(), encode({"text": inputs.ANSWER}))
    await model.complete(messages)

    async def ours(_):
        reply = await model.complete(messages)
        assert (reply.text, reply.source) == (inputs.ANSWER, "cache")

    async def bare(_):
        assert decode(await redis.get(hashlib.sha256(encode(messages)).digest()))["text"] == inputs.ANSWER

    async for figures in by_the_clock(ours if is_ours else bare):
        yield figures


def stored(subject, stack, size):
    store, base = subject.split(", ")
    job, behaviour = (shared_hit, "now") if store == "Redis" else (journaled, "rounds-1")
    address = {"memory": "memory:", "SQLite": "sqlite:///state.db"}.get(store) or stack.once(
        start_redis if store == "Redis" else start_postgres
    )
    arguments = stack.once(mock_url, behaviour), address, BYTES[base] * size
    return [stack.once(steady_worker).sample(job, is_ours, *arguments)["µs"] for is_ours in (True, False)]


# The command line

BARE_COMMAND = """
import asyncio, sys, aiohttp, msgspec

async def ask(url):
    body = msgspec.json.encode(sys.stdin.read())
    async with aiohttp.ClientSession() as session, session.post(url, data=body) as reply:
        events = (await reply.read()).split(b"data: ")[1:-1]
    for chunk in map(msgspec.json.decode, events):
        sys.stdout.writelines(choice["delta"].get("content") or "" for choice in chunk["choices"])

asyncio.run(ask(sys.argv[1])) if sys.argv[1:] else print("Usage")
"""


def command_microseconds(stack, command, expected, piped=""):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = used()
    done = subprocess.run(
        ["taskset", "--cpu-list", str(SUBJECT_CORE), *command],
        cwd=stack.once(scratch),
        env=ENVIRONMENT,
        input=piped,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0 and expected in done.stdout, done.stdout[-300:] + done.stderr[-300:]
    return (used() - began) * 1e6


def command_line(subject, stack, size):
    run, bare = partial(command_microseconds, stack), [sys.executable, "-c", BARE_COMMAND]
    if subject == "--help":
        return run([*CAMELEER, "--help"], "Usage"), run(bare, "Usage")
    if subject == "check":
        route = (
            "- from: {{uri: 'direct:r{}', steps: [setHeader: {{name: a, simple: '${{body}}'}}, log: Done]}}\n"
        )
        (stack.once(scratch) / "many.yaml").write_text("".join(map(route.format, range(10 * size))))
        return run([*CAMELEER, "check", "many.yaml"], str(10 * size)), run(bare, "Usage")
    port, prompt = stack.once(start_mock)[1], text_of(100_000 * size)
    url = f"http://127.0.0.1:{port}/replay"
    recording("openai-chat", "stream", 1).play(port)
    commands = [*CAMELEER, "ask", endpoint("openai-chat", url)], [*bare, url]
    return [run(command, CASES["stream"].text(1), prompt) for command in commands]


def sized(*names):
    return [f"{name}, {base}" for name in names for base in BYTES]


ROWS = [
    beside_floor("embeddings", "x is 20 texts of 1 KB", ["`Model`", "gateway"], embeddings),
    beside_floor("served", "An argument of size x, which comes back as the result", sized(*DOORS), served),
    beside_floor(
        "stores",
        "A journaled run whose tool gives a result of size x; on Redis, a cache hit for a prompt of size x",
        sized("memory", "SQLite", "PostgreSQL", "Redis"),
        stored,
    ),
    beside_floor(
        "cli",
        "x is 10 routes for check, and a 100 KB prompt for ask",
        ["--help", "check", "ask"],
        command_line,
    ),
]
