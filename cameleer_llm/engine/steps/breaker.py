"""circuitBreaker, with Resilience4j's states and settings."""

import asyncio
import math
from collections import deque
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine.compiler import Compiler, step
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.errors import RouteError, is_any
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.values import MAX_ITEMS

State = Literal["CLOSED", "OPEN", "HALF_OPEN"]


class BreakerSettings(Options, frozen=True):
    failure_rate_threshold: Annotated[float, "It opens at this percentage.", Meta(gt=0, le=100)] = 50
    slow_call_rate_threshold: Annotated[float, "Or at this one of slow calls.", Meta(gt=0, le=100)] = 100
    slow_call_duration_threshold: Annotated[Duration, "A call that takes longer is slow."] = Duration(60)
    sliding_window_type: Annotated[Literal["COUNT_BASED", "TIME_BASED"], "Calls or seconds."] = "COUNT_BASED"
    sliding_window_size: Annotated[int, "How many of them it looks back on.", Meta(ge=1, le=MAX_ITEMS)] = 100
    minimum_number_of_calls: Annotated[int, "Calls before it judges.", Meta(ge=1)] = 100
    wait_duration_in_open_state: Annotated[Duration, "How long it stays open."] = Duration(60)
    permitted_number_of_calls_in_half_open_state: Annotated[int, "Trial calls after that.", Meta(ge=1)] = 10
    automatic_transition_from_open_to_half_open_enabled: Annotated[bool, "Accepted."] = False
    throw_exception_when_half_open_or_open_state: Annotated[bool, "With no fallback, fail, not skip."] = False
    bulkhead_enabled: Annotated[bool, "Refuse a call when too many are running."] = False
    bulkhead_max_concurrent_calls: Annotated[int, "How many may run.", Meta(ge=1)] = 25
    timeout_enabled: Annotated[bool, "Cancel steps that take too long, and count a failure."] = False
    timeout_duration: Annotated[Duration, "How long that is."] = Duration(1)


class Ticket(NamedTuple):
    era: int
    began: float


class Outcome(NamedTuple):
    ended: float
    failed: bool
    was_slow: bool


def _now() -> float:
    return asyncio.get_running_loop().time()


class Circuit:
    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._trials_needed = settings.permitted_number_of_calls_in_half_open_state
        self.state: State = "CLOSED"
        self._era = 0
        """Counts the changes of state. A call from before the last one says nothing about now."""
        self._outcomes: deque[Outcome] = deque()
        self._failed = self._slow = self._trials = self._running = 0
        self._changed_at = 0.0

    def _become(self, state: State) -> None:
        self.state, self._changed_at = state, _now()
        self._era += 1
        self._outcomes.clear()
        self._failed = self._slow = self._trials = 0

    def admit(self) -> Ticket | None:
        """A ticket for `record`, or None if the call may not pass."""
        settings = self._settings
        if self.state == "OPEN" and _now() - self._changed_at >= settings.wait_duration_in_open_state:
            self._become("HALF_OPEN")
        if self.state == "OPEN" or (self.state == "HALF_OPEN" and self._trials >= self._trials_needed):
            return None
        if settings.bulkhead_enabled and self._running >= settings.bulkhead_max_concurrent_calls:
            raise RouteError("RejectedExecutionException", "The circuit's bulkhead is full.", status=503)
        self._trials += 1
        self._running += 1
        return Ticket(self._era, _now())

    def record(self, ticket: Ticket, failed: bool | None) -> None:
        """None is a call that does not count, such as one that was cancelled."""
        settings, outcomes = self._settings, self._outcomes
        self._running -= 1
        if ticket.era != self._era:
            return
        if failed is None:
            self._trials -= 1
            return
        outcomes.append(
            Outcome(_now(), failed, _now() - ticket.began > settings.slow_call_duration_threshold)
        )
        self._failed += failed
        self._slow += outcomes[-1].was_slow
        needed = self._slide_window() if self.state == "CLOSED" else self._trials_needed
        if len(outcomes) >= needed:
            fails_often = 100 * self._failed >= settings.failure_rate_threshold * len(outcomes)
            if fails_often or 100 * self._slow >= settings.slow_call_rate_threshold * len(outcomes):
                self._become("OPEN")
            elif self.state == "HALF_OPEN":
                self._become("CLOSED")

    def _slide_window(self) -> int:
        """Forgets old outcomes, and says how many a verdict needs."""
        size = self._settings.sliding_window_size
        by_count = self._settings.sliding_window_type == "COUNT_BASED"
        most, since = (size, -math.inf) if by_count else (MAX_ITEMS, _now() - size)
        while len(self._outcomes) > most or self._outcomes[0].ended < since:
            oldest = self._outcomes.popleft()
            self._failed -= oldest.failed
            self._slow -= oldest.was_slow
        return min(self._settings.minimum_number_of_calls, most)


class BreakerOptions(Options, frozen=True):
    inherit_error_handler: Annotated[bool, "The error handler covers it as one step."] = False


@step("circuitBreaker", BreakerOptions, "steps", "onFallback", "resilience4jConfiguration", guarded=False)
def circuit_breaker(node: Node, options: BreakerOptions, compiler: Compiler) -> Processor:
    """Stops calling steps that keep failing. `onFallback` runs after a failure, and while it is open."""
    configuration, inner = node["resilience4jConfiguration"], compiler.unguarded()
    settings = compiler.options(configuration, BreakerSettings, "recordException", "ignoreException")
    recorded = compiler.exception_kinds(configuration["recordException"]) or [Exception]
    ignored = compiler.exception_kinds(configuration["ignoreException"])
    limit = settings.timeout_duration if settings.timeout_enabled else None
    own_steps, fallbacks = node.hoist("onFallback")
    steps, circuit, fallback = inner.pipeline(own_steps), Circuit(settings), None
    for clause in fallbacks:
        compiler.options(clause, Options, "steps")
        fallback = inner.pipeline(clause["steps"])

    async def run_timed(exchange: Exchange) -> None:
        try:
            async with asyncio.timeout(limit) as deadline:
                await steps(exchange)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise RouteError("TimeoutException", f"No result in {limit} s.", status=504) from None

    async def attempt(exchange: Exchange, ticket: Ticket) -> None:
        failed = None
        try:
            await run_timed(exchange)
            failed = False
        except Exception as error:
            failed = None if is_any(error, ignored) else is_any(error, recorded)
            raise
        finally:
            circuit.record(ticket, failed)

    async def run(exchange: Exchange) -> None:
        entry, is_open, failure = exchange.snapshot(), False, None
        try:
            if ticket := circuit.admit():
                await attempt(exchange, ticket)
            else:
                is_open = True
                raise RouteError("CallNotPermittedException", "The circuit is open.", status=503)
        except Exception as error:
            if not is_open and is_any(error, ignored):
                raise
            failure = error
            exchange.take_message(entry)
        exchange.properties.update(
            CamelCircuitBreakerState=circuit.state,
            CamelCircuitBreakerResponseSuccessfulExecution=not failure,
            CamelCircuitBreakerResponseFromFallback=bool(failure and fallback),
            CamelCircuitBreakerResponseShortCircuited=bool(failure and (fallback or is_open)),
            CamelCircuitBreakerResponseRejected=is_open,
        )
        if failure and fallback:
            exchange.properties["CamelExceptionCaught"], exchange.exhausted = failure, None
            await fallback(exchange)
        elif failure and (not is_open or settings.throw_exception_when_half_open_or_open_state):
            raise failure

    return compiler.guard(run) if options.inherit_error_handler else run
