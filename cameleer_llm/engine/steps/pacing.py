"""Steps that make a message wait."""

import asyncio
import logging
from collections import OrderedDict, deque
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


class Gate:
    """A semaphore whose limit can change, since each message's expression gives it anew."""

    def __init__(self) -> None:
        self.limit = 1
        self.holders: set[Unit] = set()
        self.waiting: OrderedDict[Unit, asyncio.Event] = OrderedDict()

    async def enter(self, unit: Unit) -> None:
        admitted = self.waiting[unit] = asyncio.Event()
        self.admit()
        try:
            await admitted.wait()
        finally:
            self.waiting.pop(unit, None)

    def admit(self) -> None:
        while self.waiting and len(self.holders) < self.limit:
            unit, admitted = self.waiting.popitem(last=False)
            self.holders.add(unit)
            admitted.set()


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
    gates: dict[str, Gate] = {}

    def check_room(ahead: int, limit: int) -> None:
        if limit < 1 or ahead >= limit + (0 if options.reject_execution else MAX_WAITING):
            raise RouteError("ThrottlerRejectedExecutionException", f"Over the limit of {limit}.", status=429)

    async def wait_for_turn(exchange: Exchange, key: str, limit: int) -> None:
        now, period = asyncio.get_running_loop().time(), options.time_period_millis
        taken = turns.setdefault(key, deque())
        while taken and taken[0] <= now - period:
            taken.popleft()
        check_room(len(taken), limit)
        taken.append(taken[-limit] + period if len(taken) >= limit else now)
        if taken[-1] > now:
            await asyncio.sleep(taken[-1] - now)

    async def wait_for_place(exchange: Exchange, key: str, limit: int) -> None:
        unit, gate = exchange.unit, gates.get(key) or Gate()
        # In a loop, on redelivery or in a branch, it would wait for the place that it holds itself.
        if not gate.holders.isdisjoint(unit.lineage()):
            return
        check_room(len(gate.holders) + len(gate.waiting), limit)

        async def leave(_: BaseException | None) -> None:
            gate.holders.discard(unit)
            gate.admit()
            if not gate.holders and gates.get(key) is gate:
                del gates[key]

        gates[key], gate.limit = gate, limit
        unit.at_end(leave)
        await gate.enter(unit)

    wait = wait_for_turn if options.mode == "TotalRequests" else wait_for_place

    async def run(exchange: Exchange) -> None:
        key = to_text(await key_of(exchange)) if key_of else ""
        await wait(exchange, key, to_int(await limit_of(exchange)))

    return run
