"""loadBalance: picks one of its steps for each message."""

import bisect
import itertools
import random
import zlib
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine.compiler import Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.errors import is_any
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.values import to_bytes


class WeightedOptions(Options, frozen=True):
    distribution_ratio: Annotated[str, "A whole weight for each step, such as 3,1."]
    distribution_ratio_delimiter: Annotated[str, "Between the weights."] = ","
    round_robin: Annotated[bool, "Take turns instead of drawing lots."] = False


class FailoverOptions(Options, frozen=True):
    maximum_failover_attempts: Annotated[int, "Tries after the first; -1 is each step once."] = -1
    round_robin: Annotated[bool, "Start each message at the next step, and wrap around."] = False
    sticky: Annotated[bool, "Start at the step that last worked, and wrap around."] = False
    inherit_error_handler: Annotated[bool, "Each step's redelivery runs before failing over."] = True


def round_robin(node: Node, options: Options, steps: list[Processor], compiler: Compiler) -> Processor:
    """Each step in turn."""
    turns = itertools.cycle(steps)
    return lambda exchange: next(turns)(exchange)


def at_random(node: Node, options: Options, steps: list[Processor], compiler: Compiler) -> Processor:
    """Any step."""
    return lambda exchange: random.choice(steps)(exchange)


def weighted(node: Node, options: WeightedOptions, steps: list[Processor], compiler: Compiler) -> Processor:
    """Each step by its share."""
    weights = [
        weight.strip() for weight in options.distribution_ratio.split(options.distribution_ratio_delimiter)
    ]
    if len(weights) != len(steps) or not all(map(str.isdecimal, weights)) or not any(map(int, weights)):
        raise ConfigError(f"'distributionRatio' needs {len(steps)} whole numbers, one for each step.")
    limits, turns = list(itertools.accumulate(map(int, weights))), itertools.count()

    def run(exchange: Exchange) -> Awaitable[None]:
        ticket = next(turns) % limits[-1] if options.round_robin else random.randrange(limits[-1])
        return steps[bisect.bisect_right(limits, ticket)](exchange)

    return run


def sticky(node: Node, options: Options, steps: list[Processor], compiler: Compiler) -> Processor:
    """The same step for the same `correlationExpression`, in every process."""
    key_of = compiler.expression(node.require("correlationExpression"))

    async def run(exchange: Exchange) -> None:
        await steps[zlib.crc32(to_bytes(await key_of(exchange))) % len(steps)](exchange)

    return run


def failover(node: Node, options: FailoverOptions, steps: list[Processor], compiler: Compiler) -> Processor:
    """The next step when one fails, with any of the classes under `exception` if there are some."""
    kinds, turns = compiler.exception_kinds(node["exception"]) or [Exception], itertools.count()
    tries = options.maximum_failover_attempts + 1 if options.maximum_failover_attempts >= 0 else len(steps)
    if not (options.round_robin or options.sticky):
        tries = min(tries, len(steps))
    last_good = 0

    async def run(exchange: Exchange) -> None:
        nonlocal last_good
        await exchange.read_body()
        entry = exchange.snapshot()
        first = next(turns) if options.round_robin and not options.sticky else last_good
        for position in range(first, first + tries):
            try:
                await steps[position % len(steps)](exchange)
            except Exception as error:
                if position == first + tries - 1 or not is_any(error, kinds):
                    raise
                exchange.take(entry)
                exchange.exhausted = None
            else:
                last_good = position % len(steps) if options.sticky else 0
                return

    return run


Balancer = Callable[[Node, Any, list[Processor], Compiler], Processor]
BALANCERS: dict[str, tuple[type[Options], Balancer, tuple[str, ...]]] = {
    "roundRobinLoadBalancer": (Options, round_robin, ()),
    "randomLoadBalancer": (Options, at_random, ()),
    "weightedLoadBalancer": (WeightedOptions, weighted, ()),
    "stickyLoadBalancer": (Options, sticky, ("correlationExpression",)),
    "failoverLoadBalancer": (FailoverOptions, failover, ("exception",)),
}
_SPELLINGS = {spelling: name for name in BALANCERS for spelling in (name, name.removesuffix("LoadBalancer"))}


@step("loadBalance", Options, "steps", *_SPELLINGS)
def load_balance(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Runs one of its steps, picked by one of the balancers below."""
    written = [child for child in node.entries.values() if child.name in _SPELLINGS]
    if len(written) != 1 or not node["steps"].items:
        raise ConfigError(f"'loadBalance' needs steps, and one of: {', '.join(BALANCERS)}.")
    declared, build, children = BALANCERS[_SPELLINGS[written[0].name]]
    settings = compiler.options(written[0], declared, *children)
    inherits = not isinstance(settings, FailoverOptions) or settings.inherit_error_handler
    return build(
        written[0], settings, (compiler if inherits else compiler.unguarded()).steps(node["steps"]), compiler
    )
