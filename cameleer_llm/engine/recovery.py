"""Error handlers: redelivery at the failing step, onException and the dead letter channel."""

import asyncio
import logging
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from cameleer_llm.core.logs import logged, logged_traceback
from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine.compiler import Compiler
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.dsl.problems import Place
from cameleer_llm.engine.errors import Kind, causes, distance
from cameleer_llm.engine.exchange import Exchange, Expression, Processor
from cameleer_llm.engine.settings import LOG_LEVELS, LogLevel

log = logging.getLogger("cameleer")

_DELAY_PATTERN = Meta(pattern=r"^\d+:\d+(;\d+:\d+)*$")


class RedeliveryPolicy(Options, frozen=True):
    maximum_redeliveries: Annotated[int, "Tries after the first; negative is until shutdown."] = 0
    redelivery_delay: Annotated[Duration, "The wait before the first of them."] = Duration(1)
    use_exponential_back_off: Annotated[bool, "Multiply the wait each time."] = False
    back_off_multiplier: Annotated[float, "By this much.", Meta(ge=1, le=1000)] = 2
    maximum_redelivery_delay: Annotated[Duration, "The longest wait."] = Duration(60)
    use_collision_avoidance: Annotated[bool, "Vary each wait at random."] = False
    collision_avoidance_factor: Annotated[float, "By up to this share.", Meta(ge=0, le=1)] = 0.15
    delay_pattern: Annotated[str, "Instead, a wait from each try on, as in 1:500;4:5000.", _DELAY_PATTERN] = (
        ""
    )
    disable_redelivery: Annotated[bool, "The same as maximumRedeliveries: 0."] = False
    async_delayed_redelivery: Annotated[bool, "Waiting never blocks, whatever this says."] = True
    retry_attempted_log_level: Annotated[LogLevel, "For each failed try."] = "DEBUG"
    retries_exhausted_log_level: Annotated[LogLevel, "For giving up after redelivery."] = "ERROR"
    log_retry_attempted: Annotated[bool, "Log each failed try."] = True
    log_exhausted: Annotated[bool, "Log giving up."] = True
    log_stack_trace: Annotated[bool, "With Python's traceback."] = False

    def delay(self, redelivery: int) -> float:
        if self.delay_pattern:
            stages = sorted(tuple(map(int, stage.split(":"))) for stage in self.delay_pattern.split(";"))
            return next((millis for first, millis in reversed(stages) if first <= redelivery), 0) / 1000
        seconds: float = self.redelivery_delay
        if self.use_exponential_back_off:
            seconds *= self.back_off_multiplier ** min(redelivery - 1, 64)
        if self.use_collision_avoidance:
            seconds *= 1 + random.uniform(-1, 1) * self.collision_avoidance_factor
        return min(seconds, max(self.maximum_redelivery_delay, self.redelivery_delay))


class HandlerOptions(Options, frozen=True):
    use_original_message: Annotated[bool, "Handle the message as it first came in."] = False
    use_original_body: Annotated[bool, "The same, for the body alone."] = False


class DeadLetterOptions(HandlerOptions, frozen=True):
    dead_letter_handle_new_exception: Annotated[bool, "Drop the message if this endpoint fails too."] = False


@dataclass(frozen=True)
class Clause:
    """What to do about a failure: an onException, or the error handler's own answer."""

    place: Place
    options: HandlerOptions
    policy: RedeliveryPolicy
    kinds: tuple[Kind, ...] = ()
    steps: Processor | None = None
    on_when: Expression | None = None
    retry_while: Expression | None = None
    handled: Expression | None = None
    continued: Expression | None = None


class ErrorHandler:
    def __init__(self, handler: Node | None, scopes: list[list[Node]], compiler: Compiler) -> None:
        """`scopes` holds the onException clauses: the route's own, then the wider ones."""
        node = handler.only_entry() if handler else Node(None, Place(Path(), 0), "defaultErrorHandler")
        node = node.spelled_out("deadLetterUri")
        node.choose("error handler", ["defaultErrorHandler", "deadLetterChannel", "noErrorHandler"])
        self.enabled = node.name != "noErrorHandler"
        compiler = compiler.unguarded()
        self._own = _own_clause(node, compiler)
        self._scopes = [_clauses(scope, node["redeliveryPolicy"], compiler) for scope in scopes]
        clauses = [self._own, *(clause for scope in self._scopes for clause in scope)]
        self._redelivers = any(each.policy.maximum_redeliveries or each.retry_while for each in clauses)
        has_answers = len(clauses) > 1 or self._own.steps is not None
        self._has_work = self.enabled and (self._redelivers or has_answers)
        self.needs_original = any(
            c.options.use_original_message or c.options.use_original_body for c in clauses
        )

    def guard(self, step: Processor) -> Processor:
        if not self._has_work:
            return step

        async def guarded(exchange: Exchange) -> None:
            entry = exchange.snapshot() if self._redelivers else exchange
            redeliveries = 0
            while True:
                try:
                    return await step(exchange)
                except Exception as error:
                    if error is exchange.exhausted:
                        raise
                    exchange.note_failure(error)
                    clause = await self._choose(exchange, error)
                    redeliveries += 1
                    if not await _waited_to_retry(clause, exchange, error, redeliveries):
                        return await self._give_up(clause, exchange, error)
                for name in ("CamelExceptionCaught", "CamelFailureEndpoint", "CamelFailureRouteId"):
                    exchange.properties.pop(name, None)
                exchange.take_message(entry)
                exchange.writes = entry.writes
                exchange.headers.update(CamelRedelivered=True, CamelRedeliveryCounter=redeliveries)
                exchange.headers["CamelRedeliveryMaxCounter"] = clause.policy.maximum_redeliveries

        return guarded

    async def _choose(self, exchange: Exchange, error: Exception) -> Clause:
        """The clause for the nearest class. In a tie, the narrower scope wins, then the innermost cause."""
        matches = [
            (steps, clause)
            for scope in self._scopes
            for cause in reversed(list(causes(error)))
            for clause in scope
            if (steps := distance(cause, clause.kinds)) is not None and clause.place not in exchange.handling
        ]
        for _, clause in sorted(matches, key=lambda match: match[0]):
            if await _holds(clause.on_when, exchange, True):
                return clause
        return self._own

    async def _give_up(self, clause: Clause, exchange: Exchange, error: Exception) -> None:
        try:
            continued = await _holds(clause.continued, exchange, False)
            is_answered = clause is not self._own and (clause.steps or continued)
            dead = bool(self._own.steps) and not is_answered and self._own.place not in exchange.handling
            handled = dead or await _holds(clause.handled, exchange, False)
            await _run_steps(self._own if dead else clause, exchange)
            if not (handled or continued):
                raise error
        except Exception as failure:
            exchange.exhausted, exchange.stopped = failure, False
            raise
        exchange.unit.dead_lettered |= dead
        if not continued:
            exchange.stopped = exchange.properties["CamelFailureHandled"] = True


async def _holds(predicate: Expression | None, exchange: Exchange, default: bool) -> bool:
    return default if predicate is None else bool(await predicate(exchange))


async def _waited_to_retry(clause: Clause, exchange: Exchange, error: Exception, tries: int) -> bool:
    policy = clause.policy
    has_tries_left = policy.maximum_redeliveries < 0 or tries <= policy.maximum_redeliveries
    retry = not policy.disable_redelivery and await _holds(clause.retry_while, exchange, has_tries_left)
    where = tries, exchange.id, exchange.blame(error).route_id, logged(error)
    if policy.log_retry_attempted and (retry or tries > 1):
        message = "Try %d of exchange %s failed in route %s: %s"
        log.log(LOG_LEVELS[policy.retry_attempted_log_level], message, *where)
    if retry:
        await asyncio.sleep(policy.delay(tries))
    elif policy.log_exhausted and tries > 1:
        message = "Gave up after %d tries of exchange %s in route %s: %s"
        trace = policy.log_stack_trace and logged_traceback(error)
        log.log(LOG_LEVELS[policy.retries_exhausted_log_level], message, *where, exc_info=trace)
    return retry


async def _run_steps(clause: Clause, exchange: Exchange) -> None:
    if exchange.original and clause.options.use_original_message:
        exchange.take_message(exchange.original)
    elif exchange.original and clause.options.use_original_body:
        exchange.body = exchange.original.body
    outer = exchange.handling
    if not clause.steps or clause.place in outer:
        return
    exchange.handling = (*outer, clause.place)
    try:
        await clause.steps(exchange)
    except Exception as failure:
        options = clause.options
        if not (isinstance(options, DeadLetterOptions) and options.dead_letter_handle_new_exception):
            raise
        log.warning(
            "The dead letter endpoint failed, so exchange %s is dropped: %s", exchange.id, logged(failure)
        )
    finally:
        exchange.handling = outer


def _own_clause(node: Node, compiler: Compiler) -> Clause:
    if node.name != "deadLetterChannel":
        options = compiler.options(node, HandlerOptions, "redeliveryPolicy")
        return Clause(node.place, options, compiler.options(node["redeliveryPolicy"], RedeliveryPolicy))
    return Clause(
        node.place,
        compiler.options(node, DeadLetterOptions, "redeliveryPolicy", "deadLetterUri"),
        compiler.options(node["redeliveryPolicy"], RedeliveryPolicy),
        steps=compiler.producer(node.require("deadLetterUri")),
    )


def _clauses(nodes: list[Node], inherited_policy: Node, compiler: Compiler) -> list[Clause]:
    clauses = []
    for node in nodes:
        with compiler.problems.at(node.place):
            predicates = "onWhen", "retryWhile", "handled", "continued"
            options = compiler.options(
                node, HandlerOptions, "exception", "redeliveryPolicy", "steps", *predicates
            )
            policy = inherited_policy.with_entries(*node["redeliveryPolicy"].entries.values())
            clauses.append(
                Clause(
                    node.place,
                    options,
                    compiler.options(policy, RedeliveryPolicy),
                    tuple(compiler.exception_kinds(node.require("exception"))),
                    compiler.pipeline(node["steps"]) if node["steps"].value else None,
                    *(compiler.clause(node, key) for key in predicates),
                )
            )
    return clauses
