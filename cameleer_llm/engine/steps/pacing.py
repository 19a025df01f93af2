"""Steps that make a message wait."""

import asyncio
import logging
from collections import Counter, deque
from typing import Annotated, Literal

from cachetools import LRUCache

from cameleer_llm.core.options import Duration, Options, parse_duration
from cameleer_llm.engine.compiler import EXPRESSION, Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.unit import Unit
from cameleer_llm.engine.values import to_duration, to_int, to_text

log = logging.getLogger("cameleer")

MAX_WAITING = 10_000
"""At one throttle, for one key."""
MAX_KEYS = 100_000


class DelayOptions(Options, frozen=True):
    async_delayed: Annotated[bool, "Waiting never blocks, whatever this says."] = True


class ThrottleOptions(DelayOptions, frozen=True):
    mode: Annotated[Literal["TotalRequests", "ConcurrentRequests"], "What the limit counts."] = (
        "TotalRequests"
    )
    time_period_millis: Annotated[Duration, "The period, for TotalRequests."] = Duration(1)
    reject_execution: Annotated[bool, "Fail instead of waiting."] = False


@step("delay", DelayOptions, *EXPRESSION, shorthand="constant")
def delay(node: Node, options: DelayOptions, compiler: Compiler) -> Processor:
    """Waits for as many milliseconds as the expression gives, or for a duration such as `2s`."""
    length = compiler.expression(node)
    language, written = compiler.language(node)
    if language.name == "constant":
        parse_duration(written.expression)

    async def run(exchange: Exchange) -> None:
        await asyncio.sleep(to_duration(await length(exchange)))

    return run


@step("throttle", ThrottleOptions, "correlationExpression", *EXPRESSION)
def throttle(node: Node, options: ThrottleOptions, compiler: Compiler) -> Processor:
    """Lets as many messages pass as the expression gives, for each `correlationExpression`.

    With ConcurrentRequests, a message holds its place until its exchange, or its part of a split, ends.
    Until then it passes again without another, and so do its branches.
    """
    if compiler.engine.workers.is_supervisor:
        log.warning(
            "The throttle at %s counts for each worker apart, so together they let more pass", node.place
        )
    limit_of = compiler.expression(node)
    key_of = compiler.clause(node, "correlationExpression", is_predicate=False)
    turns: LRUCache[str, deque[float]] = LRUCache(MAX_KEYS)
    gates: dict[str, asyncio.Semaphore] = {}
    users: Counter[str] = Counter()
    holders: set[tuple[str, Unit]] = set()

    def refuse_if(must_wait: bool, ahead: int, limit: int) -> None:
        if limit < 1 or (must_wait and options.reject_execution) or ahead >= limit + MAX_WAITING:
            raise RouteError("ThrottlerRejectedExecutionException", f"Over the limit of {limit}.", status=429)

    async def wait_for_turn(exchange: Exchange, key: str, limit: int) -> None:
        now, period = asyncio.get_running_loop().time(), options.time_period_millis
        taken = turns.setdefault(key, deque())
        while taken and taken[0] <= now - period:
            taken.popleft()
        refuse_if(len(taken) >= limit, len(taken), limit)
        taken.append(taken[-limit] + period if len(taken) >= limit else now)
        if taken[-1] > now:
            await asyncio.sleep(taken[-1] - now)

    async def wait_for_place(exchange: Exchange, key: str, limit: int) -> None:
        unit = exchange.unit
        # In a loop, on redelivery or in a branch, it would wait for the place that it holds itself.
        if any((key, each) in holders for each in unit.lineage()):
            return
        refuse_if(users[key] >= limit, users[key], limit)
        gate = gates.setdefault(key, asyncio.Semaphore(limit))

        async def leave(_: BaseException | None) -> None:
            if has_place:
                holders.discard((key, unit))
                gate.release()
            users[key] -= 1
            if not users[key]:
                del users[key], gates[key]

        has_place = False
        users[key] += 1
        unit.at_end(leave)
        has_place = await gate.acquire()
        holders.add((key, unit))

    wait = wait_for_turn if options.mode == "TotalRequests" else wait_for_place

    async def run(exchange: Exchange) -> None:
        await wait(
            exchange, to_text(await key_of(exchange)) if key_of else "", to_int(await limit_of(exchange))
        )

    return run
