from cameleer_llm.core.errors import bad_reply
from cameleer_llm.core.messages import Json, Message, Part, Reasoning, Text, ToolCall, parse_tool_call
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.stream import ReasoningDelta, TextDelta, whole_call
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.codec import StreamDecoder, count, cut_short, mint_call_id, text_of
from cameleer_llm.providers.framing import Lines


def decode(body: Json, issuer: str) -> Reply:
    if body.get("done") is False:
        raise bad_reply("The model stopped before the reply was complete.")
    message = body["message"]
    parts: list[Part] = [Reasoning(message["thinking"])] if message.get("thinking") else []
    if message.get("content"):
        parts.append(Text(text_of(message["content"])))
    parts += map(_tool_call, message.get("tool_calls") or ())
    return Reply(
        Message("assistant", tuple(parts), issuer),
        body.get("done_reason") or "stop",
        usage=Usage(count(body, "prompt_eval_count"), count(body, "eval_count")),
        model=body.get("model") or "",
    )


def _tool_call(call: Json) -> ToolCall:
    call["id"] = call.get("id") or mint_call_id()
    return parse_tool_call(call["id"], call["function"]["name"], call["function"].get("arguments"))


class OllamaStream(StreamDecoder):
    framing = Lines

    def __init__(self) -> None:
        super().__init__()
        self._last: Json = {}
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._calls: list[Json] = []

    def add(self, chunk: Json) -> None:
        self._last, self.done = chunk, bool(chunk.get("done"))
        message = chunk.get("message") or {}
        if text := message.get("thinking"):
            self._thinking.append(text)
            self.events.append(ReasoningDelta(text))
        if text := message.get("content"):
            self._text.append(text)
            self.events.append(TextDelta(text))
        for call in message.get("tool_calls") or ():
            self.events += whole_call(len(self._calls), _tool_call(call))
            self._calls.append(call)

    def body(self) -> Json:
        if not self.done:
            raise cut_short()
        text, thinking = "".join(self._text), "".join(self._thinking)
        message = {"role": "assistant", "content": text, "thinking": thinking, "tool_calls": self._calls}
        return self._last | {"message": message}
