"""Steps that send the message to one endpoint, or fetch one from it."""

import asyncio
from typing import Annotated, Literal

from cameleer_llm.core.options import Options, parse_duration
from cameleer_llm.engine.compiler import EXPRESSION, URI, Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.endpoints import Poller
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.steps.common import (
    VariableOptions,
    VariableSend,
    strategy_of,
    with_variables,
)
from cameleer_llm.engine.steps.dynamic import AllowOptions, DynamicEndpoints, IgnoreInvalid
from cameleer_llm.engine.strategies import Strategy, UseLatest

MAX_PENDING_TAPS = 1000

Pattern = Annotated[Literal["InOnly", "InOut"] | None, "Whether to wait for a seda: queue's reply."]
CacheSize = Annotated[int, "Accepted. The runtime keeps 1,000 dynamic endpoints in all."]


class ToOptions(VariableOptions, frozen=True):
    pattern: Pattern = None


class DynamicOptions(VariableOptions, frozen=True):
    allow_options: AllowOptions = False
    ignore_invalid_endpoint: IgnoreInvalid = False
    cache_size: CacheSize = 1000


class ToDOptions(DynamicOptions, frozen=True):
    pattern: Pattern = None


class TapOptions(Options, frozen=True):
    allow_options: AllowOptions = False
    ignore_invalid_endpoint: IgnoreInvalid = False
    cache_size: CacheSize = 1000
    variable_send: VariableSend = None
    copy: Annotated[Literal["true"], "It always sends a copy."] = "true"


class EnrichOptions(DynamicOptions, frozen=True):
    aggregation_strategy: Annotated[
        str | None, "Combines the message and the reply, which else replaces it."
    ] = None
    aggregation_strategy_method_name: Annotated[str | None, "The method of a Python strategy."] = None


class PollOptions(EnrichOptions, frozen=True):
    timeout: Annotated[str, "How long to wait; 0 does not, and -1 is for ever."] = "-1"


def _with_pattern(call: Processor, pattern: str | None) -> Processor:
    if pattern is None:
        return call

    async def run(exchange: Exchange) -> None:
        outer, exchange.expects_reply = exchange.expects_reply, pattern == "InOut"
        try:
            await call(exchange)
        finally:
            exchange.expects_reply = outer

    return run


def _dynamic_call(node: Node, options: DynamicOptions | TapOptions, compiler: Compiler) -> Processor:
    allows, skips = options.allow_options, options.ignore_invalid_endpoint
    return DynamicEndpoints(node, compiler, allow_options=allows, skips_invalid=skips).send


@step("to", ToOptions, *URI, shorthand="uri")
def to(node: Node, options: ToOptions, compiler: Compiler) -> Processor:
    """Sends the message to an endpoint, whose reply takes its place."""
    return with_variables(_with_pattern(compiler.producer(node), options.pattern), options, compiler)


@step("toD", ToDOptions, *URI, shorthand="uri")
def to_dynamic(node: Node, options: ToDOptions, compiler: Compiler) -> Processor:
    """As `to`, with `${...}` in the URI."""
    node.require("uri")
    return with_variables(
        _with_pattern(_dynamic_call(node, options, compiler), options.pattern), options, compiler
    )


@step("wireTap", TapOptions, *URI, shorthand="uri")
def wire_tap(node: Node, options: TapOptions, compiler: Compiler) -> Processor:
    """Sends a copy in the background. With 1,000 copies pending, the sender waits for its own."""
    call = with_variables(
        _dynamic_call(node, options, compiler), VariableOptions(variable_send=options.variable_send), compiler
    )
    engine, pending = compiler.engine, set[object]()

    async def run(exchange: Exchange) -> None:
        task = engine.spawn(engine.attempt(call, await exchange.detach()))
        pending.add(task)
        task.add_done_callback(pending.discard)
        if len(pending) > MAX_PENDING_TAPS:
            await asyncio.shield(task)

    return run


async def _merge(exchange: Exchange, reply: Exchange, strategy: Strategy) -> None:
    state = await strategy.add(await strategy.add(None, exchange.snapshot()), reply)
    if result := strategy.result(state):
        exchange.take(result)


@step("enrich", EnrichOptions, *URI, *EXPRESSION, shorthand="uri")
def enrich(node: Node, options: EnrichOptions, compiler: Compiler) -> Processor:
    """Calls an endpoint, named by `uri` or an expression, with a copy. A failure changes nothing."""
    call, strategy = _dynamic_call(node, options, compiler), strategy_of(node, compiler, UseLatest())

    async def run(exchange: Exchange) -> None:
        if "aggregationStrategy" in node:
            await exchange.read_body()
        request = exchange.branch()
        request.expects_reply = True
        await exchange.run_branch(call, request)
        await _merge(exchange, request, UseLatest() if request.failure_handled else strategy)
        exchange.stopped = request.stopped

    return with_variables(run, options, compiler)


@step("poll", PollOptions, *URI, shorthand="uri")
@step("pollEnrich", PollOptions, *URI, *EXPRESSION, shorthand="uri")
def poll_enrich(node: Node, options: PollOptions, compiler: Compiler) -> Processor:
    """Takes one message from file: or seda:. If none comes, the body is null. `poll` waits 20 s."""
    allows, skips = options.allow_options, options.ignore_invalid_endpoint
    endpoints = DynamicEndpoints(node, compiler, allow_options=allows, skips_invalid=skips, role="poller")
    strategy = strategy_of(node, compiler, UseLatest())
    written = "20s" if node.name == "poll" and "timeout" not in node else options.timeout
    timeout = None if written.startswith("-") else parse_duration(written)

    async def run(exchange: Exchange) -> None:
        (target,) = await endpoints.targets(exchange)
        poll: Poller | None = await endpoints.open(target, exchange)
        if poll is None:
            return
        reply = exchange.branch()
        if not await poll(reply, timeout):
            reply.body = None
        await _merge(exchange, reply, strategy)

    return with_variables(run, options, compiler)
