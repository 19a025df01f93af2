"""Steps that send the message to one endpoint, or fetch one from it."""

import asyncio
from typing import Annotated, Literal

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options, parse_duration
from cameleer_llm.engine import beans
from cameleer_llm.engine.compiler import EXPRESSION, URI, Compiler, nothing, step
from cameleer_llm.engine.endpoints import Poller, Target
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.source import Node
from cameleer_llm.engine.strategies import PythonStrategy, Strategy, UseLatest
from cameleer_llm.engine.variables import get_variable, set_variable

MAX_PENDING_TAPS = 1000


VariableSend = Annotated[str | None, "A variable to use as the body."]
VariableReceive = Annotated[str | None, "A variable that takes the result; the message stays as it is."]
Pattern = Annotated[Literal["InOnly", "InOut"] | None, "Whether to wait for a seda: queue's reply."]
AllowOptions = Annotated[bool, "A URI that comes whole from the message may have options."]
IgnoreInvalid = Annotated[bool, "Skip an endpoint that cannot be built."]


class VariableOptions(Options, frozen=True):
    variable_send: VariableSend = None
    variable_receive: VariableReceive = None


class ToOptions(VariableOptions, frozen=True):
    pattern: Pattern = None


class DynamicOptions(Options, frozen=True):
    allow_options: AllowOptions = False
    ignore_invalid_endpoint: IgnoreInvalid = False
    cache_size: Annotated[int, "Accepted. The runtime keeps 1,000 dynamic endpoints in all."] = 1000
    variable_send: VariableSend = None


class ToDOptions(DynamicOptions, frozen=True):
    variable_receive: VariableReceive = None
    pattern: Pattern = None


class TapOptions(DynamicOptions, frozen=True):
    copy: Annotated[Literal["true"], "It always sends a copy."] = "true"


class EnrichOptions(DynamicOptions, frozen=True):
    variable_receive: VariableReceive = None
    aggregation_strategy: Annotated[
        str | None, "Combines the message and the reply, which else replaces it."
    ] = None
    aggregation_strategy_method_name: Annotated[str | None, "The method of a Python strategy."] = None


class PollOptions(EnrichOptions, frozen=True):
    timeout: Annotated[str, "How long to wait; 0 does not, and -1 is for ever."] = "-1"


def strategy_of(node: Node, compiler: Compiler, default: Strategy) -> Strategy:
    if "aggregationStrategy" in node:
        with compiler.problems.at(node["aggregationStrategy"].place):
            bean = beans.find(node["aggregationStrategy"].text, compiler.engine, node.place.file.parent)
            if isinstance(bean, Strategy):
                return bean
            return PythonStrategy(beans.method_of(bean, node["aggregationStrategyMethodName"].text or None))
    return default


def with_variables(
    call: Processor, options: VariableOptions | ToDOptions | EnrichOptions, compiler: Compiler
) -> Processor:
    """Honours variableSend and variableReceive."""
    send, receive, engine = options.variable_send, options.variable_receive, compiler.engine
    if not (send or receive):
        return call

    async def run(exchange: Exchange) -> None:
        before = exchange.snapshot()
        if send:
            exchange.body = get_variable(engine, exchange, send)
        try:
            await call(exchange)
            if receive:
                set_variable(engine, exchange, receive, await exchange.read_body())
                exchange.variables |= {f"header:{receive}.{name}": v for name, v in exchange.headers.items()}
        except Exception:
            exchange.body = before.body
            raise
        if receive and not exchange.failure_handled:
            exchange.take_message(before)

    return run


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


async def open_producer(
    target: Target, exchange: Exchange, compiler: Compiler, *, or_skip: bool
) -> Processor:
    try:
        producer: Processor = await compiler.endpoints.open("producer", target, exchange)
    except ConfigError:
        if not or_skip:
            raise
        return nothing
    return producer


def _dynamic_call(node: Node, options: DynamicOptions, compiler: Compiler) -> Processor:
    targets = compiler.targets(
        node, allow_options=options.allow_options, lenient=options.ignore_invalid_endpoint
    )

    async def call(exchange: Exchange) -> None:
        (target,) = await targets(exchange)
        producer = await open_producer(target, exchange, compiler, or_skip=options.ignore_invalid_endpoint)
        await producer(exchange)

    return call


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
        try:
            await call(request)
        finally:
            exchange.exhausted = request.exhausted
        await _merge(exchange, request, UseLatest() if request.failure_handled else strategy)
        exchange.stopped = request.stopped

    return with_variables(run, options, compiler)


@step("poll", PollOptions, *URI, shorthand="uri")
@step("pollEnrich", PollOptions, *URI, *EXPRESSION, shorthand="uri")
def poll_enrich(node: Node, options: PollOptions, compiler: Compiler) -> Processor:
    """Takes one message from file: or seda:. If none comes, the body is null. `poll` waits 20 s."""
    targets = compiler.targets(
        node, allow_options=options.allow_options, lenient=options.ignore_invalid_endpoint, polled=True
    )
    strategy = strategy_of(node, compiler, UseLatest())
    written = "20s" if node.name == "poll" and "timeout" not in node else options.timeout
    timeout = None if written.startswith("-") else parse_duration(written)

    async def run(exchange: Exchange) -> None:
        (target,) = await targets(exchange)
        try:
            poll: Poller = await compiler.endpoints.open("poller", target, exchange)
        except ConfigError:
            if options.ignore_invalid_endpoint:
                return
            raise
        reply = exchange.branch()
        if not await poll(reply, timeout):
            reply.body = None
        await _merge(exchange, reply, strategy)

    return with_variables(run, options, compiler)
