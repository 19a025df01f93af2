"""Times the route engine, and says whether each target is met: python benchmarks/routes.py

A ten-step route is set beside one call of the openai SDK, in its fastest set-up, to a loopback mock.
Every figure is CPU time of this process, and the median of rounds in which the subjects take turns.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import subjects
import uvloop

from cameleer_llm import Runtime

ROUNDS = 5
SIZES = (10_000, 30_000, 100_000)
LINEAR_WITHIN = 1.5
ROUTES = """
- from:
    uri: direct:ten-steps
    steps:
      - setHeader: {name: source, constant: web}
      - setHeader: {name: orderId, simple: "${body[id]}"}
      - setHeader: {name: amount, simple: "${body[total]}"}
      - setHeader: {name: label, simple: "${header.source}-${header.orderId.toUpperCase()}"}
      - setProperty: {name: lines, simple: "${body[lines].size()}"}
      - choice:
          when:
            - simple: "${header.amount} > 200 && ${body[country]} == 'US'"
              steps: [setHeader: {name: lane, constant: review}]
            - simple: "${body[country]} in 'DE,FR,NL'"
              steps: [setHeader: {name: lane, constant: eu}]
      - filter:
          simple: "${exchangeProperty.lines} > 1"
          steps: [setHeader: {name: bundle, constant: "true"}]
      - removeHeader: source
      - setVariable: {name: summary, simple: "${header.label} via ${header.lane}"}
      - setBody: {simple: '{"summary": "${variable.summary}", "amount": ${header.amount}}'}
- from:
    uri: direct:split
    steps:
      - split:
          simple: ${body}
          aggregationStrategy: "#class:StringAggregationStrategy"
          steps: [setBody: {simple: "${body}."}]
      - setBody: {simple: "${length()}"}
- from:
    uri: direct:parallel-split
    steps:
      - split:
          simple: ${body}
          parallelProcessing: true
          aggregationStrategy: "#class:StringAggregationStrategy"
          steps: [setBody: {simple: "${body}."}]
      - setBody: {simple: "${length()}"}
- from:
    uri: direct:aggregate
    steps:
      - split:
          simple: ${body}
          steps:
            - setBody: {simple: "${body}."}
            - aggregate:
                correlationExpression: {constant: all}
                aggregationStrategy: "#class:StringAggregationStrategy"
                completionSizeExpression: {exchangeProperty: CamelSplitSize}
                steps: [setVariable: {name: "global:length", simple: "${length()}"}]
      - setBody: {variable: "global:length"}
"""


async def microseconds(call, times):
    began = time.process_time()
    for number in range(times):
        await call(number)
    return (time.process_time() - began) / times * 1e6


async def measure(runtime, sdk):
    async def route(number):
        order = {"id": f"a-{number}", "total": 129.9, "country": "FR", "lines": [1, 2]}
        reply = await runtime.send("direct:ten-steps", order)
        assert reply.body == f'{{"summary": "web-A-{number} via eu", "amount": 129.9}}'

    async def sdk_call(number):
        assert await sdk.call([{"role": "user", "content": f"{number} " + "word " * 200}], None)

    async def per_part(name, size):
        async def whole(_):
            assert (await runtime.send(f"direct:{name}", ["x"] * size)).body == 2 * size

        return await microseconds(whole, 1) / size

    await microseconds(sdk_call, 100)
    figures = {"route": await microseconds(route, 10_000), "sdk": await microseconds(sdk_call, 500)}
    for name in ("split", "parallel-split", "aggregate"):
        figures |= {(name, size): await per_part(name, size) for size in SIZES}
    return figures


async def main(url):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "routes.yaml").write_text(ROUTES)
        async with Runtime(folder, store="memory:") as runtime:
            sdk = subjects.OpenAI(url)
            rounds = [await measure(runtime, sdk) for _ in range(ROUNDS)]
            await sdk.create.__self__._client.close()
    median = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}
    share = median["route"] / median["sdk"]
    line = f"ten steps: {median['route']:.1f} µs, {share:.3f} of an SDK call's {median['sdk']:.0f} µs"
    results = [(share < 0.1, f"{line}; the target is 0.1")]
    for name in ("split", "parallel-split", "aggregate"):
        costs = [median[name, size] for size in SIZES]
        line = ", ".join(f"{cost:.1f} at {size:,}" for cost, size in zip(costs, SIZES, strict=True))
        results.append((costs[-1] <= LINEAR_WITHIN * costs[0], f"{name}: µs a part is {line}"))
    print(*(f"{'met   ' if met else 'MISSED'} {line}" for met, line in results), sep="\n")
    return not all(met for met, _ in results)


if __name__ == "__main__":
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("canned.py")], stdout=subprocess.PIPE
    ) as mock:
        try:
            sys.exit(uvloop.run(main(mock.stdout.readline().decode().strip())))
        finally:
            mock.terminate()
