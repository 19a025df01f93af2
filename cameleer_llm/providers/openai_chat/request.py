from urllib.parse import quote

import msgspec

from cameleer_llm.core.history import lift_result_media
from cameleer_llm.core.messages import (
    Document,
    Image,
    Json,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from cameleer_llm.core.request import ToolSpec, to_json
from cameleer_llm.providers.codec import ACKNOWLEDGEMENT, Prompt, Turn, present
from cameleer_llm.providers.media import as_url, cannot_carry, text_in
from cameleer_llm.providers.target import Target


def openai_url(target: Target, path: str) -> str:
    if not (version := target.options.api_version):
        return f"{target.base_url}/{path}"
    deployment = "" if path == "responses" else f"deployments/{quote(target.model, safe='')}/"
    return f"{target.base_url}/{deployment}{path}?api-version={quote(version, safe='')}"


def encode(prompt: Prompt, target: Target) -> Json:
    options, preset = prompt.options, target.preset
    body = present(
        model=target.model,
        messages=_messages(prompt, target),
        temperature=options.temperature,
        top_p=options.top_p,
        stop=options.stop or None,
        reasoning_effort=options.reasoning_effort,
    )
    if options.max_tokens is not None:
        body[preset.max_tokens_field] = options.max_tokens
    if options.seed is not None:
        body[preset.seed_field] = options.seed
    if prompt.tools or prompt.builtin_tools:
        body["tools"] = [
            *(function_tool(tool, preset.cache_markers) for tool in prompt.tools),
            *prompt.builtin_tools,
        ]
        choice: object = options.tool_choice
        if choice not in (None, "auto", "none", "required"):
            choice = {"type": "function", "function": {"name": choice}}
        body |= present(tool_choice=choice, parallel_tool_calls=options.parallel_tool_calls)
    if prompt.output:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": msgspec.structs.asdict(prompt.output),
        }
    elif prompt.json_mode:
        body["response_format"] = {"type": "json_object"}
    if prompt.stream:
        body["stream"] = True
        if preset.stream_options:
            body["stream_options"] = {"include_usage": True}
    return body


class _Function(msgspec.Struct, omit_defaults=True):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


def function_tool(tool: ToolSpec, cache_markers: bool = False) -> Json:
    encoded = {
        "type": "function",
        "function": _Function(tool.name, tool.description, tool.schema, tool.strict),
    }
    return (
        encoded | {"cache_control": tool.cache_control} if cache_markers and tool.cache_control else encoded
    )


class _Result(msgspec.Struct, gc=False, tag_field="role", tag="tool"):
    tool_call_id: str
    content: str


class _Invocation(msgspec.Struct, gc=False):
    name: str
    arguments: str


def _messages(prompt: Prompt, target: Target) -> list[object]:
    preset = target.preset
    encoded: list[object] = []
    for message in lift_result_media(prompt.messages):
        role, parts = message.role, message.parts
        if role == "tool":
            for result in parts:
                if isinstance(result, ToolResult):
                    encoded.append(_Result(result.call_id, result.text_with_status))
            continue
        if role == "developer" and not preset.developer_role:
            role = "system"
        elif role == "user" and not preset.user_after_result and encoded and type(encoded[-1]) is _Result:
            encoded.append(Turn("assistant", ACKNOWLEDGEMENT))
        content: object
        if len(parts) == 1 and type(only := parts[0]) is Text and only.cache_control is None:
            content = only.text
        elif role == "assistant":
            encoded.append(_assistant(message, target))
            continue
        else:
            content = [_content(part, role, target) for part in parts]
        name = message.name
        encoded.append({"role": role, "content": content, "name": name} if name else Turn(role, content))
    return encoded


def _assistant(message: Message, target: Target) -> Json:
    turn: Json = {"role": "assistant"}
    calls, text = [], ""
    for part in message.parts:
        if isinstance(part, ToolCall):
            function = _Invocation(part.name, to_json(part.arguments).decode())
            call = {"id": part.id, "type": "function", "function": function}
            calls.append(call | part.opaque if part.opaque else call)
        elif isinstance(part, Text):
            text += part.text
        elif isinstance(part, Reasoning):
            turn |= part.opaque or {}
        else:
            raise cannot_carry(part, "assistant", target)
    if "content" in turn:  # Mistral keeps its thinking among the content.
        turn["content"] = [*turn["content"], {"type": "text", "text": text}] if text else turn["content"]
    elif text or not calls:
        turn["content"] = text
    if calls:
        if target.preset.foreign_call_fields and message.issuer != target.issuer:
            calls[0] = target.preset.foreign_call_fields | calls[0]
        turn["tool_calls"] = calls
        if usual := target.preset.tool_turn_fields:
            turn |= {name: value for name, value in usual.items() if name not in turn}
    if message.name:
        turn["name"] = message.name
    return turn


def _content(part: Part, role: str, target: Target) -> Json:
    encoded: Json
    if isinstance(part, Text):
        encoded = {"type": "text", "text": part.text}
    elif isinstance(part, Image):
        encoded = {"type": "image_url", "image_url": present(url=as_url(part), detail=part.detail)}
    elif isinstance(part, Document):
        encoded = _document(part, role, target)
    else:
        raise cannot_carry(part, role, target)
    if part.cache_control and target.preset.cache_markers:
        encoded["cache_control"] = part.cache_control
    return encoded


def _document(document: Document, role: str, target: Target) -> Json:
    if (text := text_in(document)) is not None:
        return {"type": "text", "text": text}
    if target.preset.documents == "document_url":
        return {"type": "document_url", "document_url": as_url(document)}
    if target.preset.documents == "none" or document.url:
        raise cannot_carry(document, role, target)
    return {
        "type": "file",
        "file": {"filename": document.name or "document.pdf", "file_data": as_url(document)},
    }
