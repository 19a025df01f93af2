from typing import Any

from msgspec.structs import replace

from cameleer_llm.core.errors import bad_reply
from cameleer_llm.core.messages import Json, Message, Part, Reasoning, Text, ToolCall, parse_tool_call
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.usage import NO_USAGE, Usage
from cameleer_llm.providers.codec import count, mint_call_id, text_of
from cameleer_llm.providers.failures import reported_error

# Each vendor has its own field for reasoning, and wants it back under the same name.
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens")
_FINISH = {
    "eos": "stop",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "function_call": "tool_calls",
    "model_length": "length",
    "max_tokens": "length",
}


def decode(body: Json, issuer: str) -> Reply:
    if not body.get("choices"):
        raise bad_reply("The reply has no choices.")
    choice = body["choices"][0]
    check_choice(choice)
    message = choice["message"]
    finish = choice.get("finish_reason") or "unknown"
    parts = list(assistant_parts(message))
    if message.get("tool_calls"):
        _name_calls(parts)
    last = parts[-1] if parts and finish in ("unknown", "length") else None
    if isinstance(last, ToolCall) and not message["tool_calls"][-1].get("function", {}).get("arguments"):
        parts[-1] = replace(last, invalid_arguments="")  # It may have been cut before its arguments.
    return Reply(
        Message("assistant", tuple(parts), issuer),
        "content_filter" if message.get("refusal") else _FINISH.get(finish, finish),
        body.get("id"),
        usage=decode_usage(body.get("usage")),
        model=body.get("model") or "",
        service_tier=body.get("service_tier"),
    )


def _name_calls(parts: list[Part]) -> None:
    """Some servers leave ids out, or give every call the same one."""
    taken = {""}
    for position, part in enumerate(parts):
        if isinstance(part, ToolCall):
            if part.id in taken:
                parts[position] = replace(part, id=mint_call_id())
            taken.add(part.id)


def check_choice(choice: Json) -> None:
    if choice.get("error") or choice.get("finish_reason") == "error":
        raise reported_error({"error": choice.get("error") or "The model failed while it was answering."})


def assistant_parts(message: Json) -> tuple[Part, ...]:
    content = message.get("content") or message.get("refusal")
    echo = {name: message[name] for name in REASONING_FIELDS if message.get(name)}
    reasoning = reasoning_text(message) if echo else ""
    if isinstance(content, list):
        if thinking := [chunk for chunk in content if chunk.get("type") == "thinking"]:
            echo["content"] = thinking
        content, thought = split_content(content)
        reasoning += thought
    parts: list[Part] = [Reasoning(reasoning, opaque=echo)] if echo else []
    if content:
        parts.append(Text(text_of(content)))
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {
            "name": call["custom"]["name"],
            "arguments": call["custom"]["input"],
        }
        opaque = {"extra_content": call["extra_content"]} if call.get("extra_content") else None
        parts.append(
            parse_tool_call(str(call.get("id") or ""), function["name"], function.get("arguments"), opaque)
        )
    return tuple(parts)


def reasoning_text(message: Json) -> str:
    if isinstance(text := message.get("reasoning_content") or message.get("reasoning"), str):
        return text
    details = message.get("reasoning_details")
    return "".join([each.get("text") or each.get("summary") or "" for each in details]) if details else ""


def split_content(chunks: list[Any]) -> tuple[str, str]:
    """The text and the reasoning in Mistral's list of content chunks."""
    text = "".join(chunk["text"] for chunk in chunks if chunk.get("type") == "text")
    thoughts = (chunk["thinking"] for chunk in chunks if chunk.get("type") == "thinking")
    return text, "".join(each if isinstance(each, str) else split_content(each)[0] for each in thoughts)


def decode_usage(usage: Json | None) -> Usage:
    if not usage:
        return NO_USAGE
    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    reasoning = count(usage.get("completion_tokens_details"), "reasoning_tokens") or count(
        usage, "reasoning_tokens"
    )
    # xAI and Gemini count reasoning only in the total, and Mistral does the same with audio input.
    if (uncounted := count(usage, "total_tokens") - prompt - completion) > 0:
        if usage.get("prompt_audio_seconds"):
            prompt += uncounted
        else:
            completion, reasoning = completion + uncounted, reasoning or uncounted
    details = usage.get("prompt_tokens_details") or {}
    read = _first_count(details, _CACHE_READS) or _first_count(usage, _CACHE_READS)
    written = _first_count(details, _CACHE_WRITES) or _first_count(usage, _CACHE_WRITES)
    return Usage(prompt, completion, read, written, reasoning)


def _first_count(usage: Json, names: tuple[str, ...]) -> int:
    for name in names:
        if usage.get(name):
            return count(usage, name)
    return 0
