from collections.abc import Sequence

import msgspec

from cameleer_llm.core.messages import Document, Image, Json, Message, Part, Text, ToolCall, ToolResult
from cameleer_llm.core.request import ToolSpec, to_json
from cameleer_llm.providers.codec import Prompt, Turn, present
from cameleer_llm.providers.media import as_url, cannot_carry, text_in
from cameleer_llm.providers.target import Target


def encode(prompt: Prompt, target: Target) -> Json:
    options, messages = prompt.options, prompt.messages
    instructed = len(messages) > 1 and messages[0].role == "system"
    store = options.store
    if (
        store is None
        and target.preset.stores_responses
        and not (options.previous_response_id or options.conversation_id)
    ):
        store = False  # Left unsaid, the provider keeps every conversation for a month.
    body = present(
        model=target.model,
        instructions=messages[0].text if instructed else None,
        input=_items(messages[instructed:], target),
        max_output_tokens=options.max_tokens,
        temperature=options.temperature,
        top_p=options.top_p,
        previous_response_id=options.previous_response_id,
        conversation=options.conversation_id,
        store=store,
        stream=prompt.stream or None,
    )
    if options.reasoning_effort or options.show_reasoning:
        body["reasoning"] = present(
            effort=options.reasoning_effort, summary="auto" if options.show_reasoning else None
        )
    if prompt.tools or prompt.builtin_tools:
        body["tools"] = [*map(_tool, prompt.tools), *prompt.builtin_tools]
        choice: object = options.tool_choice
        if choice not in (None, "auto", "none", "required"):
            choice = {"type": "function", "name": choice}
        body |= present(tool_choice=choice, parallel_tool_calls=options.parallel_tool_calls)
    if prompt.output:
        body["text"] = {"format": {"type": "json_schema", **msgspec.structs.asdict(prompt.output)}}
    elif prompt.json_mode:
        body["text"] = {"format": {"type": "json_object"}}
    return body


def _tool(tool: ToolSpec) -> Json:
    # Left unsaid, `strict` is on here, and makes every optional parameter required.
    encoded = {"type": "function", "name": tool.name, "parameters": tool.schema, "strict": bool(tool.strict)}
    if tool.description:
        encoded["description"] = tool.description
    return encoded


def _items(messages: Sequence[Message], target: Target) -> list[object]:
    items: list[object] = []
    for message in messages:
        role, parts = message.role, message.parts
        if role == "developer" and not target.preset.developer_role:
            role = "system"
        if role == "tool":
            for part in parts:
                if isinstance(part, ToolResult):
                    items.append(_result(part, target))
        elif len(parts) == 1 and type(only := parts[0]) is Text and not only.opaque:
            items.append(Turn(role, only.text))
        elif role == "assistant":
            items += _assistant_items(parts, target)
        else:
            items.append(Turn(role, [_content(part, role, target) for part in parts]))
    return items


def _assistant_items(parts: Sequence[Part], target: Target) -> list[Json]:
    items = []
    for part in parts:
        if isinstance(part, ToolCall):
            arguments = to_json(part.arguments).decode()
            call = {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments}
            items.append(part.opaque | call if part.opaque else call)
        elif isinstance(part, Text):
            items.append(part.opaque or {"role": "assistant", "content": part.text})
        elif isinstance(part, Image | Document):
            raise cannot_carry(part, "assistant", target)
        elif part.opaque:
            items.append(part.opaque)
    # Reasoning is refused without the item that it led to, as when a reply hit its limit.
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items


def _result(result: ToolResult, target: Target) -> Json:
    output: object = result.text_with_status
    if media := result.media:
        parts = [Text(result.text_with_status), *media] if output else media
        output = [_content(part, "tool", target) for part in parts]
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _content(part: Part, role: str, target: Target) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": as_url(part), "detail": part.detail or "auto"}
    if not isinstance(part, Document):
        raise cannot_carry(part, role, target)
    if (text := text_in(part)) is not None:
        return {"type": "input_text", "text": text}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": as_url(part)}
