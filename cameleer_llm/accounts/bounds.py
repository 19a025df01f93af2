"""The most that a request can use, known before it is sent."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.messages import Document, Image, Part, ToolResult
from cameleer_llm.core.request import Call, EmbeddingRequest, NativeRequest, Request, to_json

# No tokenizer makes more tokens than bytes. These cover what is not text.
TEMPLATE_TOKENS = 32
TOOL_PREAMBLE_TOKENS = 700
IMAGE_TOKENS = 8000
MAX_DOCUMENT_TOKENS = 1_000_000
BYTES_IN_A_TYPICAL_TOKEN = 4

_LIMIT_FIELDS = {
    "openai-chat": ("max_completion_tokens", "max_tokens"),
    "openai-responses": ("max_output_tokens",),
    "anthropic": ("max_tokens",),
}
_STORED_INPUT = (
    "previous_response_id",
    "conversation",
    "conversation_id",
    "prompt",
    "container",
    "mcp_servers",
    "web_search_options",
)
_CLIENT_TOOLS = (
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "bash_",
    "text_editor_",
    "memory_",
)


class _Typed(msgspec.Struct):
    type: str = "function"


_decode_types = msgspec.json.Decoder(list[_Typed] | None).decode


class Bounds(NamedTuple):
    input_tokens: int
    output_tokens: int | None
    """The caller's own limit, for each choice."""
    choices: int = 1
    service_tier: str | None = None
    unbounded_by: str | None = None
    """What makes the provider add input or fees that cannot be known here."""


def bounds_of(request: Call) -> Bounds:
    if isinstance(request, NativeRequest):
        return _native_bounds(request)
    if isinstance(request, EmbeddingRequest):
        return Bounds(len(to_json(request.texts)), 0)
    assert isinstance(request, Request)
    settings = request.settings
    unbounded_by = next(
        (name for name in _STORED_INPUT if settings.get(name)),
        "a built-in tool" if request.builtin_tools else None,
    )
    return Bounds(_input_tokens(request), settings.get("max_tokens"), unbounded_by=unbounded_by)


def _input_tokens(request: Request) -> int:
    rest = request.tools, request.settings, request.output and request.output.schema
    framing = TEMPLATE_TOKENS + (TOOL_PREAMBLE_TOKENS if request.tools else 0)
    return framing + len(to_json(rest)) + sum(_tokens_in(message.parts) for message in request.messages)


def _tokens_in(parts: Sequence[Part]) -> int:
    total = 0
    for part in parts:
        if isinstance(part, Image):
            total += IMAGE_TOKENS
        elif isinstance(part, Document):  # A page is read as text and as a picture.
            total += min(4 * len(part.data), MAX_DOCUMENT_TOKENS) if part.data else MAX_DOCUMENT_TOKENS
        else:
            total += (
                _tokens_in(part.content) + TEMPLATE_TOKENS
                if isinstance(part, ToolResult)
                else len(to_json(part))
            )
    return total


def _native_bounds(request: NativeRequest) -> Bounds:
    fields = request.fields
    tokens, unbounded_by = TEMPLATE_TOKENS + sum(map(len, fields.values())), None
    if "tools" in fields:
        tokens += TOOL_PREAMBLE_TOKENS
        with suppress(msgspec.ValidationError):  # The provider will refuse it.
            kinds = {tool.type for tool in _decode_types(fields["tools"]) or ()}
            unbounded_by = next(
                (f"the tool {kind[:50]}" for kind in kinds if not kind.startswith(_CLIENT_TOOLS)), None
            )
    if request.outline.has_media:
        try:
            tokens = _input_tokens(request.translate())
        except ModelError:
            unbounded_by = "media that the gateway cannot read"
    if not fields.keys().isdisjoint(_STORED_INPUT):
        unbounded_by = next((name for name in _STORED_INPUT if _field(fields, name, object)), unbounded_by)
    limits = [_field(fields, name, int) for name in _LIMIT_FIELDS[request.wire_format] if name in fields]
    limit = max((each for each in limits if each and each > 0), default=None)
    if "n" not in fields and "service_tier" not in fields:
        return Bounds(tokens, limit, 1, None, unbounded_by)
    if "n" in fields and not isinstance(_field(fields, "n", object) or 1, int):
        unbounded_by = "an n that is not a whole number"
    return Bounds(
        tokens,
        limit,
        max(_field(fields, "n", int) or 1, 1),
        _field(fields, "service_tier", str),
        unbounded_by,
    )


def _field(fields: dict[str, msgspec.Raw], name: str, kind: type) -> Any:
    with suppress(msgspec.DecodeError):
        if name in fields and isinstance(value := msgspec.json.decode(fields[name]), kind):
            return value
    return None


def with_output_limit(request: Any, tokens: int) -> Any:
    if isinstance(request, Request):
        return replace(request, settings=request.settings | {"max_tokens": tokens})
    names = _LIMIT_FIELDS[request.wire_format]
    fields = {name: value for name, value in request.fields.items() if name not in names}
    fields[names[0]] = msgspec.Raw(b"%d" % tokens)
    return replace(request, fields=fields, translate=lambda: with_output_limit(request.translate(), tokens))
