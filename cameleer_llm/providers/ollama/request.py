from cameleer_llm.core.errors import invalid_request
from cameleer_llm.core.history import lift_result_media
from cameleer_llm.core.messages import Document, Image, Json, Message, Reasoning, Text, ToolCall, ToolResult
from cameleer_llm.providers.codec import Prompt, present
from cameleer_llm.providers.media import cannot_carry, text_in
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
    tool_names: dict[str, str] = {}
    effort = options.reasoning_effort
    return present(
        model=target.model,
        messages=[
            turn for each in lift_result_media(prompt.messages) for turn in _turns(each, tool_names, target)
        ],
        tools=tools or None,
        format=prompt.output.schema if prompt.output else "json" if prompt.json_mode else None,
        options=sampling or None,
        think=_THINK.get(effort, effort) if effort else options.show_reasoning or None,
        stream=prompt.stream,  # Left unsaid, it is on.
    )


def _turns(message: Message, tool_names: dict[str, str], target: Target) -> list[Json]:
    if message.role == "tool":
        return [
            present(
                role="tool",
                content=part.text_with_status,
                tool_name=tool_names.get(part.call_id),
                tool_call_id=part.call_id,
            )
            for part in message.parts
            if isinstance(part, ToolResult)
        ]
    turn: Json = {"role": "system" if message.role == "developer" else message.role}
    texts = []
    for part in message.parts:
        if isinstance(part, Text):
            texts.append(part.text)
        elif isinstance(part, Reasoning):
            turn["thinking"] = part.text
        elif isinstance(part, ToolCall):
            tool_names[part.id] = part.name
            call = {"id": part.id, "function": {"name": part.name, "arguments": part.arguments}}
            turn.setdefault("tool_calls", []).append(call)
        elif isinstance(part, Image) and part.data is not None:
            turn.setdefault("images", []).append(part.data)
        elif isinstance(part, Document) and (text := text_in(part)) is not None:
            texts.append(text)
        else:
            raise cannot_carry(part, message.role, target)
    return [turn | {"content": ("" if message.role == "assistant" else "\n\n").join(texts)}]
