"""What the three formats share in writing a reply."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import monotonic

from cameleer_llm.core.reply import Reply
from cameleer_llm.core.stream import Event, Frames, ReasoningDelta, TextDelta, ToolCallDelta
from cameleer_llm.server.gateway.clients.refusal import Refusal

KEEP_ALIVE_SECONDS = 10.0


class StreamWriter(ABC):
    """Relays frames, or writes text and reasoning as they come.

    Translated tool calls wait for the end. Their signatures are known only then, and a client must never
    be left with half a call.
    """

    def __init__(self) -> None:
        self.relayed = False
        self._began = False
        self._wrote_text = False
        self._kept_alive = 0.0

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def text(self, text: str) -> bytes: ...

    @abstractmethod
    def reasoning(self, text: str) -> bytes: ...

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def closing(self, reply: Reply) -> bytes:
        """The signature, the tool calls and the end."""

    @abstractmethod
    def replayed(self, reply: Reply) -> bytes:
        """The whole stream, for a reply that is in the client's own format but did not come as frames."""

    @abstractmethod
    def fail(self, refusal: Refusal) -> bytes:
        """Ends the stream so that the client's SDK raises."""

    def after_relay(self, reply: Reply) -> bytes:
        return b""

    def write(self, events: Sequence[Event]) -> bytes:
        if self.relayed and len(events) == 1 and type(only := events[0]) is Frames:
            return only.data
        data = b"".join([self._write(event) for event in events if type(event) is not ToolCallDelta])
        if data or not self._began or monotonic() - self._kept_alive < KEEP_ALIVE_SECONDS:
            return data
        self._kept_alive = monotonic()
        return self.keep_alive()

    def _write(self, event: Event) -> bytes:
        if self._wrote_text and type(event) is TextDelta:
            return self.text(event.text)
        if isinstance(event, Frames):
            self.relayed |= bool(event.data)
            return event.data
        opening = self.begin()
        if isinstance(event, TextDelta):
            self._wrote_text = True
            return opening + self.text(event.text)
        return opening + self.reasoning(event.text) if isinstance(event, ReasoningDelta) else opening

    def begin(self) -> bytes:
        if self._began or self.relayed:
            return b""
        self._began, self._kept_alive = True, monotonic()
        return self.opening()

    def end(self, reply: Reply) -> bytes:
        if self.relayed:
            return self.after_relay(reply)
        if reply.native and not self._began:
            return self.replayed(reply)
        opening = self.begin()
        unwritten = self.text(reply.text) if reply.text and not self._wrote_text else b""
        return opening + unwritten + self.closing(reply)


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()
