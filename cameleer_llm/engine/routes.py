"""One route: its source and steps, inside its error handler and onCompletion clauses."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.core.tracing import Work, span, traced
from cameleer_llm.engine.compiler import URI, Compiler
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.lifecycle import Route
from cameleer_llm.engine.recovery import ErrorHandler

MAX_ROUTE_DEPTH = 64


class RouteOptions(Options, frozen=True):
    id: Annotated[str | None, "Its name in logs and in the store."] = None
    route_configuration_id: Annotated[tuple[str, ...], "The routeConfigurations that cover it."] = ()
    auto_startup: Annotated[bool, "If false, it is checked but takes no messages."] = True
    group: Annotated[str | None, "Describes it."] = None
    stream_cache: Annotated[bool, "A body can always be read again, whatever this says."] = True


class CompletionOptions(Options, frozen=True):
    on_complete_only: Annotated[bool, "Only after a success."] = False
    on_failure_only: Annotated[bool, "Only after a failure."] = False
    mode: Annotated[Literal["AfterConsumer", "BeforeConsumer"], "BeforeConsumer can change the reply."] = (
        "AfterConsumer"
    )
    parallel_processing: Annotated[bool, "Run in the background."] = False
    use_original_message: Annotated[bool, "Run on the message as it first came in."] = False


@dataclass
class Scope:
    """The clauses of a route, a file or a routeConfiguration."""

    error_handler: Node | None = None
    on_exception: list[Node] = field(default_factory=list)
    on_completion: list[Node] = field(default_factory=list)

    def add(self, node: Node) -> None:
        if node.name == "onException":
            self.on_exception.append(node)
        elif node.name == "onCompletion":
            self.on_completion.append(node)
        elif self.error_handler:
            raise node.problem(f"There is already an errorHandler, at {self.error_handler.place}.")
        else:
            self.error_handler = replace(node, value={k: v for k, v in node.entries.items() if k != "id"})


CLAUSES = ("errorHandler", "onException", "onCompletion")


def compile_route(node: Node, options: RouteOptions, wider: list[Scope], compiler: Compiler) -> None:
    source = node.require("from")
    if "steps" in node:  # Older files have them beside `from`.
        source = source.spelled_out("uri").with_entries(node["steps"])
    compiler.options(source, Options, "steps", *URI)
    numbered = (f"route{number}" for number in itertools.count(len(compiler.engine.routes) + 1))
    route_id = options.id or next(name for name in numbered if name not in compiler.engine.routes)
    if route_id in compiler.engine.routes:
        with compiler.problems.at(node["id"].place):
            raise ConfigError(f"There is already a route '{route_id}'.")
    source.require("steps")
    steps, clauses = node.with_entries(source["steps"]).hoist(*CLAUSES)
    own = Scope()
    for clause in clauses:
        with compiler.problems.at(clause.place):
            own.add(clause)
    target = None
    with compiler.problems.at(source["uri"].place):
        target = compiler.target(source)
    compiler = replace(compiler, route_name=options.id or (target.uri.address if target else route_id))
    route = compiler.engine.routes[route_id] = Route(
        route_id, _processor(route_id, steps, own, wider, compiler)
    )
    if target and options.auto_startup:
        with compiler.problems.at(source["uri"].place):
            endpoint = compiler.endpoints.consumer(target._replace(route=options.id or ""), route)
            compiler.used.append((source.place, endpoint))


def _processor(route_id: str, steps: Node, own: Scope, wider: list[Scope], compiler: Compiler) -> Processor:
    scopes = [own, *wider]
    handler = ErrorHandler(None, [], compiler)
    chosen = next((scope.error_handler for scope in scopes if scope.error_handler), None)
    with compiler.problems.at((chosen or steps).place):
        handler = ErrorHandler(chosen, [scope.on_exception for scope in scopes], compiler)
    pipeline = replace(compiler, guard=handler.guard).pipeline(steps)
    completions = own.on_completion or [clause for scope in wider for clause in scope.on_completion]
    for clause in completions:
        with compiler.problems.at(clause.place):
            pipeline = _with_completion(pipeline, clause, compiler, every_route=bool(own.on_completion))
    keeps_original = handler.needs_original or any("useOriginalMessage" in clause for clause in completions)
    # The message is kept where it comes in, which may be a route that calls this one.
    engine = compiler.engine
    engine.keeps_originals |= keeps_original

    async def in_span(run: Callable[[], Work[None]], exchange: Exchange) -> None:
        with span(f"route {route_id}", {"cameleer.route.id": route_id, "cameleer.exchange.id": exchange.id}):
            await run()

    @traced(in_span)
    async def process(exchange: Exchange) -> None:
        if exchange.depth >= MAX_ROUTE_DEPTH:
            raise RouteError("IllegalStateException", f"Routes call each other over {MAX_ROUTE_DEPTH} deep.")
        if engine.keeps_originals and exchange.original is None:
            exchange.original = exchange.snapshot()
        caller, exchange.route_id = exchange.route_id, route_id
        exchange.depth += 1
        try:
            await pipeline(exchange)
        except Exception as error:
            if handler.enabled:
                exchange.exhausted = error
            raise
        finally:
            exchange.depth -= 1
            exchange.route_id = caller or route_id

    return process


def _with_completion(pipeline: Processor, node: Node, compiler: Compiler, *, every_route: bool) -> Processor:
    options = compiler.options(node, CompletionOptions, "onWhen", "steps")
    on_when, steps = compiler.clause(node, "onWhen"), compiler.pipeline(node["steps"])

    async def complete(exchange: Exchange, failure: BaseException | None) -> None:
        if options.on_complete_only if failure else options.on_failure_only:
            return
        copy = exchange.branch()
        copy.unit, copy.handling = copy.unit.apart(), (*copy.handling, node.place)
        if failure:
            copy.properties["CamelExceptionCaught"] = failure
        if options.use_original_message and exchange.original:
            copy.take_message(exchange.original)
        if on_when and not await on_when(copy):
            return
        if options.parallel_processing:
            compiler.engine.spawn(compiler.engine.attempt(steps, await copy.detach()))
        elif not await compiler.engine.attempt(steps, copy) and options.mode == "BeforeConsumer":
            exchange.take_message(copy)

    async def run(exchange: Exchange) -> None:
        # One that covers many routes runs once, for the route where the exchange began.
        if node.place in exchange.handling or not (every_route or exchange.depth == 1):
            return await pipeline(exchange)
        if options.mode == "AfterConsumer":
            exchange.unit.at_end(lambda failure: complete(exchange, failure))
            return await pipeline(exchange)
        try:
            await pipeline(exchange)
        except Exception as failure:
            await complete(exchange, failure)
            raise
        return await complete(exchange, None)

    return run
