from cameleer_llm.core.errors import bad_reply
from cameleer_llm.core.messages import Image, Json, Message, Part, Reasoning, Text, Unknown, parse_tool_call
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.codec import count, mint_call_id
from cameleer_llm.providers.media import from_base64

OUR_CALL_ID = "mintedId"
"""Where the stream decoder leaves the id that it has already announced for a call without one."""

_FILTERED = (
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "MODEL_ARMOR",
    "IMAGE_",
)
_FINISH = {"MAX_TOKENS": "length", "CONTINUATION": "paused"}


def decode(body: Json, issuer: str) -> Reply:
    if body.get("candidates"):
        candidate = body["candidates"][0]
        reason = str(candidate.get("finishReason") or "unknown")
        finish = "content_filter" if reason.startswith(_FILTERED) else _FINISH.get(reason, reason.lower())
    elif is_blocked(body):
        candidate, finish = {}, "content_filter"
    else:
        raise bad_reply("The reply has no candidates.")
    parts = [_part(part) for part in parts_of(candidate) if part != {"text": ""}]
    if finish == "paused":
        parts.append(Unknown(opaque={"continuationToken": candidate.get("continuationToken")}))
    usage = body.get("usageMetadata")
    thoughts = count(usage, "thoughtsTokenCount")
    return Reply(
        Message("assistant", tuple(parts), issuer),
        finish,
        body.get("responseId"),
        usage=Usage(
            count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
            count(usage, "candidatesTokenCount") + thoughts,
            count(usage, "cachedContentTokenCount"),
            reasoning_tokens=thoughts,
        ),
        model=body.get("modelVersion") or "",
    )


def is_blocked(body: Json) -> bool:
    return bool((body.get("promptFeedback") or {}).get("blockReason"))


def parts_of(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def _part(part: Json) -> Part:
    signed = {"thoughtSignature": part["thoughtSignature"]} if part.get("thoughtSignature") else {}
    match part:
        case {"functionCall": {"name": name} as call}:
            given = {"functionCall": {"id": call["id"]}} if call.get("id") else {}
            call_id = call.get("id") or part.pop(OUR_CALL_ID, None) or mint_call_id()
            return parse_tool_call(call_id, name, call.get("args"), signed | given or None)
        case {"thought": True}:
            return Reasoning(part.get("text") or "", opaque=part)
        case {"text": str(text)}:
            return Text(text, opaque=signed or None)
        case {"inlineData": {"mimeType": str(media_type), "data": data}} if media_type.startswith("image/"):
            return Image(from_base64(data), media_type, opaque=signed or None)
    return Unknown(opaque=part)
