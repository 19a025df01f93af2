"""The route engine alone, on the routes in routes.yaml."""

from benchmarks.processes import ROOT
from benchmarks.rows import Row, linear, ratio
from benchmarks.sections import calls
from benchmarks.worker import in_worker, microseconds
from cameleer_llm import Runtime

ROUTES = ROOT / "benchmarks/routes.yaml"
FAN_OUTS = ["split", "parallel-split", "aggregate"]
FEW, MANY = "CPU ms, 5,000 parts", "CPU ms, 50,000 parts"


async def ten_steps():
    async def send(number):
        order = {"id": f"a-{number}", "total": 129.9, "country": "FR", "lines": [1, 2]}
        reply = await runtime.send("direct:ten-steps", order)
        assert reply.body == f'{{"summary": "web-A-{number} via eu", "amount": 129.9}}'

    async with Runtime(ROUTES, store="memory:") as runtime:
        await send(0)
        while True:
            yield {"CPU µs": await microseconds(send)}


async def fan_out(route):
    async def milliseconds(parts):
        async def send(_):
            assert (await runtime.send(f"direct:{route}", ["x"] * parts)).body == 2 * parts

        return await microseconds(send, seconds=0.1) / 1000

    async with Runtime(ROUTES, store="memory:") as runtime:
        await milliseconds(10)
        while True:
            yield {FEW: await milliseconds(5000), MANY: await milliseconds(50_000)}


def route_or_call(subject, stack):
    if subject == "ours":
        return in_worker(stack, ten_steps)
    return calls.warm(calls.per_call, "now", "small", subject, stack)


ROWS = [
    Row(
        "steps",
        "A ten-step route, beside one small call of the openai SDK",
        ["ours", "openai"],
        route_or_call,
        [ratio("CPU µs", "ours", "openai", at_most=0.1)],
    ),
    Row(
        "parts",
        "Splitting a list and joining it again",
        FAN_OUTS,
        lambda route, stack: in_worker(stack, fan_out, route),
        [linear(route, FEW, MANY) for route in FAN_OUTS],
    ),
]
