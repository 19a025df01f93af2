"""What comes of a tool call."""

import hashlib
from typing import Any, Literal, Self

import msgspec

from cameleer_llm.core.messages import Document, Image, Json, Text, plain_value
from cameleer_llm.store.calls import CallRow

MAX_RESULT_CHARS = 4_000_000

_PARTS = (Text, Image, Document)
_canonical = msgspec.json.Encoder(enc_hook=plain_value, order="sorted")
_with_whole_numbers = msgspec.json.Decoder(
    float_hook=lambda text: int(number) if (number := float(text)).is_integer() else number
).decode


class ToolOutput(msgspec.Struct, frozen=True, omit_defaults=True):
    """A result as the ledger keeps it."""

    content: tuple[Text | Image | Document, ...]
    is_json: bool = False
    is_error: bool = False

    @classmethod
    def of(cls, value: Any) -> "ToolOutput":
        """Never fails: the effect has happened, and must be recorded whatever the tool returned."""
        if isinstance(value, ToolOutput):
            return value
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, _PARTS) for item in items):
            return cls(tuple(part for item in items for part in _parts_of(item)))
        if value is None:
            return cls((Text("Done."),))
        try:
            is_json = not isinstance(value, str)
            text = msgspec.json.encode(value, enc_hook=_as_json).decode() if is_json else value
        except Exception:
            text, is_json = f"Done. The result, a {type(value).__name__}, cannot be written as JSON.", False
        return cls((Text(_fit_to_keep(text)),), is_json and len(text) <= MAX_RESULT_CHARS)

    @classmethod
    def error(cls, message: str) -> "ToolOutput":
        return cls(cls.of(message).content, is_error=True)

    @classmethod
    def load(cls, stored: str) -> Self:
        return msgspec.json.decode(stored, type=cls)

    def dump(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.text) if self.is_json else self.text


def _parts_of(item: Any) -> tuple[Text | Image | Document, ...]:
    if isinstance(item, Text):
        return (msgspec.structs.replace(item, text=_fit_to_keep(item.text)),)
    return (item,) if isinstance(item, _PARTS) else ToolOutput.of(item).content


def _fit_to_keep(text: str) -> str:
    """Of a bounded length, and with no lone surrogate, which JSON cannot hold."""
    if len(text) > MAX_RESULT_CHARS:
        text = f"{text[:MAX_RESULT_CHARS]}\n[Cut at {MAX_RESULT_CHARS:,} characters.]"
    return text if text.isascii() else text.encode(errors="replace").decode()


def _as_json(value: Any) -> object:
    try:
        return plain_value(value)
    except TypeError:
        return str(value)


class Pending(msgspec.Struct, frozen=True):
    """A call that waits for a person."""

    id: str
    tool: str
    arguments: Json
    reason: Literal["approval", "unknown"]
    detail: str
    """Why it waits, and how to decide it."""

    @classmethod
    def of(cls, call: CallRow) -> Self:
        arguments = msgspec.json.decode(call.arguments)
        if call.status == "awaiting":
            return cls(
                call.id, call.tool, arguments, "approval", f"It needs approval: approve or deny {call.id}."
            )
        how = f"Find out whether it happened, then resolve {call.id} with its result, or with retry if it did not."
        return cls(call.id, call.tool, arguments, "unknown", f"{call.note} {how}")


class Outcome(msgspec.Struct, frozen=True):
    """One call's end, or the reason that it has none yet."""

    tool: str
    status: Literal["done", "failed", "invalid", "denied", "conflict", "waiting"]
    output: ToolOutput
    call_id: str | None = None
    """In the ledger. None if it never got there."""
    replayed: bool = False
    """It is the recorded end of an earlier call: nothing ran now."""
    pending: Pending | None = None


def digest(*values: object) -> str:
    """The same for values that are equal as JSON, in any key order, and for 10 and 10.0."""
    plain = _with_whole_numbers(_canonical.encode(values))
    return hashlib.sha256(_canonical.encode(plain)).hexdigest()[:32]
