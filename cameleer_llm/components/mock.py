"""mock:NAME remembers what it is sent, for tests."""

import asyncio
import inspect
from collections import defaultdict, deque
from typing import Any

from cameleer_llm.core.options import Options
from cameleer_llm.engine import Component, Endpoint, Exchange, Processor
from cameleer_llm.engine.lifecycle import Engine

MAX_REMEMBERED = 10_000


class Mock:
    """An endpoint's stand-in. It gives its replies in order, and then the last one again.

    A reply is a body, an exception to raise, or a function of the exchange, which may be async. None leaves
    the body as it is.
    """

    def __init__(self, *replies: Any) -> None:
        self.received: deque[Exchange] = deque(maxlen=MAX_REMEMBERED)
        """The latest messages, as they arrived."""
        self._replies = deque(replies or [None])
        self._arrived = asyncio.Event()

    @property
    def bodies(self) -> list[Any]:
        return [exchange.body for exchange in self.received]

    async def wait_for(self, count: int, timeout: float = 10) -> list[Any]:
        """The bodies, once there are that many."""
        try:
            async with asyncio.timeout(timeout):
                while len(self.received) < count:
                    self._arrived.clear()
                    await self._arrived.wait()
        except TimeoutError:
            raise AssertionError(
                f"Expected {count} message(s) within {timeout} s, and got {self.bodies}."
            ) from None
        return self.bodies

    async def __call__(self, exchange: Exchange) -> None:
        await exchange.read_body()
        self.received.append(exchange.snapshot())
        self._arrived.set()
        reply = self._replies.popleft() if len(self._replies) > 1 else self._replies[0]
        if isinstance(reply, BaseException):
            raise reply
        if callable(reply):
            reply = reply(exchange)
        if inspect.isawaitable(reply):
            reply = await reply
        if reply is not None:
            exchange.body = reply


def mocks(engine: Engine) -> dict[str, Mock]:
    """Pass it to `Engine.shared`."""
    return defaultdict(Mock)


def produce(endpoint: Endpoint) -> Processor:
    endpoint.options(Options)
    return endpoint.engine.shared(mocks)[endpoint.required_path("mock:NAME")]


component = Component(producer=produce, read_only=True)
