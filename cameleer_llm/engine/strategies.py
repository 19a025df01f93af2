"""Aggregation strategies: how split, multicast, enrich and aggregate make one message of several."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from cameleer_llm.core.options import Options
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.values import to_text


class Strategy(Options, frozen=True):
    """Folds exchanges into a state, which starts as None. Each `add` takes constant time."""

    async def add(self, state: Any, exchange: Exchange) -> Any:
        raise NotImplementedError

    def result(self, state: Any) -> Exchange | None:
        """None leaves the original message as it is."""
        return state  # type: ignore[no-any-return]


class UseLatest(Strategy, frozen=True):
    """The last message."""

    async def add(self, state: Any, exchange: Exchange) -> Exchange:
        return exchange


class UseOriginal(Strategy, frozen=True):
    """The message from before the step."""

    async def add(self, state: Any, exchange: Exchange) -> None:
        return None


class UseFirst(Strategy, frozen=True):
    """What UseOriginal means in `aggregate`, where there is no message from before the step."""

    async def add(self, state: Exchange | None, exchange: Exchange) -> Exchange:
        return state or exchange


class GroupedBody(Strategy, frozen=True):
    """The first message, with a list of all the bodies."""

    async def add(self, state: tuple[Exchange, list[Any]] | None, exchange: Exchange) -> Any:
        state = state or (exchange, [])
        if (body := await exchange.read_body()) is not None:
            state[1].append(body)
        return state

    def result(self, state: tuple[Exchange, list[Any]]) -> Exchange:
        first, bodies = state
        first.body = None  # See JoinedText.
        first.body = self.combine(bodies)
        return first

    def combine(self, bodies: list[Any]) -> Any:
        return bodies


class JoinedText(GroupedBody, frozen=True):
    """The first message, with all the bodies as one text."""

    delimiter: Annotated[str, "What goes between them."] = ""

    def combine(self, bodies: list[Any]) -> str:
        """A completion predicate asks after each message, so the text so far takes the bodies' place."""
        if not bodies:
            return ""
        text = to_text(bodies.pop(0))
        # With no other reference to it, CPython grows the text where it lies instead of copying it.
        text += "".join(self.delimiter + to_text(body) for body in bodies)
        bodies[:] = [text]
        return text


class PythonStrategy(Strategy, frozen=True):
    """The first message, with `combine(body so far, next body)`. The body so far starts as None."""

    combine: Callable[[Any, Any], Awaitable[Any]]

    async def add(self, state: Exchange | None, exchange: Exchange) -> Exchange:
        bodies = state and state.body, await exchange.read_body()
        state = state or exchange
        state.body = await self.combine(*bodies)
        return state
