"""Steps that decide which steps run next."""

import asyncio
from typing import Annotated, Any

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine.compiler import EXPRESSION, Compiler, nothing, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.errors import RouteError, is_any, kind_named
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.steps.common import YIELD_EVERY
from cameleer_llm.engine.values import MAX_ITEMS, to_int, to_text


class FilterOptions(Options, frozen=True):
    status_property_name: Annotated[str | None, "A property that records whether it matched."] = None


class LoopOptions(Options, frozen=True):
    do_while: Annotated[bool, "The expression is a predicate, tested before each round."] = False
    copy: Annotated[bool, "Each round starts from the message as it entered the loop."] = False


class ThrowOptions(Options, frozen=True):
    exception_type: Annotated[str, "A Java class name, or a Python class as module.name."]
    message: Annotated[str, "Simple text."] = ""


@step("step", Options, "steps", guarded=False)
@step("pipeline", Options, "steps", guarded=False)
def pipeline(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Groups steps."""
    return compiler.pipeline(node["steps"])


@step("choice", Options, "when", "otherwise", "steps")
def choice(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Runs the steps of the first `when` that matches, or else those of `otherwise`."""
    strays, clauses = node.hoist("when", "otherwise")
    branches = []
    otherwise: Processor = nothing
    for clause in clauses:
        if clause.name == "when":
            compiler.options(clause, Options, "steps", *EXPRESSION)
            branches.append((compiler.predicate(clause), compiler.pipeline(clause["steps"])))
        else:
            compiler.options(clause, Options, "steps")
            otherwise = compiler.pipeline(clause["steps"])
    if strays.items or not node.entries:  # Its only `when` may be disabled.
        raise ConfigError("A 'choice' needs a list under 'when', and its steps go inside each 'when'.")

    async def run(exchange: Exchange) -> None:
        for matches, steps in branches:
            if await matches(exchange):
                return await steps(exchange)
        return await otherwise(exchange)

    return run


@step("filter", FilterOptions, "steps", *EXPRESSION)
def filter_(node: Node, options: FilterOptions, compiler: Compiler) -> Processor:
    """Runs its own steps only if the predicate matches."""
    matches, steps = compiler.predicate(node), compiler.pipeline(node.require("steps"))

    async def run(exchange: Exchange) -> None:
        matched = await matches(exchange)
        if options.status_property_name:
            exchange.properties[options.status_property_name] = matched
        if matched:
            await steps(exchange)

    return run


@step("validate", Options, *EXPRESSION)
def validate(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Fails with PredicateValidationException unless the predicate matches."""
    matches = compiler.predicate(node)
    message = f"Validation failed for Predicate[{compiler.language(node)[1].expression}]."

    async def run(exchange: Exchange) -> None:
        if not await matches(exchange):
            raise RouteError("PredicateValidationException", message, status=400)

    return run


@step("stop", Options)
def stop(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Ends the exchange as a success, in the routes that called this one too."""

    async def run(exchange: Exchange) -> None:
        exchange.stopped = True

    return run


@step("throwException", ThrowOptions)
def throw_exception(node: Node, options: ThrowOptions, compiler: Compiler) -> Processor:
    """Fails. A Java class that is not known counts as a RuntimeException."""
    kind, message = kind_named(options.exception_type), compiler.template(node["message"])
    if kind is Exception:
        kind = "java.lang.Exception"
    compiler.thrown.add(kind)
    details: dict[str, Any] = {"is_thrown": True, "is_literal": "${" not in node["message"].text}

    async def run(exchange: Exchange) -> None:
        text = to_text(await message(exchange))
        raise RouteError(kind, text, **details) if isinstance(kind, str) else kind(text)

    return run


@step("loop", LoopOptions, "steps", *EXPRESSION)
def loop(node: Node, options: LoopOptions, compiler: Compiler) -> Processor:
    """Repeats its steps, up to a million times. The property CamelLoopIndex counts from 0."""
    control = compiler.predicate(node) if options.do_while else compiler.expression(node)
    steps = compiler.pipeline(node.require("steps"))
    too_many = f"The loop at {node.place} would run over {MAX_ITEMS:,} times."

    async def run(exchange: Exchange) -> None:
        entry, index, count = exchange.snapshot(), 0, 0
        if not options.do_while:
            count = entry.properties["CamelLoopSize"] = to_int(await control(exchange))
            exchange.properties["CamelLoopSize"] = count
        while not exchange.stopped and (await control(exchange) if options.do_while else index < count):
            if max(index + 1, count) > MAX_ITEMS:
                raise RouteError("IllegalStateException", too_many)
            if options.copy:
                exchange.take(entry)
            exchange.properties["CamelLoopIndex"] = index
            await steps(exchange)
            index += 1
            if not index % YIELD_EVERY:
                await asyncio.sleep(0)

    return run


@step("doTry", Options, "steps", "doCatch", "doFinally", guarded=False)
def do_try(node: Node, options: Options, compiler: Compiler) -> Processor:
    """Runs the first `doCatch` (`exception`, `onWhen`, `steps`) that fits a failure, then `doFinally`."""
    compiler = compiler.unguarded()
    own_steps, clauses = node.hoist("doCatch", "doFinally")
    if not clauses:
        raise ConfigError("A 'doTry' needs a 'doCatch' or a 'doFinally'.")
    steps, catches = compiler.pipeline(own_steps), []
    finish: Processor = nothing
    for clause in clauses:
        if clause.name == "doCatch":
            compiler.options(clause, Options, "exception", "onWhen", "steps")
            kinds = compiler.exception_kinds(clause["exception"]) or [Exception]
            catches.append((kinds, compiler.clause(clause, "onWhen"), compiler.pipeline(clause["steps"])))
        else:
            compiler.options(clause, Options, "steps")
            finish = compiler.pipeline(clause["steps"])

    async def run(exchange: Exchange) -> None:
        try:
            await steps(exchange)
        except Exception as error:
            exchange.note_failure(error)
            for kinds, on_when, recover in catches:
                if is_any(error, kinds) and (on_when is None or await on_when(exchange)):
                    exchange.exhausted = None
                    return await recover(exchange)
            raise
        finally:
            stopped, exchange.stopped = exchange.stopped, False
            await finish(exchange)
            exchange.stopped |= stopped

    return run
