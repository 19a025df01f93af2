"""The most that a request can use, known before it is sent."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.messages import Document, Image, ToolResult
from cameleer_llm.core.request import (
    OPTIONAL_TOOLS,
    OTHER_MODELS,
    Call,
    EmbeddingRequest,
    NativeRequest,
    Request,
    to_json,
)

# No tokenizer makes more tokens than bytes. These cover what is not text.
TEMPLATE_TOKENS = 32
TOOL_PREAMBLE_TOKENS = 700
CITATION_PREAMBLE_TOKENS = 700
PREDEFINED_TOOL_TOKENS = 1200
IMAGE_TOKENS = 8000
MAX_DOCUMENT_TOKENS = 1_000_000
BYTES_IN_A_TYPICAL_TOKEN = 4
# Most of a PDF is fonts and pictures, so it seldom comes near its bound.
LIKELY_SHARE_OF_A_DOCUMENT = 0.01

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
    "search_parameters",
    "plugins",
    *OTHER_MODELS,
)
_CHANGES_THE_COST = frozenset((*_STORED_INPUT, "n", "service_tier", "speed", "reasoning"))
_CLIENT_TOOLS = (
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "bash_",
    "computer",
    "text_editor_",
    "memory_",
)


class _Tool(msgspec.Struct):
    type: str = "function"
    execution: object = None

    @property
    def is_hosted(self) -> bool:
        return not self.type.startswith(_CLIENT_TOOLS) and (self.type, self.execution) != (
            "tool_search",
            "client",
        )


class _Item(msgspec.Struct):
    tools: list[_Tool] | None = None


_decode_tools = msgspec.json.Decoder(list[_Tool] | None).decode
_decode_items = msgspec.json.Decoder(list[_Item]).decode


class Bounds(NamedTuple):
    input_tokens: int
    output_tokens: int | None
    """The caller's own limit, for each choice."""
    choices: int = 1
    service_tier: str | None = None
    unbounded_by: str | None = None
    """What makes the provider add input or fees that cannot be known here."""
    document_tokens: int = 0
    """The part of `input_tokens` that is for PDFs."""

    @property
    def likely_input_tokens(self) -> int:
        documents = self.document_tokens
        return (self.input_tokens - documents) // BYTES_IN_A_TYPICAL_TOKEN + int(
            documents * LIKELY_SHARE_OF_A_DOCUMENT
        )


def bounds_of(request: Call) -> Bounds:
    if isinstance(request, NativeRequest):
        return _native_bounds(request)
    if isinstance(request, EmbeddingRequest):
        return Bounds(len(to_json(request.texts)), None, choices=0)
    assert isinstance(request, Request)
    settings = request.settings
    unbounded_by = next(
        (name for name in _STORED_INPUT if settings.get(name)),
        "a built-in tool" if request.builtin_tools else None,
    )
    tokens, documents = _input_tokens(request)
    return Bounds(tokens, settings.get("max_tokens"), 1, None, unbounded_by, documents)


def _input_tokens(request: Request) -> tuple[int, int]:
    """All of them, and those for documents."""
    rest = request.tools, request.settings, request.output and request.output.schema
    tokens, documents = (
        TEMPLATE_TOKENS + (TOOL_PREAMBLE_TOKENS if request.tools else 0) + len(to_json(rest)),
        0,
    )
    parts = [part for message in request.messages for part in message.parts]
    while parts:
        if isinstance(part := parts.pop(), ToolResult):
            tokens += TEMPLATE_TOKENS
            parts += part.content
        elif isinstance(part, Image):
            tokens += IMAGE_TOKENS
        elif not isinstance(part, Document):
            tokens += len(to_json(part))
        elif part.data and (part.media_type or "").startswith("text/"):
            tokens += CITATION_PREAMBLE_TOKENS + len(part.data) + len(to_json(part.name))
        else:  # A page is read as text and as a picture.
            documents += min(4 * len(part.data), MAX_DOCUMENT_TOKENS) if part.data else MAX_DOCUMENT_TOKENS
    return tokens + documents, documents


def _native_bounds(request: NativeRequest) -> Bounds:
    fields = request.fields
    tokens, documents, unbounded_by = TEMPLATE_TOKENS + sum(map(len, fields.values())), 0, None
    predefined = 0
    if "tools" in fields or ("input" in fields and "developer" in request.outline.roles):
        tokens += TOOL_PREAMBLE_TOKENS
        for tool in _tools_in(request):
            if tool.type not in ("function", "custom", "namespace"):
                predefined += PREDEFINED_TOOL_TOKENS
                unbounded_by = f"the tool {tool.type[:50]}" if tool.is_hosted else unbounded_by
    if request.outline.has_media:
        try:
            tokens, documents = _input_tokens(request.translate([]))
        except ModelError:
            unbounded_by = "media that the gateway cannot read"
    tokens += predefined
    limits = [_field(fields, name, int) for name in _LIMIT_FIELDS[request.wire_format] if name in fields]
    limit = max((each for each in limits if each and each > 0), default=None)
    if _CHANGES_THE_COST.isdisjoint(fields):
        return Bounds(tokens, limit, 1, None, unbounded_by, documents)
    unbounded_by = next((name for name in _STORED_INPUT if _field(fields, name, object)), unbounded_by)
    if (_field(fields, "reasoning", dict) or {}).get("mode") == "pro":
        unbounded_by = "the reasoning mode 'pro'"
    if "n" in fields and not isinstance(_field(fields, "n", object) or 1, int):
        unbounded_by = "an n that is not a whole number"
    return Bounds(
        tokens,
        limit,
        max(_field(fields, "n", int) or 1, 1),
        _field(
            fields,
            "speed" if "speed" in fields and request.wire_format == "anthropic" else "service_tier",
            str,
        ),
        unbounded_by,
        documents,
    )


def _tools_in(request: NativeRequest) -> list[_Tool]:
    tools: list[_Tool] = []
    with suppress(msgspec.ValidationError):  # The provider will refuse it.
        tools += _decode_tools(request.fields.get("tools", b"null")) or ()
        if "input" in request.fields and "developer" in request.outline.roles:  # Who may declare more there.
            tools += [tool for item in _decode_items(request.fields["input"]) for tool in item.tools or ()]
    return tools


def without_optional_extras(request: NativeRequest) -> NativeRequest:
    """Leaves out what has no bound, as far as the work can go on without it."""
    request = request.without_other_models()
    try:
        tools = _decode_tools(request.fields.get("tools", b"null")) or []
    except msgspec.ValidationError:
        return request
    hosted = {tool.type for tool in tools if tool.is_hosted}
    if (
        not hosted
        or all(tool.is_hosted for tool in tools)
        or not all(kind.startswith(OPTIONAL_TOOLS) for kind in hosted)
    ):
        return request
    written = msgspec.json.decode(request.fields["tools"], type=list[msgspec.Raw])
    kept = [raw for raw, tool in zip(written, tools, strict=True) if not tool.is_hosted]
    return replace(
        request,
        fields=request.fields | {"tools": msgspec.Raw(to_json(kept))},
        withheld=(*request.withheld, *(f"tools.{kind}" for kind in hosted)),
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
    return replace(
        request,
        fields=fields,
        translate=lambda dropped: with_output_limit(request.translate(dropped), tokens),
    )
