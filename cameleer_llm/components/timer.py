"""timer:NAME starts a route at intervals, with no body. A tick waits for the one before it to end."""

import asyncio
from datetime import datetime
from typing import Annotated

from msgspec import Meta

from cameleer_llm.core.options import Duration, Options, parse_duration
from cameleer_llm.engine import Component, Endpoint, Exchange, Route
from cameleer_llm.engine.durable.sole_source import SoleSource

_RESOLUTION = 0.001
"""The event loop's timers may fire this much early, and ticks must be at least a period apart."""


class TimerOptions(Options, frozen=True):
    delay: Annotated[str, "Before the first tick. If negative, ticks follow each other at once."] = "1s"
    period: Annotated[Duration, "From the start of one tick to the start of the next; 0 fires once."] = (
        Duration(1)
    )
    repeat_count: Annotated[int, "Ticks to fire; 0 is endless.", Meta(ge=0)] = 0
    fixed_rate: Annotated[bool, "Keep to the schedule, catching up after a slow tick."] = False
    include_metadata: Annotated[bool, "Set the properties CamelTimerCounter, Name, Period and FiredTime."] = (
        False
    )


def consume(endpoint: Endpoint, route: Route) -> None:
    options = endpoint.options(TimerOptions)
    at_once = options.delay.startswith("-")
    delay, period = (0, 0) if at_once else (parse_duration(options.delay), options.period)
    last = options.repeat_count or int(not options.period)

    async def tick() -> None:
        clock = asyncio.get_running_loop().time
        due = clock() + (delay if source.until_next is None else min(source.until_next, period))
        while not last or source.rounds < last:
            await asyncio.sleep(due - clock())
            due = (due if options.fixed_rate else clock() + _RESOLUTION * bool(period)) + period
            await source.begin_round(due - clock())
            exchange = Exchange()
            if options.include_metadata:
                exchange.properties.update(
                    CamelTimerCounter=source.rounds,
                    CamelTimerName=endpoint.uri.path,
                    CamelTimerPeriod=round(period * 1000),
                    CamelTimerFiredTime=datetime.now().astimezone(),
                )
            await endpoint.engine.deliver(route.process, exchange)

    source = SoleSource(endpoint, endpoint.uri.address, tick)


component = Component(consumer=consume, path="timerName", options=TimerOptions)
