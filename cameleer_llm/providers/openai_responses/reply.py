from cameleer_llm.core.messages import Json, Message, Part, Reasoning, Text, Unknown, parse_tool_call
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.codec import count, mint_call_id
from cameleer_llm.providers.failures import reported_error

_INCOMPLETE = {"max_output_tokens": "length", "max_tokens": "length"}


def decode(body: Json, issuer: str) -> Reply:
    status = body.get("status") or "completed"
    if status in ("failed", "cancelled"):
        raise reported_error({"error": body.get("error") or f"The response's status is {status}."})
    output = body["output"] or ()
    finish = "stop" if status == "completed" else status
    if reason := (body.get("incomplete_details") or {}).get("reason"):
        finish = _INCOMPLETE.get(reason, reason)
    if any(block.get("refusal") for item in output if item["type"] == "message" for block in item["content"]):
        finish = "content_filter"
    usage = body.get("usage") or {}
    details = usage.get("input_tokens_details")
    return Reply(
        Message("assistant", tuple(_part(item, body.get("store") is not False) for item in output), issuer),
        finish,
        body.get("id"),
        usage=Usage(
            count(usage, "input_tokens"),
            count(usage, "output_tokens"),
            count(details, "cached_tokens"),
            count(details, "cache_write_tokens"),
            count(usage.get("output_tokens_details"), "reasoning_tokens"),
        ),
        model=body.get("model") or "",
        service_tier=body.get("service_tier"),
    )


def _part(item: Json, stored: bool) -> Part:
    # The API writes nulls that it refuses to read.
    echo = {name: value for name, value in item.items() if value is not None}
    match item["type"]:
        case "message":
            return Text(message_text(item), opaque=echo)
        case "function_call":
            call_id, name = echo.pop("call_id", None) or mint_call_id(), echo.pop("name")
            return parse_tool_call(call_id, name, echo.pop("arguments", None), echo)
        case "reasoning":
            text = "".join(
                block.get("text", "") for block in item.get("content") or item.get("summary") or ()
            )
            # A bare id is of use only if the provider kept what it stands for.
            replayable = stored or item.get("encrypted_content") or item.get("content")
            return Reasoning(text, opaque=echo if replayable else None)
    return Unknown(opaque=item)


def message_text(item: Json) -> str:
    return "".join([block.get("text") or block.get("refusal") or "" for block in item["content"]])
