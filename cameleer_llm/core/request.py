"""What a caller asks for, before any provider is chosen."""

import hashlib
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import msgspec

from cameleer_llm.core.errors import invalid_request
from cameleer_llm.core.messages import Json, Message, plain_value
from cameleer_llm.core.output import Output

MAX_DROPPED = 32
OTHER_MODELS = ("fallbacks", "models")
OPTIONAL_TOOLS = ("web_search", "tool_search", "image_generation")
"""Hosted tools that coding agents offer on every turn, beside their own. The work goes on without them."""

_NOT_SENT = ("stream", "translate", "conversation", "dropped", "withheld", "outline")


def to_json(value: object, enc_hook: Callable[[Any], object] = plain_value) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=enc_hook)
    except (TypeError, UnicodeEncodeError, RecursionError) as error:
        raise invalid_request(f"The request cannot be sent: {error}") from None


def is_allowed(model: str, patterns: tuple[str, ...]) -> bool:
    return not patterns or model in patterns or any(fnmatchcase(model, pattern) for pattern in patterns)


class ToolSpec(msgspec.Struct, frozen=True, gc=False):
    """A function that the model may call."""

    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    cache_control: Json | None = None

    @property
    def schema(self) -> Json:
        """For formats that need a schema even from a function with no parameters."""
        return self.parameters or {"type": "object", "properties": {}}


class Call(msgspec.Struct, kw_only=True, dict=True):
    """What the policies need of any request."""

    stream: bool = False
    scope: str = ""
    """Callers in different scopes never share a cached or coalesced answer."""
    allowed_models: tuple[str, ...] = ()
    """If there are any, a fallback is tried only if its name fits one."""

    @cached_property
    def key(self) -> bytes:
        """Equal for requests that send the same thing to one endpoint, streamed or not."""
        # The fields left out are listed, so that a field added later is covered.
        names = (name for name in self.__struct_fields__ if name not in _NOT_SENT)
        values = [getattr(self, name) for name in names]
        sent = [value.identity if isinstance(value, Output) else value for value in values]
        return hashlib.sha256(to_json(sent)).digest()


class Request(Call):
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    builtin_tools: Sequence[Json] = ()
    """Tools that the provider runs itself, in its own format."""
    output: Output | None = None
    settings: dict[str, Any] = {}
    """`CallOptions` that override the endpoint's."""


class Outline(msgspec.Struct, frozen=True, gc=False):
    """What is known of a native conversation without reading its text."""

    roles: Sequence[object] = ()
    opening: object = ""
    """The first user message's content, which may still be `Raw`."""
    has_media: bool = False
    """Or anything else whose tokens its bytes do not bound."""

    def opening_text(self) -> str:
        """Without the cache marker that it has on one turn and not on the next."""
        content = msgspec.json.decode(to_json(self.opening))
        parts = content if isinstance(content, list) else [content]
        return "".join([str(part.get("text") or "" if isinstance(part, dict) else part) for part in parts])


class NativeRequest(Call):
    """A body already in a wire format. It is parsed only if it has to go out in another."""

    wire_format: str
    fields: dict[str, msgspec.Raw]
    translate: Callable[[list[str]], Request]
    """Adds what it cannot carry to the list: `dropped`, if the result is to be sent."""
    issuers: tuple[str, ...] = ()
    """Who signed the reasoning in it."""
    call_ids: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    """The client's headers that belong to its format."""
    conversation: Callable[[list[str]], Request] | None = None
    """Reads only the history and tools, for a provider that takes the other fields as they are."""
    dropped: list[str] = []
    withheld: tuple[str, ...] = ()
    """What the caller's key may not use, and so was taken out of `fields`."""
    outline: Outline = Outline()

    def drop(self, name: str) -> None:
        note_dropped(self.dropped, name)

    def without_other_models(self) -> "NativeRequest":
        """Some providers fall back, by themselves, to models that the body names."""
        fields = {name: value for name, value in self.fields.items() if name not in OTHER_MODELS}
        named = self.fields.keys() - fields.keys()
        return msgspec.structs.replace(self, fields=fields, withheld=(*self.withheld, *named))


def note_dropped(dropped: list[str], name: str) -> None:
    """Notes a field that could not be carried. The client chose the name, and it goes in a header."""
    name = re.sub(r"[^\w.\[\]-]", "_", name[:64], flags=re.ASCII)
    if name not in dropped and len(dropped) < MAX_DROPPED:
        dropped.append(name)


class EmbeddingRequest(Call):
    texts: Sequence[str]
    dimensions: int | None = None
    packed: bool = False
    """For a gateway's client that wants base64, which most providers have sent already."""
