"""`Model` in each provider's format, through the sync facade, and as a step in a route."""

import re
from functools import partial
from pathlib import Path

import pybase64

from benchmarks import floors
from benchmarks.breadth import APIS, CASES, beside_floor, complete_sync, recording, samples, steady_worker
from benchmarks.gateways import endpoint
from benchmarks.processes import start_mock
from cameleer_llm import Model, Runtime


async def complete(model, case, request):
    if not case.is_streamed:
        return await model.complete(request["messages"], tools=request.get("tools"))
    async with model.stream(request["messages"], tools=request.get("tools")) as stream:
        async for _ in stream:
            pass
    return stream.reply


def by_model(api, url, name, size, is_sync=False):
    case, model = CASES[name], Model(endpoint(api, url), max_tokens=4096)
    expected = case.text(size)

    async def call(request):
        reply = complete_sync(model, case, request) if is_sync else await complete(model, case, request)
        assert (reply.tool_calls[0].arguments["id"] if case.is_argument else reply.text) == expected

    return samples(call, lambda n: case.request(n, size))


def by_sync(api, url, name, size):
    return by_model(api, url, name, size, is_sync=True)


async def by_route(api, url, name, size):
    case, expected = CASES[name], CASES[name].text(size)
    uri = endpoint(api, url, maxTokens=4096, streaming=case.is_streamed)
    Path("ask.yaml").write_text(f"- from: {{uri: direct:ask, steps: [to: '{uri}', convertBodyTo: String]}}")

    async def call(request):
        assert (await runtime.send("direct:ask", request["messages"])).body == expected

    async with Runtime("ask.yaml", store="memory:") as runtime:
        async for figures in samples(call, lambda n: case.request(n, size)):
            yield figures


def by_floor(url, file):
    session, request = floors.session(), Path(file).read_bytes()
    head, *rest = re.split(rb"([A-Za-z0-9+/]{100000,}=*)", request)
    image = pybase64.b64decode(rest[0]) if rest else None

    async def call(body):
        # An image is given as bytes, and its base64 needs no escaping.
        data = b"".join([head, pybase64.b64encode(image), rest[1]]) if image else floors.encode(body)
        async with session.post(url, data=data) as response:
            await floors.read_all(response)

    return samples(call, lambda _: None if image else floors.decode(request))


def measure(job, api, name, stack, size):
    worker, port, recorded = stack.once(steady_worker), stack.once(start_mock)[1], recording(api, name, size)
    url, file = f"http://127.0.0.1:{port}/replay", worker.folder / f"{name}-{size}.json"
    recorded.play(port)
    if not file.exists():
        file.write_bytes(recorded.request)
    return worker.sample(job, api, url, name, size)["µs"], worker.sample(by_floor, url, file.name)["µs"]


ROWS = [
    *(beside_floor(api, f"`Model`, {api}", list(CASES), partial(measure, by_model, api)) for api in APIS),
    beside_floor("sync", "The sync facade", list(CASES), partial(measure, by_sync, "openai-chat")),
    beside_floor(
        "route",
        "A model step in a route",
        ["small", "conversation", "stream", "non-Latin"],
        partial(measure, by_route, "openai-chat"),
    ),
]
