"""seda:NAME passes a copy to another route through a queue in memory, which shutdown drains."""

import asyncio
import logging
from collections import defaultdict
from contextvars import Context, copy_context
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import Duration, Options
from cameleer_llm.engine import Component, Endpoint, Exchange, Processor, Route
from cameleer_llm.engine.endpoints import Poller
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.lifecycle import Engine

log = logging.getLogger("cameleer")

Outcome = asyncio.Future[Exception | None]


class SedaOptions(Options, frozen=True):
    size: Annotated[int | None, "Messages that may wait; 1,000 by default.", Meta(ge=1)] = None
    concurrent_consumers: Annotated[int, "Messages that are processed at once.", Meta(ge=1)] = 1
    multiple_consumers: Annotated[bool, "Several routes each get every message."] = False
    block_when_full: Annotated[bool, "Wait for room instead of failing."] = False
    offer_timeout: Annotated[Duration | None, "For this long."] = None
    discard_when_full: Annotated[bool, "Drop the message instead of failing."] = False
    wait_for_task_to_complete: Annotated[
        Literal["IfReplyExpected", "Always", "Never"], "When the sender waits for the result."
    ] = "IfReplyExpected"
    timeout: Annotated[Duration, "For how long; 0 is for ever."] = Duration(30)
    fail_if_no_consumers: Annotated[bool, "It is a mistake if no route starts from the queue."] = False


class Channel:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.size = 1000
        self.concurrency = 1
        self.routes: list[Route] = []
        self.is_polled = False
        self._workers = 0

    @cached_property
    def queue(self) -> asyncio.Queue[tuple[Exchange, Outcome, Context]]:
        return asyncio.Queue(self.size)

    def wake(self) -> None:
        """Workers exist only while there is work, so that shutdown can simply wait for them."""
        if self.routes and self._workers < self.concurrency:
            self._workers += 1
            self._engine.spawn(self._work())

    async def _work(self) -> None:
        try:
            while not self.queue.empty():
                exchange, outcome, senders = self.queue.get_nowait()
                copies = [await exchange.detach() for _ in self.routes[1:]]
                work = map(self._process, self.routes, [exchange, *copies])
                failures = await senders.run(asyncio.gather, *work)  # Each message stays in its own trace.
                outcome.set_result(next(filter(None, failures), None))
        finally:
            self._workers -= 1

    async def _process(self, route: Route, exchange: Exchange) -> Exception | None:
        async def process(exchange: Exchange) -> None:
            await route.process(exchange)
            if exchange.expects_reply:
                await exchange.read_body()

        exchange.depth = 0  # A route may queue work for itself without end.
        return await self._engine.attempt(process, exchange)


def _channels(engine: Engine) -> dict[str, Channel]:
    return defaultdict(lambda: Channel(engine))


def _open(endpoint: Endpoint) -> tuple[Channel, SedaOptions]:
    options, name = endpoint.options(SedaOptions), endpoint.required_path("seda:NAME")
    channels = endpoint.engine.shared(_channels)
    if endpoint.is_dynamic and name not in channels:
        raise ConfigError(f"No route uses the queue seda:{name}. {suggest(name, channels)}")
    channels[name].size = options.size or channels[name].size
    return channels[name], options


def consume(endpoint: Endpoint, route: Route) -> None:
    channel, options = _open(endpoint)
    if channel.routes and not options.multiple_consumers:
        raise ConfigError(
            f"The route '{channel.routes[0].id}' already reads this queue. Set multipleConsumers."
        )
    channel.routes.append(route)
    channel.concurrency = options.concurrent_consumers


def produce(endpoint: Endpoint) -> Processor:
    channel, options = _open(endpoint)

    def check_reader() -> None:
        if not channel.routes and options.fail_if_no_consumers:
            raise ConfigError(f"No route starts from {endpoint.uri}.")
        if not channel.routes and not channel.is_polled:
            log.warning("No route reads %s, so its messages will only pile up", endpoint.uri)

    async def put(item: tuple[Exchange, Outcome, Context]) -> bool:
        if channel.queue.full() and not options.block_when_full:
            return False
        try:
            async with asyncio.timeout(options.offer_timeout or None):
                await channel.queue.put(item)
        except TimeoutError:
            return False
        channel.wake()
        return True

    async def send(exchange: Exchange) -> None:
        copy, outcome, waits = await exchange.detach(), Outcome(), options.wait_for_task_to_complete
        copy.expects_reply = waits == "Always" or (waits == "IfReplyExpected" and exchange.expects_reply)
        if not await put((copy, outcome, copy_context())):
            if options.discard_when_full:
                return
            raise RouteError("IllegalStateException", f"Queue full: {endpoint.uri}", status=503)
        if copy.expects_reply:
            await asyncio.wait([outcome], timeout=options.timeout or None)
            if not outcome.done():
                raise RouteError(
                    "ExchangeTimedOutException", f"{endpoint.uri} did not answer in time.", status=504
                )
            if failure := outcome.result():
                exchange.fail_as(copy)
                raise failure
            exchange.unit.dead_lettered |= copy.unit.dead_lettered
            exchange.adopt_result(copy)

    endpoint.after_load(check_reader)
    return send


def poll(endpoint: Endpoint) -> Poller:
    channel, _ = _open(endpoint)
    channel.is_polled = True

    async def take(exchange: Exchange, timeout: float | None) -> bool:
        try:
            async with asyncio.timeout(timeout):
                message, outcome, _ = await channel.queue.get()
        except TimeoutError:
            return False
        await exchange.begin_effect()
        exchange.take_message(message)
        outcome.set_result(None)
        return True

    return take


component = Component(producer=produce, consumer=consume, poller=poll, options=SedaOptions, read_only=True)
