from collections.abc import Sequence
from typing import Any

import msgspec

from cameleer_llm.core.messages import Document, Image, Json, Message, Part, Text, ToolCall, ToolResult
from cameleer_llm.core.model_options import ModelOptions
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.providers.claude import breakpoints, thinking_fields
from cameleer_llm.providers.codec import Prompt, Turn, present
from cameleer_llm.providers.media import Base64, text_in
from cameleer_llm.providers.target import Target

_UNMARKABLE = ("thinking", "redacted_thinking")


class _PlainText(msgspec.Struct, gc=False, tag="text"):
    text: str


Block = Json | _PlainText


def encode(prompt: Prompt, target: Target) -> Json:
    options = prompt.options
    # The lifetimes of the user's own cache markers in the tools, the system prompt and the messages.
    marked: tuple[list[str], ...] = ([], [], [])
    system: list[Block] = []
    for message in prompt.instructions:
        system += _blocks(message.parts, marked[1])
    turns = _turns(prompt.conversation, marked[2])
    tools = [*map(dict, prompt.builtin_tools), *map(_tool, prompt.tools)]
    for tool in tools:
        if "cache_control" in tool:
            marked[0].append(_ttl(tool["cache_control"]))
    if options.prompt_caching in ("auto", "true"):
        _add_breakpoints([tools, system, turns[-1].content if turns else []], marked, options)

    body = present(
        model=target.model,
        max_tokens=options.max_tokens or target.preset.default_max_tokens + (options.thinking_budget or 0),
        tools=tools or None,
        tool_choice=_tool_choice(options) if tools else None,
        system=system or None,
        messages=turns,
        temperature=options.temperature,
        top_p=options.top_p,
        stop_sequences=options.stop or None,
        stream=prompt.stream or None,
    )
    body |= thinking_fields(options, target)
    if prompt.output:
        body.setdefault("output_config", {})["format"] = {
            "type": "json_schema",
            "schema": prompt.output.schema,
        }
    return body


def _add_breakpoints(sections: list[list[Any]], marked: tuple[list[str], ...], options: ModelOptions) -> None:
    ttl = options.prompt_cache_ttl
    marker = {"type": "ephemeral"} if ttl == "5m" else {"type": "ephemeral", "ttl": ttl}
    if automatic := options.additional_body_property.get("cache_control"):  # It marks the last block itself.
        marked[2].append(_ttl(automatic))
        sections[2] = []
    for section in breakpoints(marked, ttl):
        if sections[section]:
            _mark_last(sections[section], marker)


def _mark_last(blocks: list[Block], marker: Json) -> None:
    for position in range(len(blocks) - 1, -1, -1):
        if isinstance(block := blocks[position], _PlainText):
            block = blocks[position] = {"type": "text", "text": block.text}
        if block.get("type") not in _UNMARKABLE and not block.get("defer_loading"):
            block.setdefault("cache_control", marker)
            return


def _ttl(marker: Json) -> str:
    return str(marker.get("ttl", "5m"))


def _tool(tool: ToolSpec) -> Json:
    encoded: Json = {"name": tool.name, "input_schema": tool.schema}
    if tool.description:
        encoded["description"] = tool.description
    if tool.strict:
        encoded["strict"] = True
    if tool.cache_control:
        encoded["cache_control"] = tool.cache_control
    return encoded


def _tool_choice(options: ModelOptions) -> Json | None:
    choice, serial = options.tool_choice, options.parallel_tool_calls is False
    if choice == "none":
        return {"type": "none"}
    if choice is None and not serial:
        return None
    kind = {None: "auto", "auto": "auto", "required": "any"}.get(choice, "tool")
    return present(
        type=kind, name=choice if kind == "tool" else None, disable_parallel_tool_use=serial or None
    )


def _turns(conversation: Sequence[Message], marked: list[str]) -> list[Turn]:
    turns: list[Turn] = []
    last_role = None
    for message in conversation:
        if blocks := _blocks(message.parts, marked):
            role = "assistant" if message.role == "assistant" else "user"
            if role == last_role:
                turns[-1].content += blocks
            else:
                turns.append(Turn(last_role := role, blocks))
    return turns


def _blocks(parts: Sequence[Part], marked: list[str]) -> list[Block]:
    """Always a list, even for plain text: a turn must read the same with a marker on it and without."""
    blocks: list[Block] = []
    for part in parts:
        block: Json
        if isinstance(part, Text):
            if not part.text or part.text.isspace():  # The API refuses blank text.
                continue
            if part.opaque is None and part.cache_control is None:
                blocks.append(_PlainText(part.text))
                continue
            block = {"type": "text", "text": part.text}
        elif isinstance(part, ToolCall):
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        elif isinstance(part, ToolResult):
            block = {"type": "tool_result", "tool_use_id": part.call_id}
            if content := _blocks(part.content, marked):
                block["content"] = content
            if part.is_error:
                block |= {"is_error": True, "content": content or [_PlainText("The tool failed.")]}
        elif isinstance(part, Image | Document):
            block = _media(part)
        elif part.opaque:  # Signed by the provider: it goes back unchanged.
            block = {}
        else:
            continue
        if part.opaque:
            block |= part.opaque
        if part.cache_control:
            block["cache_control"] = part.cache_control
            marked.append(_ttl(part.cache_control))
        blocks.append(block)
    return blocks


def _media(media: Image | Document) -> Json:
    source: Json = {"type": "base64", "media_type": media.media_type, "data": Base64(media)}
    if media.url:
        source = {"type": "url", "url": media.url}
    if isinstance(media, Image):
        return {"type": "image", "source": source}
    if (text := text_in(media)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    return present(type="document", source=source, title=media.name)
