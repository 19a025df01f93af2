import time

import msgspec

from cameleer_llm.core.messages import Json, ToolCall
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.framing import KEEP_ALIVE, data_frame
from cameleer_llm.providers.openai_chat.relay import CHUNK, finish_reason, with_plain_content
from cameleer_llm.providers.target import overlay
from cameleer_llm.server.gateway.clients.carrier import pack
from cameleer_llm.server.gateway.clients.openai import error_of
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.clients.writing import StreamWriter, new_id

_DONE = b"data: [DONE]\n\n"


def completion(reply: Reply, model: str) -> Json:
    calls = _tool_calls(reply)
    message: Json = {"role": "assistant", "content": reply.text or (None if calls else ""), "refusal": None}
    if reasoning := reply.reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason(reply)}
    head = _head("chat.completion", reply.model or model)
    return head | {"choices": [choice], "usage": _usage(reply.usage)}


def repaired(reply: Reply) -> Json:
    first, *others = reply.raw["choices"]
    message = with_plain_content(first["message"])
    if given := message.get("tool_calls"):
        message = message | {"tool_calls": list(map(_repaired_call, given, reply.tool_calls))}
    first = first | {"message": message, "finish_reason": finish_reason(reply)}
    return reply.raw | {"choices": [first, *others], "usage": _native_usage(reply)}


def _repaired_call(given: Json, call: ToolCall) -> Json:
    if not (function := given.get("function")):
        return given
    if not isinstance(written := function.get("arguments"), str) or not call.arguments:
        written = call.written_arguments
    return given | {"id": call.id, "type": "function", "function": function | {"arguments": written}}


def _tool_calls(reply: Reply) -> list[Json]:
    calls: list[Json] = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.written_arguments},
        }
        for call in reply.tool_calls
    ]
    if calls:  # The id is all that every client sends back.
        calls[0]["id"] += pack(reply.message)
    return calls


def _head(kind: str, model: str) -> Json:
    return {"id": new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": model}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _native_usage(reply: Reply) -> Json:
    """Vendors leave reasoning out of the output, and have names of their own for cached tokens."""
    usage, given = reply.usage, reply.raw.get("usage")
    if not given or reply.source != "provider":
        return _usage(usage)
    counts = given.get("prompt_tokens"), given.get("completion_tokens"), 0, 0
    if counts == (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens):
        return dict(given)
    return overlay(given, _usage(usage))


class ChatWriter(StreamWriter):
    def __init__(self, model: str, wants_usage: bool) -> None:
        super().__init__()
        self._model = model
        self._wants_usage = wants_usage
        self._head: Json = {}
        self._text_start = b""

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        return data_frame(self._head | {"choices": [{"index": 0, "finish_reason": finish, "delta": delta}]})

    def opening(self) -> bytes:
        self._head = _head(CHUNK, self._model)
        self._text_start = self._chunk({"content": ""}).removesuffix(b'""}}]}\n\n')
        return self._chunk({"role": "assistant", "content": ""})

    def text(self, text: str) -> bytes:
        return b"%b%b}}]}\n\n" % (self._text_start, msgspec.json.encode(text))

    def reasoning(self, text: str) -> bytes:
        return self._chunk({"reasoning_content": text})

    def keep_alive(self) -> bytes:
        return KEEP_ALIVE

    def closing(self, reply: Reply) -> bytes:
        frames = [self._chunk({"tool_calls": [call]}) for call in _numbered(_tool_calls(reply))]
        return b"".join([*frames, self._chunk({}, finish_reason(reply)), self._last(_usage(reply.usage))])

    def replayed(self, reply: Reply) -> bytes:
        body = repaired(reply)
        frames = []
        for index, choice in enumerate(body["choices"]):
            delta = choice["message"] | {"role": "assistant"}
            if calls := delta.get("tool_calls"):
                delta["tool_calls"] = _numbered(calls)
            said = {"index": index, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
            finished = {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}
            frames += [
                body | {"object": CHUNK, "choices": [each], "usage": None} for each in (said, finished)
            ]
        return b"".join(map(data_frame, frames)) + self.after_relay(reply)

    def after_relay(self, reply: Reply) -> bytes:
        self._head = reply.raw | {"object": CHUNK}
        return self._last(_native_usage(reply))

    def _last(self, usage: Json) -> bytes:
        return (
            data_frame(self._head | {"choices": [], "usage": usage}) + _DONE if self._wants_usage else _DONE
        )

    def fail(self, refusal: Refusal) -> bytes:
        return data_frame({"error": error_of(refusal)})


def _numbered(calls: list[Json]) -> list[Json]:
    return [call | {"index": index} for index, call in enumerate(calls)]
