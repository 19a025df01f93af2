"""What several kinds of step share."""

from typing import Annotated

from cameleer_llm.core.options import Options
from cameleer_llm.engine import beans
from cameleer_llm.engine.compiler import Compiler
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.strategies import PythonStrategy, Strategy
from cameleer_llm.engine.variables import get_variable, set_variable

YIELD_EVERY = 100
"""Rounds after which a step that has not waited for anything lets other exchanges run."""

VariableSend = Annotated[str | None, "A variable to use as the body."]
VariableReceive = Annotated[str | None, "A variable that takes the result; the message stays as it is."]


class VariableOptions(Options, frozen=True):
    variable_send: VariableSend = None
    variable_receive: VariableReceive = None


def strategy_of(node: Node, compiler: Compiler, default: Strategy) -> Strategy:
    if "aggregationStrategy" in node:
        with compiler.problems.at(node["aggregationStrategy"].place):
            bean = beans.find(node["aggregationStrategy"].text, compiler.engine, node.place.file.parent)
            if isinstance(bean, Strategy):
                return bean
            method = beans.method_of(bean, node["aggregationStrategyMethodName"].text or None)
            return PythonStrategy(beans.as_async(method))
    return default


def with_variables(call: Processor, options: VariableOptions, compiler: Compiler) -> Processor:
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
