from cameleer_llm.core.messages import Json, Message, Part, Reasoning, Text, Unknown, parse_tool_call
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.claude import FINISH
from cameleer_llm.providers.codec import count


def decode(body: Json, issuer: str) -> Reply:
    finish = body.get("stopReason") or "unknown"
    usage = body.get("usage") or {}
    read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
    for_an_hour = sum(
        count(each, "inputTokens") for each in usage.get("cacheDetails") or () if each["ttl"] == "1h"
    )
    return Reply(
        Message("assistant", tuple(map(_part, body["output"]["message"]["content"])), issuer),
        FINISH.get(finish, finish),
        usage=Usage(
            count(usage, "inputTokens") + read + written,
            count(usage, "outputTokens"),
            read,
            written,
            cache_write_1h_tokens=for_an_hour,
        ),
    )


def is_ours_to_run(tool_use: Json) -> bool:
    return tool_use.get("type") != "server_tool_use"


def _part(block: Json) -> Part:
    match block:
        case {"text": str(text)}:
            return Text(text)
        case {"citationsContent": cited}:
            return Text("".join(each.get("text", "") for each in cited.get("content") or ()))
        case {"toolUse": use} if is_ours_to_run(use):
            return parse_tool_call(use["toolUseId"], use["name"], use.get("input"))
        case {"reasoningContent": reasoning}:
            return Reasoning(reasoning.get("reasoningText", {}).get("text") or "", opaque=block)
    return Unknown(opaque={**block})
