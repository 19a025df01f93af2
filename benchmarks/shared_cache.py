"""The caller's CPU time for a miss and a hit, in memory and in Redis: python -m benchmarks.shared_cache."""

import asyncio
import time
from statistics import median
from typing import Any

from cameleer_llm import Model
from cameleer_llm.config import Config
from cameleer_llm.testing import Simulator
from tests.servers import Redis

CALLS, ROUNDS = 200, 5


async def microseconds(model: Model, prompts: list[str], source: str) -> float:
    began = time.thread_time()  # The simulator has a thread of its own.
    for prompt in prompts:
        assert (await model.complete(prompt)).source == source
    return (time.thread_time() - began) / len(prompts) * 1e6


async def main() -> None:
    with Redis() as server, Simulator() as simulator:
        in_redis = {"response_cache": "exact", "config": Config(cache=server.url)}
        setups: dict[str, dict[str, Any]] = {
            "off": {},
            "memory": {"response_cache": "exact"},
            "Redis": in_redis,
            "Redis, coalescing": in_redis | {"coalesce": True},
        }
        for size in (20, 100_000):
            simulator.default = "y" * size
            for name, options in setups.items():
                misses, hits = [], []
                async with Model(simulator.endpoint("openai-chat"), **options) as model:
                    for number in range(ROUNDS):
                        prompts = [f"{number} {call} ".ljust(size, "x") for call in range(CALLS)]
                        misses.append(await microseconds(model, prompts, "provider"))
                        hits.append(await microseconds(model, prompts, "cache") if options else float("nan"))
                print(
                    f"{size:>7} bytes  {name:<18} miss {median(misses):5.0f} µs  hit {median(hits):5.0f} µs"
                )


if __name__ == "__main__":
    asyncio.run(main())
