"""Steps that send copies of a message, or its parts, down several branches."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterable
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine.compiler import EXPRESSION, Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.exchange import Exchange, Processor, TextStream
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.steps.common import YIELD_EVERY, strategy_of
from cameleer_llm.engine.steps.dynamic import AllowOptions, DynamicEndpoints, IgnoreInvalid
from cameleer_llm.engine.strategies import Strategy, UseLatest, UseOriginal
from cameleer_llm.engine.unit import Unit
from cameleer_llm.engine.values import to_list, unescape

MAX_FINISHED_EARLY = 10_000
"""Branches that wait to be aggregated in order, behind a slow one."""

Branch = tuple[Processor, Exchange]


class FanOutOptions(Options, frozen=True):
    aggregation_strategy: Annotated[str | None, "A bean that combines the branches, in order."] = None
    aggregation_strategy_method_name: Annotated[str | None, "The method of a Python strategy."] = None
    parallel_processing: Annotated[bool, "Run branches at the same time."] = False
    max_concurrency: Annotated[int, "How many, at most.", Meta(ge=1, le=10_000)] = 10
    timeout: Annotated[Duration | None, "Go on without the parallel branches that take longer."] = None
    stop_on_exception: Annotated[bool, "Start no more branches after a failure."] = False
    streaming: Annotated[bool, "Accepted. Branches are always made one at a time."] = False


class SplitOptions(FanOutOptions, frozen=True):
    delimiter: Annotated[str, "What a text is split at; `false` leaves it whole."] = ","


class RecipientOptions(FanOutOptions, frozen=True):
    delimiter: Annotated[str, "Between the URIs; `false` for one URI."] = ","
    ignore_invalid_endpoints: IgnoreInvalid = False
    allow_options: AllowOptions = False


class SlipOptions(Options, frozen=True):
    uri_delimiter: Annotated[str, "Between the URIs."] = ","
    ignore_invalid_endpoints: IgnoreInvalid = False
    allow_options: AllowOptions = False


class FanOut:
    """One message's branches: it runs them, and folds their results in order."""

    def __init__(self, exchange: Exchange, options: FanOutOptions, strategy: Strategy) -> None:
        self._exchange, self._options, self._strategy = exchange, options, strategy
        self._state: Any = None
        self._failure: tuple[Exception, Exchange] | None = None
        self._halted_by: Exchange | None = None

    async def run(self, branches: AsyncIterator[Branch]) -> None:
        if self._options.parallel_processing:
            await self._together(branches)
        else:
            async for steps, branch in branches:
                await self._fold(await self._run_branch(steps, branch))
                if self._halted_by:
                    break
        if self._failure:
            error, branch = self._failure
            self._exchange.fail_as(branch)
            raise error
        if result := self._halted_by or (self._state and self._strategy.result(self._state)):
            self._exchange.adopt_result(result)

    async def _run_branch(self, steps: Processor, branch: Exchange) -> Exchange | None:
        branch.unit, failure = Unit(branch.unit), None
        try:
            await steps(branch)
        except BaseException as error:
            failure = error
            if not isinstance(error, Exception):
                raise
            self._failure = self._failure or (error, branch)
        finally:
            self._exchange.unit.dead_lettered |= branch.unit.dead_lettered
            await branch.unit.end(failure)
        if self._options.stop_on_exception and (failure or branch.failure_handled):
            self._halted_by = self._halted_by or branch
        return None if failure else branch

    async def _fold(self, branch: Exchange | None) -> None:
        if branch:
            # A handled failure is one result among several, unless it is the one that is kept.
            branch.stopped &= type(self._strategy) is UseLatest
            self._state = await self._strategy.add(self._state, branch)

    async def _together(self, branches: AsyncIterator[Branch]) -> None:
        free = asyncio.Semaphore(self._options.max_concurrency)
        tasks: deque[asyncio.Task[Exchange | None]] = deque()

        async def fold_first() -> None:
            if not tasks[0].done():
                await asyncio.wait([tasks[0]])
            await self._fold(tasks.popleft().result())

        try:
            async with asyncio.timeout(self._options.timeout or None) as deadline:
                async for steps, branch in branches:
                    await free.acquire()
                    if self._halted_by:
                        break
                    tasks.append(asyncio.create_task(self._run_branch(steps, branch)))
                    tasks[-1].add_done_callback(lambda _: free.release())
                    while tasks and (tasks[0].done() or len(tasks) > MAX_FINISHED_EARLY):
                        await fold_first()
                while tasks:
                    await fold_first()
        except TimeoutError:
            if not deadline.expired():
                raise
            for task in [task for task in tasks if task.done()]:
                await self._fold(task.result())
        except asyncio.CancelledError:
            _cancel(tasks)
            raise
        finally:
            if tasks:
                self._leave_behind(tasks)

    def _leave_behind(self, tasks: deque[asyncio.Task[Exchange | None]]) -> None:
        """Branches that may be in the middle of an effect run on, and the exchange's end waits for them."""
        unit = self._exchange.unit
        if not unit.has_effects:
            _cancel(tasks)

        async def wait(_: BaseException | None) -> None:
            await asyncio.gather(*tasks, return_exceptions=True)

        unit.root.at_end(wait)


def _cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()


def _strategy(node: Node, options: FanOutOptions, compiler: Compiler, default: Strategy) -> Strategy:
    if not options.parallel_processing and (options.timeout or "maxConcurrency" in node):
        raise ConfigError("'timeout' and 'maxConcurrency' need 'parallelProcessing: true'.")
    return strategy_of(node, compiler, default)


async def _copies(exchange: Exchange, targets: list[Processor]) -> AsyncIterator[Branch]:
    await exchange.read_body()
    for index, steps in enumerate(targets):
        branch = exchange.branch()
        branch.properties.update(CamelMulticastIndex=index, CamelMulticastComplete=index == len(targets) - 1)
        yield steps, branch


@step("multicast", FanOutOptions, "steps")
def multicast(node: Node, options: FanOutOptions, compiler: Compiler) -> Processor:
    """Gives each of its steps a copy. The result is the last one's."""
    strategy, steps = _strategy(node, options, compiler, UseLatest()), compiler.steps(node.require("steps"))
    return lambda exchange: FanOut(exchange, options, strategy).run(_copies(exchange, steps))


@step("recipientList", RecipientOptions, *EXPRESSION)
def recipient_list(node: Node, options: RecipientOptions, compiler: Compiler) -> Processor:
    """As `multicast`, to the endpoints that the expression lists."""
    delimiter = None if options.delimiter == "false" else unescape(options.delimiter)
    allows, skips = options.allow_options, options.ignore_invalid_endpoints
    endpoints = DynamicEndpoints(
        node, compiler, allow_options=allows, skips_invalid=skips, delimiter=delimiter
    )
    strategy = _strategy(node, options, compiler, UseLatest())

    async def run(exchange: Exchange) -> None:
        senders = [
            compiler.guard(partial(endpoints.send_to, target))
            for target in await endpoints.targets(exchange)
            if not skips or await endpoints.open(target, exchange)
        ]
        await FanOut(exchange, options, strategy).run(_copies(exchange, senders))

    return run


@step("routingSlip", SlipOptions, *EXPRESSION)
def routing_slip(node: Node, options: SlipOptions, compiler: Compiler) -> Processor:
    """Passes the message through the endpoints that the expression lists, one after another."""
    allows, skips = options.allow_options, options.ignore_invalid_endpoints
    delimiter = unescape(options.uri_delimiter)
    endpoints = DynamicEndpoints(
        node, compiler, allow_options=allows, skips_invalid=skips, delimiter=delimiter
    )

    async def run(exchange: Exchange) -> None:
        for target in await endpoints.targets(exchange):
            exchange.properties["CamelSlipEndpoint"] = target.uri.address
            await compiler.guard(partial(endpoints.send_to, target))(exchange)
            if exchange.stopped:
                return

    return run


@step("split", SplitOptions, "steps", *EXPRESSION)
def split(node: Node, options: SplitOptions, compiler: Compiler) -> Processor:
    """Runs its steps for each part, and then goes on with the whole.

    A part has the properties CamelSplitIndex, CamelSplitSize and CamelSplitComplete. With `${body}` or a
    plain `tokenize`, a streamed body is split as it arrives; its parts then have only the index.
    """
    parser, delimiter = Simple(compiler.engine), unescape(options.delimiter)
    compiled = compiler.compile(node, parser, as_parts="delimiter" not in node)
    value, strategy = parser.evaluator(compiled.compute), _strategy(node, options, compiler, UseOriginal())
    steps = compiler.pipeline(node.require("steps"))

    def part(exchange: Exchange, body: Any, **properties: Any) -> Branch:
        branch = exchange.branch()
        branch.body = body
        branch.properties |= properties
        return steps, branch

    async def arriving(exchange: Exchange, chunks: AsyncIterator[str]) -> AsyncIterator[Branch]:
        index = 0
        async for chunk in chunks:
            yield part(exchange, chunk, CamelSplitIndex=index)
            index += 1

    async def listed(exchange: Exchange) -> AsyncIterator[Branch]:
        whole = await value(exchange)
        is_one = options.delimiter in ("false", "single") and isinstance(whole, str | bytes)
        bodies = [whole] if is_one else to_list(whole, delimiter)
        size = len(bodies)
        for index, body in enumerate(bodies):
            yield part(
                exchange,
                body,
                CamelSplitIndex=index,
                CamelSplitSize=size,
                CamelSplitComplete=index == size - 1,
            )
            if not (index + 1) % YIELD_EVERY:
                await asyncio.sleep(0)

    def run(exchange: Exchange) -> Awaitable[None]:
        if compiled.over_stream and isinstance(exchange.body, TextStream):
            branches = arriving(exchange, compiled.over_stream(aiter(exchange.body)))
        else:
            branches = listed(exchange)
        return FanOut(exchange, options, strategy).run(branches)

    return run
