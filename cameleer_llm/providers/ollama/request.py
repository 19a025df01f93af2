from collections.abc import Sequence

from cameleer_llm.core.errors import invalid_request
from cameleer_llm.core.history import lift_result_media
from cameleer_llm.core.messages import Document, Image, Json, Part, Reasoning, Text, ToolCall, ToolResult
from cameleer_llm.providers.codec import Prompt, Turn, present
from cameleer_llm.providers.media import Base64, cannot_carry, text_in
from cameleer_llm.providers.openai_chat.request import function_tool
from cameleer_llm.providers.target import Target

_THINK = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}


def ollama_url(target: Target, method: str) -> str:
    return f"{target.base_url.removesuffix('/v1').removesuffix('/api')}/api/{method}"


def encode(prompt: Prompt, target: Target) -> Json:
    options = prompt.options
    if prompt.tools and options.tool_choice not in (None, "auto", "none"):
        raise invalid_request("Ollama's /api/chat cannot force a tool call: toolChoice may be auto or none.")
    tools = (
        [*map(function_tool, prompt.tools), *prompt.builtin_tools] if options.tool_choice != "none" else []
    )
    sampling = present(
        num_predict=options.max_tokens,
        temperature=options.temperature,
        top_p=options.top_p,
        stop=options.stop or None,
        seed=options.seed,
    )
    effort = options.reasoning_effort
    return present(
        model=target.model,
        messages=_messages(prompt, target),
        tools=tools or None,
        format=prompt.output.schema if prompt.output else "json" if prompt.json_mode else None,
        options=sampling or None,
        think=_THINK.get(effort, effort) if effort else options.show_reasoning or None,
        stream=prompt.stream,  # Left unsaid, it is on.
    )


def _messages(prompt: Prompt, target: Target) -> list[object]:
    encoded: list[object] = []
    tool_names: dict[str, str] = {}
    for message in lift_result_media(prompt.messages):
        role, parts = "system" if message.role == "developer" else message.role, message.parts
        if role == "tool":
            encoded += [_result(part, tool_names) for part in parts if isinstance(part, ToolResult)]
        elif len(parts) == 1 and type(only := parts[0]) is Text:
            encoded.append(Turn(role, only.text))
        else:
            encoded.append(_turn(role, parts, tool_names, target))
    return encoded


def _result(result: ToolResult, tool_names: dict[str, str]) -> Json:
    name = tool_names.get(result.call_id)
    return present(role="tool", content=result.text_with_status, tool_name=name, tool_call_id=result.call_id)


def _turn(role: str, parts: Sequence[Part], tool_names: dict[str, str], target: Target) -> Json:
    turn: Json = {"role": role}
    texts = []
    for part in parts:
        if isinstance(part, Text):
            texts.append(part.text)
        elif isinstance(part, Reasoning):
            turn["thinking"] = part.text
        elif isinstance(part, ToolCall):
            tool_names[part.id] = part.name
            call = {"id": part.id, "function": {"name": part.name, "arguments": part.arguments}}
            turn.setdefault("tool_calls", []).append(call)
        elif isinstance(part, Image) and part.data is not None:
            turn.setdefault("images", []).append(Base64(part))
        elif isinstance(part, Document) and (text := text_in(part)) is not None:
            texts.append(text)
        else:
            raise cannot_carry(part, role, target)
    return turn | {"content": ("" if role == "assistant" else "\n\n").join(texts)}
