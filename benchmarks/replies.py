"""Reading what a gateway's reply says, in each client format."""

from msgspec.json import decode


def _chat(value):
    for choice in value["choices"]:
        message = choice.get("delta") or choice.get("message") or {}
        yield message.get("content") or ""
        yield from (call["function"].get("arguments", "") for call in message.get("tool_calls") or ())


def _responses(value):
    if value.get("object") == "response":
        yield from (part["text"] for item in value["output"] for part in item["content"])
    yield value.get("delta", "")


def _messages(value):
    for block in [*value.get("content", ()), value.get("delta", {})]:
        yield block.get("text") or block.get("partial_json", "")


# How to read one JSON value, and what the last event of a stream holds.
FORMATS = {
    "chat": (_chat, b"[DONE]"),
    "responses": (_responses, b'"response.completed"'),
    "messages": (_messages, b'"message_stop"'),
}


def said(reply: bytes, format_: str, is_streamed: bool) -> str:
    """The text, or a tool call's arguments. A stream must have come to its end."""
    pieces, ending = FORMATS[format_]
    values = [reply]
    if is_streamed:
        events = [line[6:] for line in reply.split(b"\n") if line.startswith(b"data: ")]
        assert events and ending in events[-1], reply[-300:]
        values = [data for data in events if data.startswith(b"{")]
    return "".join(piece for data in values for piece in pieces(decode(data)))
