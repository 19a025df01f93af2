"""circuitBreaker, with Resilience4j's states and settings."""

import asyncio
from collections import deque
from typing import Annotated, Literal

from msgspec import Meta

from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine.compiler import Compiler, step
from cameleer_llm.engine.errors import RouteError, is_any
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.source import Node
from cameleer_llm.engine.values import MAX_ITEMS

State = Literal["CLOSED", "OPEN", "HALF_OPEN"]


class BreakerSettings(Options, frozen=True):
    failure_rate_threshold: Annotated[float, "It opens at this percentage.", Meta(gt=0, le=100)] = 50
    sliding_window_type: Annotated[Literal["COUNT_BASED", "TIME_BASED"], "Calls or seconds."] = "COUNT_BASED"
    sliding_window_size: Annotated[int, "How many of them it looks back on.", Meta(ge=1, le=MAX_ITEMS)] = 100
    minimum_number_of_calls: Annotated[int, "Calls before it judges.", Meta(ge=1)] = 100
    wait_duration_in_open_state: Annotated[Duration, "How long it stays open."] = Duration(60)
    permitted_number_of_calls_in_half_open_state: Annotated[int, "Trial calls after that.", Meta(ge=1)] = 10
    automatic_transition_from_open_to_half_open_enabled: Annotated[bool, "The next call decides anyway."] = (
        False
    )
    throw_exception_when_half_open_or_open_state: Annotated[bool, "With no fallback, fail, not skip."] = False
    timeout_enabled: Annotated[bool, "Cancel steps that take too long, and count a failure."] = False
    timeout_duration: Annotated[Duration, "How long that is."] = Duration(1)


class Circuit:
    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self.state: State = "CLOSED"
        self._era = 0
        """Counts the changes of state. A call from before the last one says nothing about now."""
        self._outcomes: deque[tuple[float, bool]] = deque()
        self._failures = self._trials = 0
        self._changed_at = 0.0

    def _become(self, state: State) -> None:
        self.state, self._changed_at = state, asyncio.get_running_loop().time()
        self._era += 1
        self._outcomes.clear()
        self._failures = self._trials = 0

    def admit(self) -> int | None:
        """A ticket for `record`, or None if the call may not pass."""
        waited = asyncio.get_running_loop().time() - self._changed_at
        if self.state == "OPEN" and waited >= self._settings.wait_duration_in_open_state:
            self._become("HALF_OPEN")
        if (
            self.state == "HALF_OPEN"
            and self._trials < self._settings.permitted_number_of_calls_in_half_open_state
        ):
            self._trials += 1
            return self._era
        return self._era if self.state == "CLOSED" else None

    def record(self, ticket: int, failed: bool | None) -> None:
        """None is a call that does not count, such as one that was cancelled."""
        if ticket != self._era:
            return
        if failed is None:
            self._trials -= self.state == "HALF_OPEN"
            return
        settings, outcomes, now = self._settings, self._outcomes, asyncio.get_running_loop().time()
        outcomes.append((now, failed))
        self._failures += failed
        needed = settings.permitted_number_of_calls_in_half_open_state
        if self.state == "CLOSED":
            by_count = settings.sliding_window_type == "COUNT_BASED"
            most = settings.sliding_window_size if by_count else MAX_ITEMS
            while len(outcomes) > most or (
                not by_count and outcomes[0][0] < now - settings.sliding_window_size
            ):
                self._failures -= outcomes.popleft()[1]
            needed = min(settings.minimum_number_of_calls, most)
        if len(outcomes) >= needed:
            if 100 * self._failures >= settings.failure_rate_threshold * len(outcomes):
                self._become("OPEN")
            elif self.state == "HALF_OPEN":
                self._become("CLOSED")


class BreakerOptions(Options, frozen=True):
    inherit_error_handler: Annotated[bool, "The route's error handler covers the breaker as one step."] = (
        False
    )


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

    async def attempt(exchange: Exchange, ticket: int) -> Exception | None:
        failed = None
        try:
            await run_timed(exchange)
            failed = False
        except Exception as error:
            if is_any(error, ignored):
                raise
            failed = is_any(error, recorded)
            return error
        finally:
            circuit.record(ticket, failed)
        return None

    async def run(exchange: Exchange) -> None:
        entry, ticket = exchange.snapshot(), circuit.admit()
        if ticket is None:
            failure: Exception | None = RouteError(
                "CallNotPermittedException", "The circuit is open.", status=503
            )
        elif failure := await attempt(exchange, ticket):
            exchange.take_message(entry)
        exchange.properties.update(
            CamelCircuitBreakerState=circuit.state,
            CamelCircuitBreakerResponseSuccessfulExecution=not failure,
            CamelCircuitBreakerResponseFromFallback=bool(failure and fallback),
            CamelCircuitBreakerResponseShortCircuited=bool(failure and (fallback or ticket is None)),
            CamelCircuitBreakerResponseRejected=ticket is None,
        )
        if failure and fallback:
            exchange.properties["CamelExceptionCaught"], exchange.exhausted = failure, None
            await fallback(exchange)
        elif failure and (ticket is not None or settings.throw_exception_when_half_open_or_open_state):
            raise failure

    return compiler.guard(run) if options.inherit_error_handler else run
