"""What a wire format provides. A codec does no I/O: values in, values out."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import msgspec

from cameleer_llm.core.errors import ModelError, bad_reply
from cameleer_llm.core.messages import Json, Message
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.core.reply import Embeddings, Reply
from cameleer_llm.core.request import NativeRequest, ToolSpec
from cameleer_llm.core.stream import Event, ToolCallDelta
from cameleer_llm.providers.failures import reported_error
from cameleer_llm.providers.framing import ServerSentEvents
from cameleer_llm.providers.target import Target, overlay

decode_json = msgspec.json.Decoder().decode


class Prompt(msgspec.Struct):
    """A request made ready for one target: the history fits it, and the options are settled."""

    instructions: list[Message]
    """The system and developer messages that come first."""
    conversation: list[Message]
    tools: Sequence[ToolSpec]
    builtin_tools: Sequence[Json]
    options: ModelOptions
    stream: bool
    output: "OutputFormat | None" = None
    json_mode: bool = False
    """Ask for JSON of any shape. The schema is then in the system prompt."""

    @property
    def messages(self) -> list[Message]:
        return self.instructions + self.conversation

    @property
    def system_text(self) -> list[str]:
        return [text for message in self.instructions if (text := message.text).strip()]


class Turn(msgspec.Struct, gc=False):
    """Most formats' plainest message. A long history has many, and a dict takes twice as long to write."""

    role: str
    content: Any


class OutputFormat(msgspec.Struct, frozen=True):
    name: str
    schema: Json
    strict: bool = True


# Stands in for the assistant turn that some models need between a tool result and a user message.
ACKNOWLEDGEMENT = "OK."


class Framing(Protocol):
    def feed(self, data: bytes) -> list[bytes]:
        """The JSON payloads that these bytes complete."""

    def end(self) -> list[bytes]:
        """What is left when the body ends."""


class StreamDecoder(ABC):
    """Turns bytes into events, and puts together the body that the call would have had without streaming.

    One `decode` then reads both, so a streamed reply cannot differ from a whole one.
    """

    framing: ClassVar[Callable[[], Framing]] = ServerSentEvents

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.done = False
        """The format's end marker has arrived."""
        self._frames = type(self).framing()
        self._characters = 0

    def take_events(self) -> list[Event]:
        """Raises TypeError if the provider sent something else in place of text."""
        events, self.events = self.events, []
        for event in events:
            text = event.arguments if type(event) is ToolCallDelta else getattr(event, "text", "")
            self._characters += len(text if type(text) is str else text_of(text))
        return events

    def characters(self) -> int:
        """Of the output so far."""
        return self._characters

    def feed(self, data: bytes) -> None:
        """Empty data is the end of the body."""
        for payload in self._frames.feed(data) if data else self._frames.end():
            if self.done or payload == b"[DONE]":
                self.done = True
                return
            chunk = decode_json(payload)
            if chunk.get("error"):
                raise reported_error(chunk)
            self.add(chunk)

    @abstractmethod
    def add(self, chunk: Json) -> None: ...

    @abstractmethod
    def body(self) -> Json:
        """Raises `cut_short()` unless the reply is whole."""

    def accept(self, reply: Reply) -> None:  # noqa: B027
        """The body has been read as this reply: the last chance to add events."""


@dataclass(frozen=True, slots=True)
class WireFormat:
    url: Callable[[Target, bool], str]
    encode: Callable[[Prompt, Target], Json]
    decode: Callable[[Json, str], Reply]
    """Takes the body and the issuer to record."""
    stream_decoder: Callable[[], StreamDecoder]
    output_format: Callable[[str, Json], OutputFormat | None]
    """A schema in this format's dialect, or None if the dialect cannot express it."""
    lacks: tuple[str, ...]
    """Call options that the format has no field for."""
    system_apart: bool = False
    """Instructions have a place of their own, outside the conversation."""
    streams_as_json: bool = False
    """Its streams may be labelled application/json, like a whole reply."""
    pass_through: Callable[[Json, NativeRequest, Target], Json] | None = None
    """Fits a client's own body to the target."""
    relay: Callable[[], StreamDecoder] | None = None
    """In place of `stream_decoder`, for a client that reads this format itself."""
    history_fields: tuple[str, ...] = ()
    """Where a body has its conversation."""
    recover: Callable[[ModelError, Target], Target | None] = lambda error, target: None
    """A changed target with which a refused request will be accepted."""


@dataclass(frozen=True, slots=True)
class EmbeddingFormat:
    encode: Callable[[Sequence[str], int | None, Target], tuple[str, Json]]
    """Gives the URL and the body."""
    decode: Callable[[Json, Target], Embeddings]


def cut_short() -> ModelError:
    return bad_reply("The stream ended before the reply was complete.")


def mint_call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


def present(**fields: Any) -> Json:
    """The fields that have a value. What the user did not ask for is never sent."""
    given = {}
    for name, value in fields.items():
        if value is not None:
            given[name] = value
    return given


def count(usage: Json | None, name: str) -> int:
    """A token count that may be missing or null. A negative one would earn its caller money."""
    tokens = int(given) if usage and (given := usage.get(name)) else 0
    return tokens if tokens > 0 else 0


def text_of(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text, not {type(value).__name__}")
    return value


def with_model(fields: Json, request: NativeRequest, target: Target) -> Json:
    return fields | ({"model": target.model, "stream": True} if request.stream else {"model": target.model})


def with_extra_fields(body: Json, extra: Mapping[str, Any]) -> Json:
    """A dotted name is a path. Objects are merged, so that `generationConfig.topK` keeps its siblings."""
    for path, value in extra.items():
        first, *rest = path.split(".")
        for name in reversed(rest):
            value = {name: value}
        if isinstance(body.get(first), msgspec.Raw):
            body = body | {first: decode_json(body[first])}
        body = overlay(body, {first: value})
    return body
