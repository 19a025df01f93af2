"""The one model interface: a callee opens a stream, which gives events and ends in a result."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import msgspec

from cameleer_llm.core.errors import Attempt, Kind
from cameleer_llm.core.messages import Reasoning, Text, ToolCall
from cameleer_llm.core.reply import Reply, Result, Source
from cameleer_llm.core.request import Call

C = TypeVar("C", bound=Call)
C_contra = TypeVar("C_contra", bound=Call, contravariant=True)
R = TypeVar("R", bound=Result)


class TextDelta(msgspec.Struct, frozen=True, gc=False):
    text: str


class ReasoningDelta(msgspec.Struct, frozen=True, gc=False):
    text: str


class ToolCallStart(msgspec.Struct, frozen=True, gc=False):
    index: int
    """The call's place in `reply.tool_calls`."""
    id: str
    name: str


class ToolCallDelta(msgspec.Struct, frozen=True, gc=False):
    index: int
    arguments: str
    """The next fragment of the arguments' JSON."""


class Frames(msgspec.Struct, frozen=True, gc=False):
    """Whole frames of a provider's own stream. Only a `NativeRequest` in its format is answered with them."""

    data: bytes


Event = TextDelta | ReasoningDelta | ToolCallStart | ToolCallDelta | Frames


class Stream(Generic[R]):
    """An answer that has begun. Policies hook onto its end, so that no chunk passes through them.

    This base class is an answer that is whole from the start.
    """

    failed_attempts: tuple[Attempt, ...] = ()
    characters = 0
    """Of the output that had arrived when it was cut, to estimate its usage from."""
    served_by = ""
    """Where a server meters the call: `provider/model`, as it was asked for."""
    output_limit: int | None = None
    """The limit that a budget put on it."""
    broken_by: Kind | None = None
    """Why it was cut, unless its caller hung up."""
    _replayed = False
    _was_cut = False
    _on_cut: Callable[[], object] | None = None

    def __init__(self, result: R | None = None) -> None:
        self.result = result
        self.source: Source = result.source if result else "provider"
        self._listeners: list[Callable[[R], None]] = []

    async def read(self) -> Sequence[Event]:
        """The events of the next network read. Empty at the end, when `result` is set."""
        if self._replayed or not isinstance(self.result, Reply):
            return ()
        self._replayed = True
        return replay(self.result)

    def divert(self, write: Callable[[bytes], bool]) -> None:
        """From now on, `read` may offer frames of plain text to `write`, and return only those that it refuses."""

    async def aclose(self) -> None:
        """Hangs up, if the provider is still writing."""

    async def whole(self) -> R:
        try:
            while self.result is None:
                await self.read()
        except BaseException:
            await self.aclose()
            raise
        return self.result

    def when_whole(self, listener: Callable[[R], None]) -> None:
        if self.result is None:
            self._listeners.append(listener)
        else:
            listener(self.result)

    def when_cut(self, listener: Callable[[], object]) -> None:
        """For the one policy next to the provider: it has failed, or was closed, before it was whole."""
        self._on_cut = listener
        if self._was_cut:
            listener()

    def came_after(self, attempts: tuple[Attempt, ...]) -> None:
        self.failed_attempts = attempts + self.failed_attempts
        if self.result is not None:
            self.result.failed_attempts = attempts + self.result.failed_attempts

    def _cut(self) -> None:
        if self.result is None and not self._was_cut:
            self._was_cut = True
            if self._on_cut:
                self._on_cut()

    def _finish(self, result: R) -> None:
        self.result = result
        result.failed_attempts = self.failed_attempts + result.failed_attempts
        for listener in self._listeners:
            listener(result)


class Callee(Protocol[C_contra, R]):
    async def open(self, request: C_contra) -> Stream[R]:
        """Returns at the first real content, so a failure raised here has shown the caller nothing."""


def replay(reply: Reply) -> list[Event]:
    """The events of a reply that arrived whole."""
    if reply.native:
        return [Frames(b"")]  # Its client's writer makes them from `raw`, which says more than events can.
    events: list[Event] = [
        TextDelta(part.text) if isinstance(part, Text) else ReasoningDelta(part.text)
        for part in reply.message.parts
        if isinstance(part, Text | Reasoning) and part.text
    ]
    for index, call in enumerate(reply.tool_calls):
        events += whole_call(index, call)
    return events


def whole_call(index: int, call: ToolCall) -> list[Event]:
    return [ToolCallStart(index, call.id, call.name), ToolCallDelta(index, call.written_arguments)]
