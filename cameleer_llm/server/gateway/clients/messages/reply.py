import msgspec

from cameleer_llm.core.messages import Json, ToolCall
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.usage import NO_USAGE, Usage
from cameleer_llm.providers.framing import named_frame
from cameleer_llm.server.gateway.clients.carrier import MARK, pack
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.clients.writing import StreamWriter, new_id

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "paused": "pause_turn",
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_TEXT_FRAME = (
    b"event: content_block_delta\n"
    b'data: {"type":"content_block_delta","index":%d,"delta":{"type":"text_delta","text":%b}}\n\n'
)


def error_body(refusal: Refusal) -> bytes:
    usual = "api_error" if refusal.status >= 500 else "invalid_request_error"
    error = {"type": _ERROR_TYPES.get(refusal.status, usual), "message": refusal.message}
    return msgspec.json.encode({"type": "error", "error": error})


def message(reply: Reply, model: str) -> Json:
    content: list[Json] = []
    token, calls = pack(reply.message), reply.tool_calls
    if reasoning := reply.reasoning:
        content.append({"type": "thinking", "thinking": reasoning, "signature": token or MARK})
    elif token and calls:
        content.append({"type": "redacted_thinking", "data": token})
    if text := reply.text:
        content.append({"type": "text", "text": text})
    content += map(_tool_use, calls)
    return _empty(reply.model or model) | _stop(reply) | {"content": content, "usage": _usage(reply.usage)}


def repaired(reply: Reply) -> Json:
    content = [
        block | _tool_use(part) if isinstance(part, ToolCall) else block
        for block, part in zip(reply.raw["content"], reply.message.parts, strict=True)
    ]
    usage = reply.source == "provider" and reply.raw.get("usage")
    return reply.raw | {"content": content, "usage": usage or _usage(reply.usage)}


def _empty(model: str) -> Json:
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(NO_USAGE),
    }


def _stop(reply: Reply) -> Json:
    finish = reply.finish
    if finish == "unknown":
        finish = "length" if reply.tool_calls else "stop"
    return {"stop_reason": _STOP_REASONS.get(finish, finish), "stop_sequence": None}


def _tool_use(call: ToolCall) -> Json:
    # Only an object will do, and an empty one might be run as if the model had meant it.
    given = {"INVALID_JSON": call.invalid_arguments} if call.invalid_arguments else call.arguments
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": given}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0),
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }


class MessagesWriter(StreamWriter):
    def __init__(self, model: str) -> None:
        super().__init__()
        self._model = model
        self._index = -1
        self._open: str | None = None

    def opening(self) -> bytes:
        return named_frame({"type": "message_start", "message": _empty(self._model)})

    def text(self, text: str) -> bytes:
        start = b"" if self._open == "text" else self._start({"type": "text", "text": ""})
        return start + _TEXT_FRAME % (self._index, msgspec.json.encode(text))

    def reasoning(self, text: str) -> bytes:
        block = {"type": "thinking", "thinking": "", "signature": ""}
        start = b"" if self._open == "thinking" else self._start(block)
        return start + self._delta(type="thinking_delta", thinking=text)

    def keep_alive(self) -> bytes:
        return named_frame({"type": "ping"})

    def closing(self, reply: Reply) -> bytes:
        token, blocks = pack(reply.message), [_tool_use(call) for call in reply.tool_calls]
        if token and blocks and self._open != "thinking":
            blocks.insert(0, {"type": "redacted_thinking", "data": token})
        frames = [self._close(token or MARK), *map(self._block, blocks)]
        return b"".join(frames) + _ending(_stop(reply), _usage(reply.usage))

    def replayed(self, reply: Reply) -> bytes:
        body = repaired(reply)
        start = named_frame({"type": "message_start", "message": body | {"content": [], "stop_reason": None}})
        stop = {name: value for name, value in body.items() if name.startswith("stop_")}
        return start + b"".join(map(self._block, body["content"])) + _ending(stop, body["usage"])

    def fail(self, refusal: Refusal) -> bytes:
        return b"event: error\ndata: %b\n\n" % error_body(refusal)

    def _block(self, block: Json) -> bytes:
        """A block that is already whole. Clients look for its content in deltas."""
        match block:
            case {"type": "text", "text": text}:
                return self._start(block | {"text": ""}) + self.text(text) + self._close()
            case {"type": "thinking", "thinking": text}:
                start = self._start(block | {"thinking": "", "signature": ""})
                return start + self.reasoning(text) + self._close(block.get("signature") or "")
            case {"input": given}:
                start, written = self._start(block | {"input": {}}), msgspec.json.encode(given).decode()
                return start + self._delta(type="input_json_delta", partial_json=written) + self._close()
        return self._start(block) + self._close()

    def _start(self, block: Json) -> bytes:
        closed = self._close()
        self._index, self._open = self._index + 1, block["type"]
        start = {"type": "content_block_start", "index": self._index, "content_block": block}
        return closed + named_frame(start)

    def _delta(self, **delta: str) -> bytes:
        return named_frame({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _close(self, signature: str = MARK) -> bytes:
        kind, self._open = self._open, None
        signed = self._delta(type="signature_delta", signature=signature) if kind == "thinking" else b""
        return signed + named_frame({"type": "content_block_stop", "index": self._index}) if kind else b""


def _ending(stop: Json, usage: Json) -> bytes:
    delta = {"type": "message_delta", "delta": stop, "usage": usage}
    return named_frame(delta) + named_frame({"type": "message_stop"})
