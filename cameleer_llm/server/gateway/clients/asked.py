"""The outside of a request in any of the three formats: its fields, left unparsed."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from cameleer_llm.core.messages import Image, Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.request import NativeRequest, Outline
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.clients.translation import Translation
from cameleer_llm.server.gateway.clients.writing import StreamWriter

Fields = dict[str, msgspec.Raw]
Headers = Sequence[tuple[bytes, bytes]]

_decode_fields = msgspec.json.Decoder(Fields).decode
_TEXT, _FLAG = msgspec.json.Decoder(str), msgspec.json.Decoder(bool | None)

NO_CONTENT = msgspec.Raw(b"null")
_OPENS_A_LIST = ord("[")
_USUAL_KINDS = {"text", "input_text", "output_text", "message", "tool_use", "tool_result"}
_MEDIA = re.compile("^$|image|document|file|url|screenshot|upload|item_reference|computer_call_output")


class _Part(msgspec.Struct, gc=False):
    type: str = ""
    content: msgspec.Raw = NO_CONTENT


_decode_parts = msgspec.json.Decoder(list[_Part]).decode


class Asked(ABC):
    """A client's request, read only as far as it has had to be. Each format is a subclass, and does no I/O."""

    translation: ClassVar[type[Translation]]

    def __init__(self, body: bytes, headers: Headers) -> None:
        try:
            fields = _decode_fields(body)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"The body is not a JSON object: {error}") from None
        self.model: str = field(fields, "model", _TEXT)
        stream = "stream" in fields and bool(field(fields, "stream", _FLAG))
        fields.pop("stream", None)  # So that a streamed and a whole request share a cache entry.
        translation = self.translation(fields, stream)
        self.request = NativeRequest(
            translation.api,
            fields,
            translation.request,
            conversation=translation.conversation,
            stream=stream,
        )
        self.dropped = self.request.dropped
        """Once it has been translated: the fields that could not be carried, and were safe to go without."""
        self.survey(self.request, headers)

    @abstractmethod
    def survey(self, request: NativeRequest, headers: Headers) -> None:
        """Fills in what decides whether the request may pass through, parsing no more than that takes."""

    @abstractmethod
    def native_body(self, reply: Reply) -> Json:
        """The provider's own body, with what it bent repaired and the usage that this caller paid for."""

    @abstractmethod
    def translated_body(self, reply: Reply) -> Json: ...

    @abstractmethod
    def writer(self) -> StreamWriter: ...

    @staticmethod
    @abstractmethod
    def error_body(refusal: Refusal) -> bytes: ...

    def whole(self, reply: Reply) -> bytes:
        if reply.native:
            return msgspec.json.encode(self.native_body(reply))
        if any(isinstance(part, Image) for part in reply.message.parts):
            self.dropped.append("reply.image")
        return msgspec.json.encode(self.translated_body(reply))


def field(fields: Fields, name: str, decoder: msgspec.json.Decoder[Any]) -> Any:
    if name not in fields:
        raise Refusal(400, f"{name}: this field is required.", code="missing_required_parameter", param=name)
    try:
        return decoder.decode(fields[name])
    except (ValueError, RecursionError) as error:
        fault, _, inside = str(error).partition(" - at `$")
        path = name + inside.removesuffix("`")
        raise Refusal(400, f"{path}: {fault}.", code="invalid_type", param=path) from None


def is_media(kind: str) -> bool:
    return kind not in _USUAL_KINDS and _MEDIA.search(kind) is not None


def holds_media(content: msgspec.Raw, depth: int = 0) -> bool:
    """Text is not decoded. What cannot be told is taken to be media, and so is looked at more closely."""
    if content is NO_CONTENT or memoryview(content)[0] != _OPENS_A_LIST:
        return False
    try:
        for part in _decode_parts(content):
            if depth > 2 or is_media(part.type) or holds_media(part.content, depth + 1):
                return True
    except (ValueError, RecursionError):
        return True
    return False


def outline(turns: Sequence[Any], has_media: bool) -> Outline:
    roles = [turn.role for turn in turns]
    return Outline(roles, turns[roles.index("user")].content if "user" in roles else "", has_media)
