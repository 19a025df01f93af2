import re
from collections.abc import Sequence

import msgspec

from cameleer_llm.core.history import lift_result_media, opened_by_user
from cameleer_llm.core.messages import (
    Document,
    Image,
    Json,
    Message,
    Part,
    Text,
    ToolCall,
    ToolResult,
)
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.core.request import ToolSpec, to_json
from cameleer_llm.providers.claude import BINDING_BETA, breakpoints, thinking_fields
from cameleer_llm.providers.codec import ACKNOWLEDGEMENT, Prompt, Turn, present
from cameleer_llm.providers.media import Base64, cannot_carry
from cameleer_llm.providers.target import Target

# A history with tool blocks is refused without a tool, and there is no tool choice of "none".
_STUB_TOOL = ToolSpec("no_tool_available", "Never call this. Answer without tools.")
_DOCUMENT_FORMATS = {
    "text/plain": "txt",
    "text/markdown": "md",
    "application/json": "txt",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}


def encode(prompt: Prompt, target: Target) -> Json:
    options = prompt.options
    caching = options.prompt_caching == "true"
    writer = _BlockWriter(target)
    system = writer.blocks([part for message in prompt.instructions for part in message.parts])
    turns = writer.turns(prompt.conversation)
    tools = [*prompt.builtin_tools, *(block for tool in prompt.tools for block in _tool(tool, caching))]
    if options.tool_choice == "none":
        tools = []
    tool_config = present(tools=tools, toolChoice=_tool_choice(options.tool_choice)) if tools else None
    if not tools and writer.wrote_tool_blocks:
        tool_config = {"tools": _tool(_STUB_TOOL, caching)}
    if caching:
        _add_cache_points(tools, system, turns, target)

    inference = present(
        maxTokens=options.max_tokens,
        temperature=options.temperature,
        topP=options.top_p,
        stopSequences=options.stop or None,
    )
    body = present(
        toolConfig=tool_config,
        system=system or None,
        messages=turns,
        inferenceConfig=inference or None,
        additionalModelRequestFields=_reasoning(options, target) or None,
    )
    if prompt.output:
        schema = {"name": prompt.output.name, "schema": to_json(prompt.output.schema).decode()}
        body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}
    if options.guardrail_identifier:
        body["guardrailConfig"] = present(
            guardrailIdentifier=options.guardrail_identifier,
            guardrailVersion=options.guardrail_version,
            trace="enabled" if options.guardrail_trace else None,
        )
    return body


def _reasoning(options: ModelOptions, target: Target) -> Json:
    effort = options.reasoning_effort
    if target.preset.thinking == "nova":
        config = (
            {"type": "disabled"} if effort == "none" else {"type": "enabled", "maxReasoningEffort": effort}
        )
        return {"reasoningConfig": config} if effort else {}
    if not (target.preset.thinking or options.thinking_budget or target.drops_unbound_thinking):
        return present(reasoning_effort=effort)
    beta = [BINDING_BETA] if target.drops_unbound_thinking else None
    return thinking_fields(options, target) | present(anthropic_beta=beta)


class _ToolSpec(msgspec.Struct, gc=False, omit_defaults=True, rename="camel"):
    name: str
    input_schema: Json
    description: str | None = None
    strict: bool | None = None


def _tool(tool: ToolSpec, caching: bool) -> list[Json]:
    spec = _ToolSpec(tool.name, {"json": tool.schema}, tool.description or None, tool.strict)
    if caching and tool.cache_control:
        return [{"toolSpec": spec}, _cache_point(tool.cache_control.get("ttl"))]
    return [{"toolSpec": spec}]


def _tool_choice(choice: str | None) -> Json | None:
    if choice in ("auto", "required"):
        return {"auto" if choice == "auto" else "any": {}}
    return {"tool": {"name": choice}} if choice else None


def _cache_point(ttl: str | None) -> Json:
    return {"cachePoint": present(type="default", ttl=None if ttl == "5m" else ttl)}


def _add_cache_points(tools: list[Json], system: list[Json], turns: list[Turn], target: Target) -> None:
    ttl = target.options.prompt_cache_ttl
    every_block = (tools, system, [block for turn in turns for block in turn.content])
    marked = [
        [b["cachePoint"].get("ttl", "5m") for b in blocks if "cachePoint" in b] for blocks in every_block
    ]
    sections = (tools if target.preset.caches_tools else [], system, turns[-1].content if turns else [])
    for section in breakpoints(marked, ttl):
        blocks = sections[section]
        end = len(blocks)
        while end and "document" in blocks[end - 1]:  # A cache point may not directly follow a document.
            end -= 1
        if end and "cachePoint" not in blocks[end - 1]:
            blocks.insert(end, _cache_point(ttl))


def _marker_on(part: Part) -> Json | None:
    if part.cache_control or not isinstance(part, ToolResult):
        return part.cache_control
    return next((each.cache_control for each in part.content if each.cache_control), None)


def _is_bare_document(blocks: list[Json]) -> bool:
    return any("document" in block for block in blocks) and not any("text" in block for block in blocks)


class _BlockWriter:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._caching = target.options.prompt_caching == "true"
        self._document_names: set[str] = set()
        self.wrote_tool_blocks = False

    def turns(self, messages: Sequence[Message]) -> list[Turn]:
        preset = self._target.preset
        turns: list[Turn] = []
        previous = ""
        for message in opened_by_user(messages if preset.rich_results else lift_result_media(messages)):
            if not (blocks := self.blocks(message.parts)):
                continue
            if self._document_names and _is_bare_document(blocks):
                blocks.append({"text": "See the attached document."})
            if previous == "tool" and message.role == "user" and not preset.user_after_result:
                turns.append(Turn("assistant", [{"text": ACKNOWLEDGEMENT}]))
            previous, role = message.role, "assistant" if message.role == "assistant" else "user"
            if turns and turns[-1].role == role:
                turns[-1].content += blocks
            else:
                turns.append(Turn(role, blocks))
        return turns

    def blocks(self, parts: Sequence[Part]) -> list[Json]:
        blocks = []
        for part in parts:
            if block := self._block(part):
                blocks.append(block)
                # Models without caching refuse a cache point, so even the user's wait for the option.
                if self._caching and (marker := _marker_on(part)) and "document" not in block:
                    blocks.append(_cache_point(marker.get("ttl")))
        return blocks

    def _block(self, part: Part) -> Json | None:
        if isinstance(part, Text):
            return {"text": part.text} if part.text and not part.text.isspace() else None
        if isinstance(part, ToolCall):
            self.wrote_tool_blocks = True
            return {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments}}
        if isinstance(part, ToolResult):
            return {"toolResult": self._result(part)}
        return self._media(part) if isinstance(part, Image | Document) else part.opaque

    def _result(self, result: ToolResult) -> Json:
        rich = self._target.preset.rich_results
        content = filter(None, map(self._block, result.content if rich else [Text(result.text_with_status)]))
        encoded = {"toolUseId": result.call_id, "content": [*content] or [{"text": "(no output)"}]}
        return encoded | {"status": "error"} if rich and result.is_error else encoded

    def _media(self, media: Image | Document) -> Json:
        if media.url and not (media.url.startswith("s3://") and media.media_type):
            raise cannot_carry(media, "user", self._target)
        source = {"s3Location": {"uri": media.url}} if media.url else {"bytes": Base64(media)}
        media_type = media.media_type or ""
        encoded = {
            "format": _DOCUMENT_FORMATS.get(media_type) or media_type.partition("/")[2],
            "source": source,
        }
        if isinstance(media, Image):
            return {"image": encoded}
        # A name may hold no dot or underscore, and may not repeat.
        name = " ".join(re.sub(r"[^A-Za-z0-9()\[\]-]", " ", media.name or "").split())[:180] or "document"
        unique, number = name, len(self._document_names)
        while unique in self._document_names:
            unique = f"{name} ({(number := number + 1)})"
        self._document_names.add(unique)
        return {"document": encoded | {"name": unique}}
