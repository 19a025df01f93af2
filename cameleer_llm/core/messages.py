"""The one message model: frozen, ordered parts that every wire format translates to and from."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import msgspec

Json = dict[str, Any]
INSTRUCTING = ("system", "developer")
Role = Literal["system", "developer", "user", "assistant", "tool"]


class _Part(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    gc=False,
    tag=str.lower,
    omit_defaults=True,
    repr_omit_defaults=True,
):
    opaque: Json | None = None
    """What the provider attached and wants back, such as a signature. It goes to no other provider."""
    cache_control: Json | None = None
    """The user's own prompt-cache marker, in Anthropic's form: {"type": "ephemeral", "ttl": "1h"}."""


class Text(_Part, frozen=True):
    text: str


class Image(_Part, frozen=True):
    """Bytes and their media type, or a URL for the provider to fetch."""

    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None
    detail: str | None = None

    def __post_init__(self) -> None:
        _check_source(self)


class Document(_Part, frozen=True):
    """A PDF or a text file: bytes and their media type, or a URL for the provider to fetch."""

    data: bytes | None = None
    media_type: str = "application/pdf"
    url: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check_source(self)


def _check_source(media: Image | Document) -> None:
    inline = isinstance(media.data, bytes) and "/" in (media.media_type or "") and not media.url
    if not (inline or ("://" in (media.url or "") and media.data is None)):
        kind = type(media).__name__
        raise ValueError(f"Write {kind}(file_bytes, 'type/subtype') or {kind}(url='https://...').")


class Reasoning(_Part, frozen=True):
    text: str


class ToolCall(_Part, frozen=True):
    id: str
    name: str
    arguments: Json = {}
    invalid_arguments: str | None = None
    """What the model wrote, when that was not a JSON object. `arguments` is then empty."""

    @property
    def written_arguments(self) -> str:
        return self.invalid_arguments or msgspec.json.encode(self.arguments).decode()


class ToolResult(_Part, frozen=True):
    call_id: str
    content: tuple[Text | Image | Document, ...]
    is_error: bool = False

    @property
    def text(self) -> str:
        if len(self.content) == 1 and type(only := self.content[0]) is Text:
            return only.text
        return "\n".join([part.text for part in self.content if isinstance(part, Text)])

    @property
    def media(self) -> list[Image | Document]:
        return [part for part in self.content if not isinstance(part, Text)]

    @property
    def text_with_status(self) -> str:
        """For formats that have no error flag: the model must still see that the tool failed."""
        return f"Error: {self.text}" if self.is_error else self.text


class Unknown(_Part, frozen=True):
    """A block that only its provider understands, such as a server-side tool's call."""


Part = Text | Image | Document | Reasoning | ToolCall | ToolResult | Unknown
Content = str | Text | Image | Document


class Message(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    role: Role
    parts: tuple[Part, ...]
    issuer: str | None = None
    """Whose reply this is, and so who may be sent the parts' opaque payloads."""
    name: str | None = None

    @classmethod
    def system(cls, text: str) -> Self:
        return cls("system", (Text(text),))

    @classmethod
    def user(cls, *content: Content) -> Self:
        return cls("user", tuple(Text(item) if isinstance(item, str) else item for item in content))

    @classmethod
    def assistant(cls, *content: str | ToolCall) -> Self:
        return cls("assistant", tuple(Text(item) if isinstance(item, str) else item for item in content))

    @classmethod
    def tool(cls, call_id: str, *content: object, is_error: bool = False) -> Self:
        """A tool's result. A value that is not text or media is sent as JSON."""
        return cls("tool", (ToolResult(call_id, tuple(map(_result_part, content)), is_error),))

    @property
    def text(self) -> str:
        if len(self.parts) == 1 and type(only := self.parts[0]) is Text:
            return only.text
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def answer(self) -> str:
        """The text without the remarks that some models make while they work."""
        texts = [part for part in self.parts if isinstance(part, Text)]
        return "".join([part.text for part in texts if (part.opaque or {}).get("phase") != "commentary"])

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


def _result_part(value: object) -> Text | Image | Document:
    if isinstance(value, Text | Image | Document):
        return value
    return Text(
        value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=plain_value).decode()
    )


def plain_value(value: Any) -> object:
    """Teaches the JSON encoder Pydantic's models, and subclasses of the plain types."""
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json")
    if isinstance(value, str):
        return value[:]
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def parse_tool_call(call_id: str, name: str, arguments: object, opaque: Json | None = None) -> ToolCall:
    """Takes arguments as providers give them: an object, JSON text, or nothing for a call without any."""
    parsed = arguments
    if isinstance(arguments, str):
        try:
            parsed = msgspec.json.decode(arguments) if arguments.strip() else None
        except (msgspec.DecodeError, RecursionError):
            parsed = arguments
    if parsed is None or isinstance(parsed, dict):
        return ToolCall(call_id, name, parsed or {}, opaque=opaque)
    written = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    return ToolCall(call_id, name, {}, written, opaque=opaque)
