"""aggregate: collects messages into groups, and runs its steps on each finished group."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from cachetools import LRUCache
from msgspec import Meta

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine.compiler import Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.steps.common import strategy_of
from cameleer_llm.engine.strategies import UseFirst, UseLatest, UseOriginal
from cameleer_llm.engine.values import MAX_ITEMS, to_duration, to_int, to_text

log = logging.getLogger("cameleer")

MAX_GROUPS = 100_000
_CONDITIONS = ("completionPredicate", "completionSizeExpression", "completionTimeoutExpression")


class AggregateOptions(Options, frozen=True):
    aggregation_strategy: Annotated[str, "A bean that combines the messages."]
    aggregation_strategy_method_name: Annotated[str | None, "The method of a Python strategy."] = None
    completion_size: Annotated[int | None, "A group is finished at this size.", Meta(ge=1)] = None
    completion_timeout: Annotated[Duration | None, "Or when it has been idle this long."] = None
    completion_interval: Annotated[Duration | None, "Or, every group, this often."] = None
    completion_from_batch_consumer: Annotated[bool, "Or, every group, after one poll's files."] = False
    eager_check_completion: Annotated[bool, "Test the predicate on the new message, not the group."] = False
    discard_on_completion_timeout: Annotated[bool, "Drop a group that times out."] = False
    force_completion_on_stop: Annotated[bool, "At shutdown, finish groups that have no timer too."] = False
    complete_all_on_stop: Annotated[bool, "The same."] = False
    ignore_invalid_correlation_keys: Annotated[bool, "Skip a message that has no key."] = False
    close_correlation_key_on_completion: Annotated[int, "Refuse this many finished keys.", Meta(ge=0)] = 0


class GroupKey(NamedTuple):
    caller: str
    """Two gateway keys never share a group, or one would pay for the other's messages and see them."""
    correlation: str


@dataclass(eq=False)
class Group:
    key: GroupKey
    state: Any = None
    size: int = 0
    timer: asyncio.TimerHandle | None = None


class Aggregator:
    def __init__(self, node: Node, options: AggregateOptions, compiler: Compiler) -> None:
        self._options, self._engine, self._place = options, compiler.engine, node.place
        self._key_of = compiler.expression(node.require("correlationExpression"))
        self._is_complete = compiler.clause(node, "completionPredicate")
        self._size_of = compiler.clause(node, "completionSizeExpression", is_predicate=False)
        self._timeout_of = compiler.clause(node, "completionTimeoutExpression", is_predicate=False)
        strategy = strategy_of(node, compiler, UseLatest())
        self._strategy = UseFirst() if isinstance(strategy, UseOriginal) else strategy
        self._steps = compiler.pipeline(node.require("steps"))
        self._groups: dict[GroupKey, Group] = {}
        self._closed: LRUCache[GroupKey, bool] = LRUCache(max(options.close_correlation_key_on_completion, 1))
        self._seen_of_batch = 0
        self._lock = asyncio.Lock()
        self._engine.on_drain(self._flush)
        if options.completion_interval:
            self._engine.add_source(self._every_interval)

    async def add(self, exchange: Exchange) -> None:
        key = to_text(await self._key_of(exchange))
        if not key:
            if self._options.ignore_invalid_correlation_keys:
                return
            raise RouteError(
                "CamelExchangeException", "The aggregate's correlation key is missing.", status=400
            )
        exchange.unit.has_effects = True  # It may finish a group that holds other requests' messages.
        message = await exchange.detach()
        async with self._lock:
            finished = await self._add(GroupKey(message.unit.caller, key), message)
        for result in finished:
            await self._engine.attempt(self._steps, result)

    async def _add(self, key: GroupKey, message: Exchange) -> list[Exchange]:
        group = self._groups.get(key) or Group(key)
        if key in self._closed:
            raise RouteError("CamelExchangeException", "The aggregate's correlation key has been closed.")
        if group.size >= MAX_ITEMS or (not group.size and len(self._groups) >= MAX_GROUPS):
            raise RouteError("IllegalStateException", f"The aggregate at {self._place} is full.", status=503)
        size = to_int(await self._size_of(message)) if self._size_of else self._options.completion_size
        timeout = to_duration(await self._timeout_of(message)) if self._timeout_of else None
        is_eager = self._options.eager_check_completion
        matched = self._is_complete and is_eager and await self._is_complete(message)
        group.state = await self._strategy.add(group.state, message)
        group.size += 1
        self._groups[key] = group
        if timeout := timeout or self._options.completion_timeout:  # First, since the predicate may fail.
            if group.timer:
                group.timer.cancel()
            group.timer = asyncio.get_running_loop().call_later(timeout, self._finish_later, group, "timeout")
        if self._is_complete and not is_eager:
            matched = await self._is_complete(self._view(group))
        self._seen_of_batch += 1
        batch_size = message.properties.get("CamelBatchSize", 1)
        if self._options.completion_from_batch_consumer and self._seen_of_batch >= batch_size:
            self._seen_of_batch = 0
            return [self._finish(each, "consumer") for each in list(self._groups.values())]
        if matched or (size and group.size >= size):
            return [self._finish(group, "predicate" if matched else "size")]
        return []

    def _view(self, group: Group) -> Exchange:
        result = self._strategy.result(group.state) or Exchange()
        result.properties.update(
            CamelAggregatedSize=group.size, CamelAggregatedCorrelationKey=group.key.correlation
        )
        result.unit.caller = group.key.caller
        return result

    def _finish(self, group: Group, reason: str) -> Exchange:
        del self._groups[group.key]
        if group.timer:
            group.timer.cancel()
        if self._options.close_correlation_key_on_completion:
            self._closed[group.key] = True
        result = self._view(group)
        result.properties["CamelAggregatedCompletedBy"] = reason
        result.original = result.snapshot()
        return result

    def _finish_later(self, group: Group, reason: str) -> None:
        async def finish() -> None:
            async with self._lock:
                if self._groups.get(group.key) is not group:
                    return
                result = self._finish(group, reason)
            if not (reason == "timeout" and self._options.discard_on_completion_timeout):
                await self._engine.attempt(self._steps, result)

        self._engine.spawn(finish())

    async def _every_interval(self) -> None:
        while True:
            await asyncio.sleep(self._options.completion_interval or 0)
            for group in self._groups.values():
                self._finish_later(group, "interval")

    def _flush(self) -> None:
        """At shutdown, a group that time would have finished is finished now."""
        options = self._options
        forces = options.force_completion_on_stop or options.complete_all_on_stop
        for group in list(self._groups.values()):
            if forces or options.completion_interval:
                self._finish_later(group, "force")
            elif group.timer:
                self._finish_later(group, "timeout")
            else:
                message = "The aggregate at %s drops a group of %d at shutdown; see forceCompletionOnStop"
                log.warning(message, self._place, self._groups.pop(group.key).size)


@step("aggregate", AggregateOptions, "correlationExpression", *_CONDITIONS, "steps")
def aggregate(node: Node, options: AggregateOptions, compiler: Compiler) -> Processor:
    """Groups messages by `correlationExpression`, in memory. The sender goes on unchanged.

    Each gateway key has groups of its own, and so has each worker.
    """
    if compiler.engine.workers.is_supervisor:
        log.warning("The aggregate at %s groups only the messages that reach the same worker", node.place)
    by_option = options.completion_size or options.completion_timeout or options.completion_interval
    if not (by_option or options.completion_from_batch_consumer or any(key in node for key in _CONDITIONS)):
        raise ConfigError(
            "'aggregate' needs a way to finish, such as 'completionSize' or 'completionTimeout'."
        )
    return Aggregator(node, options, compiler).add
