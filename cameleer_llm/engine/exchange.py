"""The exchange: one message on its way through the routes."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

from cameleer_llm.engine.errors import BodyTooLarge, RouteError
from cameleer_llm.engine.headers import Headers
from cameleer_llm.engine.unit import Identified, Unit
from cameleer_llm.engine.values import MAX_BODY_BYTES, to_text

if TYPE_CHECKING:
    from cameleer_llm.engine.durable.claims import Claim

MAX_PLACE_LENGTH = 1000

Processor = Callable[["Exchange"], Awaitable[None]]
"""What every step, route and producer compiles to."""
Expression = Callable[["Exchange"], Awaitable[Any]]


class Blame(NamedTuple):
    error: BaseException
    route_id: str
    step: str
    """Its file and line."""


class TextStream:
    """A body that is still arriving. It remembers what has come, so that each reader gets all of it."""

    def __init__(self, source: AsyncIterator[str]) -> None:
        self._source = source
        self._chunks: list[str] = []
        self._size = 0
        self._is_whole = False
        self._failure: BaseException | None = None

    async def __aiter__(self) -> AsyncIterator[str]:
        for position in itertools.count():
            if position == len(self._chunks) and not await self._fetch():
                return
            yield self._chunks[position]

    async def _fetch(self) -> bool:
        """False at the end."""
        if self._failure:  # A second reader must not mistake a broken stream for a short one.
            raise self._failure
        if self._is_whole:
            return False
        try:
            self._chunks.append(await anext(self._source))
            self._size += len(self._chunks[-1])
            if self._size > MAX_BODY_BYTES:
                raise BodyTooLarge("The streamed body", MAX_BODY_BYTES)
        except StopAsyncIteration:
            self._is_whole = True
        except Exception as failure:
            self._failure = failure
            raise
        except asyncio.CancelledError:
            self._failure = RouteError("IOException", "Reading the streamed body was cut short.", status=504)
            raise
        return not self._is_whole

    async def read(self) -> str:
        while await self._fetch():
            pass
        return "".join(self._chunks)

    async def aclose(self) -> None:
        if close := getattr(self._source, "aclose", None):
            await close()


class Exchange(Identified):
    __slots__ = (
        "_blame", "body", "claims", "confirm_lease", "created", "depth", "exhausted", "expects_reply", "handling",
        "headers", "original", "place", "properties", "received_body", "route_id", "saga", "scope", "stopped",
        "unit", "variables", "writes",
    )  # fmt: skip

    def __init__(
        self, body: Any = None, headers: Mapping[str, Any] | None = None, *, unit: Unit | None = None
    ) -> None:
        self.body = body
        self.headers = Headers(headers)
        self.created = time.time()
        self.properties: dict[str, Any] = {}
        self.variables: dict[str, Any] = {}
        self.unit = unit or Unit()
        self.expects_reply = False
        """Camel's InOut: someone waits for the result."""
        self.route_id = ""
        self.depth = 0
        """How many routes it is inside."""
        self.stopped = False
        """No further step runs: a `stop`, or a failure that was handled."""
        self.exhausted: BaseException | None = None
        """The failure that an error handler has given up on, so that no outer one tries again."""
        self.handling: tuple[object, ...] = ()
        """The failure handlers that it is inside. None of them is entered twice."""
        self.original: Exchange | None = None
        """The message as it came in, kept if an error handler asks for it."""
        self.received_body: bytes | None = None
        """The bytes that a Content-Type from outside describes."""
        self.saga: Any = None
        self.confirm_lease: Callable[[], Awaitable[None]] | None = None
        """Inside a saga. It raises once another worker has taken that saga over."""
        self.claims: tuple[Claim, ...] = ()
        """The idempotent keys that it is inside."""
        self.scope: str | None = None
        """Names the saga or tool call that it is inside, for `next_write`."""
        self.writes = 0
        """Counts the places and the names that it has given out."""
        self.place = ""
        """Which branch of which branch it is."""
        self._blame: Blame | None = None
        self._id = ""

    @property
    def exception(self) -> BaseException | None:
        """The failure that was last caught or handled."""
        return self.properties.get("CamelExceptionCaught")

    @property
    def failure_handled(self) -> bool:
        return self.stopped and "CamelFailureHandled" in self.properties

    async def read_body(self) -> Any:
        """The body as a plain value: a streamed one is read to its end and joined."""
        if type(self.body) is TextStream:
            self.body = await self.body.read()
        return self.body

    async def read_text(self) -> str:
        return to_text(await self.read_body())

    def adopt_stream(self) -> None:
        """Takes charge of a body that a producer has left streaming, so that it is always closed."""
        if hasattr(self.body, "__anext__"):
            stream = self.body = TextStream(self.body)
            self.unit.root.at_end(lambda _: stream.aclose())

    def set_header(self, name: str, value: Any) -> None:
        """Sets a header as the route's own, even if a caller sent that very value."""
        self.headers[name] = value

    def is_own(self, name: str) -> bool:
        """Whether a route set this header, rather than an HTTP caller or back end."""
        return self.headers.is_own(name)

    def receive(self, headers: Iterable[tuple[str, Any]]) -> None:
        """Adds headers from outside, which never replace the route's own."""
        self.headers.receive(headers)

    def blame(self, error: BaseException, step: str = "") -> Blame:
        """Where a failure happened: the first route and step that it was seen in, on its way out."""
        known = self._blame if self._blame and self._blame.error is error else Blame(error, self.route_id, "")
        self._blame = Blame(error, known.route_id, known.step or step)
        return self._blame

    def note_failure(self, error: BaseException) -> None:
        """Sets the properties that a handler or a `doCatch` reads."""
        self.properties.update(
            CamelExceptionCaught=error,
            CamelFailureEndpoint=self.properties.get("CamelToEndpoint"),
            CamelFailureRouteId=self.blame(error).route_id,
        )

    def fail_as(self, copy: "Exchange") -> None:
        """Takes over what is known of the failure of a copy that it has waited for."""
        self.exhausted, self._blame = copy.exhausted, copy._blame
        self.properties["CamelToEndpoint"] = copy.properties.get("CamelToEndpoint")

    async def run_branch(self, process: Processor, branch: "Exchange") -> None:
        try:
            await process(branch)
        except Exception:
            self.fail_as(branch)
            raise

    async def begin_effect(self, *, is_journaled: bool = False) -> None:
        """Call it just before changing anything outside the exchange."""
        self.unit.has_effects = True
        await self._before_acting(is_journaled)
        self.unit.root.has_lasting_effects |= self.saga is None

    async def _before_acting(self, is_journaled: bool = False) -> None:
        if before_effect := self.unit.root.before_effect:
            await before_effect(is_journaled)
        if self.confirm_lease:
            await self.confirm_lease()
        for claim in self.claims:
            if claim.hold:
                await claim.hold.keep()

    def next_place(self) -> str:
        """Names this point of the exchange's way. A redelivered step comes to the same places again."""
        self.writes += 1
        return f"{self.place}.{self.writes}"

    def next_write(self) -> str | None:
        """A name for the next effect in this scope. A redelivered step gets the same names again."""
        if self.scope is None:
            return None
        self.writes += 1
        return f"{self.scope}.{self.writes}"

    def snapshot(self) -> "Exchange":
        """The message as it is now. The body object is shared, since no step edits one in place."""
        copy = Exchange(unit=self.unit)
        copy.take(self)
        copy.route_id, copy.depth, copy.original = self.route_id, self.depth, self.original
        copy.handling, copy.expects_reply = self.handling, self.expects_reply
        copy.saga, copy.claims, copy.scope, copy.writes = self.saga, self.claims, self.scope, self.writes
        copy.place, copy.created, copy.confirm_lease = self.place, self.created, self.confirm_lease
        return copy

    def with_body(self, body: Any) -> "Exchange":
        """For an expression to read: this very exchange, but for its body."""
        view = self.snapshot()
        view.body, view._id = body, self.id
        return view

    def branch(self) -> "Exchange":
        """A copy that this exchange waits for."""
        copy = self.snapshot()
        copy.place, copy.writes = self.next_place(), 0
        copy.scope = self.scope and f"{self.scope}.{self.writes}"
        return copy

    async def detach(self) -> "Exchange":
        """A copy with a life of its own."""
        await self.read_body()
        await self._before_acting()
        copy = self.branch()
        copy.unit, copy.saga, copy.claims, copy.original = self.unit.apart(), None, (), None
        copy.expects_reply, copy.confirm_lease = False, None
        copy.place, copy.scope = _shortened(copy.place), copy.scope and _shortened(copy.scope)
        copy.unit.repeat_of(self.unit.root.id)
        self.unit.root.has_lasting_effects = True  # There is no telling what it will do.
        return copy

    def adopt_result(self, result: "Exchange") -> None:
        """Goes on as a copy that it has waited for, and ends if a failure was handled there."""
        self.take(result)
        self.stopped = result.failure_handled

    def take_message(self, other: "Exchange") -> None:
        self.body, self.headers = other.body, other.headers.copy()
        self.received_body = other.received_body

    def take(self, other: "Exchange") -> None:
        """Takes over another exchange's message, properties and variables."""
        self.take_message(other)
        self.properties, self.variables = other.properties.copy(), other.variables.copy()


def _shortened(place: str) -> str:
    """A route may queue work for itself without end, and each round adds to the name."""
    return place if len(place) <= MAX_PLACE_LENGTH else f".{sha256(place.encode()).hexdigest()}"
