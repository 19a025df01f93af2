from cameleer_llm.core.messages import Json, Message, Part, Reasoning, Text, Unknown, parse_tool_call
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.claude import FINISH
from cameleer_llm.providers.codec import count, mint_call_id, text_of


def decode(body: Json, issuer: str) -> Reply:
    finish = body.get("stop_reason") or "unknown"
    usage = body.get("usage") or {}
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return Reply(
        Message("assistant", tuple(map(assistant_part, body["content"])), issuer),
        FINISH.get(finish, finish),
        body.get("id"),
        usage=Usage(
            count(usage, "input_tokens") + read + written,
            count(usage, "output_tokens"),
            read,
            written,
            count(usage.get("output_tokens_details"), "thinking_tokens"),
            count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
        ),
        model=body.get("model") or "",
        service_tier=usage.get("speed"),  # Which is what changes the price here.
    )


def assistant_part(block: Json) -> Part:
    match block["type"]:
        case "text":
            cited = {"citations": block["citations"]} if block.get("citations") else None
            return Text(text_of(block["text"]), opaque=cited)
        case "tool_use":
            # A call made by the provider's own code sandbox must say so when it goes back.
            caller = block.get("caller") or {"type": "direct"}
            opaque = None if caller["type"] == "direct" else {"caller": caller}
            return parse_tool_call(
                block.get("id") or mint_call_id(), block["name"], block.get("input"), opaque
            )
        case "thinking" | "redacted_thinking":
            return Reasoning(block.get("thinking") or "", opaque=block)
    return Unknown(opaque=block)
