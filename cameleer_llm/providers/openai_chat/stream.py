from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from cameleer_llm.core.messages import Json, parse_tool_call
from cameleer_llm.core.stream import ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from cameleer_llm.providers.codec import StreamDecoder, cut_short, mint_call_id
from cameleer_llm.providers.failures import reported_error
from cameleer_llm.providers.openai_chat.reply import check_choice, reasoning_text, split_content


@dataclass(slots=True)
class StreamedCall:
    position: int
    given_id: str | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Json | None = None

    def is_whole(self) -> bool:
        # Its end is looked at first: a vendor that repeats the name would have each fragment parse them all.
        if not self.arguments or self.arguments[-1].rstrip()[-1:] not in ("}", "l", ""):  # Or null.
            return False
        return parse_tool_call("", "", "".join(self.arguments)).invalid_arguments is None


class ChatStream(StreamDecoder):
    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._finish: str | None = None
        self._text: list[str] = []
        self._fields: defaultdict[str, list[str]] = defaultdict(list)
        self._thinking: list[str] = []
        self._details: list[tuple[Json, list[str]]] = []
        self._extra_content: Json | None = None
        self._calls: list[StreamedCall] = []
        self._by_index: dict[int | None, StreamedCall] = {}
        self._by_id: dict[str, StreamedCall] = {}

    def add(self, chunk: Json) -> None:
        choices = chunk.get("choices")
        if not choices or not self._head or chunk.get("usage"):
            self._note(chunk)
        for choice in choices or ():
            if choice.get("index"):
                continue
            if delta := choice.get("delta"):
                text = delta.get("content")
                # Nearly every chunk is one of the first two cases. Some vendors repeat the role in each.
                fields = len(delta) - ("role" in delta)
                if fields == 1 and isinstance(text, str):
                    if text:
                        self._text.append(text)
                        self.events.append(TextDelta(text))
                elif fields == 1 and "tool_calls" in delta:
                    for fragment in delta["tool_calls"] or ():
                        self._add_call(fragment)
                else:
                    self._add_delta(delta)
            if choice.get("finish_reason") or "error" in choice:
                check_choice(choice)
                self._finish = choice.get("finish_reason") or self._finish
                self._note(chunk)
                if not (self._text or self._calls) and choice.get("message"):  # A whole reply in one chunk.
                    self._add_delta(choice["message"])

    def _note(self, chunk: Json) -> None:
        if chunk.get("object") == "error":
            raise reported_error(chunk)
        self._head |= {name: value for name, value in chunk.items() if value}

    def _add_delta(self, delta: Json) -> None:
        text, reasoning = delta.get("content"), reasoning_text(delta)
        if isinstance(text, list):
            text, thought = split_content(text)
            self._thinking.append(thought)
            reasoning += thought
        for name in ("reasoning_content", "reasoning", "refusal"):
            if isinstance(fragment := delta.get(name), str):
                self._fields[name].append(fragment)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        self._extra_content = delta.get("extra_content") or self._extra_content
        if reasoning:
            self.events.append(ReasoningDelta(reasoning))
        if text:
            self._text.append(text)
        if shown := text or delta.get("refusal"):
            self.events.append(TextDelta(shown))
        for fragment in delta.get("tool_calls") or ():
            self._add_call(fragment)

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams each signed block in pieces, and takes it back only whole."""
        last = self._details[-1][0] if self._details else {}
        continues = last.get("type") == detail.get("type") and last.get("index") == detail.get("index")
        if not self._details or not continues or last.get("signature") or last.get("data"):
            self._details.append(({}, []))
        merged, fragments = self._details[-1]
        merged |= {name: value for name, value in detail.items() if value or name not in merged}
        fragments.append(detail.get("text") or detail.get("summary") or "")

    def _add_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        call = self._call_for(fragment.get("index"), fragment.get("id"), name, arguments)
        call.extra_content = fragment.get("extra_content") or call.extra_content
        if name and name != call.name:
            if not call.name:
                self.events.append(ToolCallStart(call.position, call.id, name))
            call.name += name
        if arguments:
            call.arguments.append(arguments)
            self.events.append(ToolCallDelta(call.position, arguments))

    def _call_for(
        self, index: int | None, given_id: str | None, name: str | None, arguments: str
    ) -> StreamedCall:
        """Vendors repeat an index across calls, repeat an id across calls, or leave either out."""
        call = self._by_index.get(index)
        if call and not (given_id or name):
            return call
        if given_id and call and call.given_id and call.given_id != given_id:
            call = self._by_id.get(given_id) or (None if name else call)
        elif (
            call and name and not given_id and (name != call.name or arguments[:1] == "{") and call.is_whole()
        ):
            call = None
        elif call is None and not name and self._calls:
            call = self._by_id.get(given_id) if given_id else (self._calls[-1] if index is None else None)
        if call is None:
            usable_id = str(given_id) if given_id and str(given_id) not in self._by_id else mint_call_id()
            call = self._by_id[usable_id] = StreamedCall(len(self._calls), given_id, usable_id)
            self._calls.append(call)
        self._by_index[index] = call
        return call

    def body(self) -> Json:
        if not self._finish and not self.done:
            raise cut_short()
        text = "".join(self._text)
        message: Json = {"role": "assistant", "content": text, "extra_content": self._extra_content}
        message |= {name: "".join(fragments) for name, fragments in self._fields.items()}
        if thought := "".join(self._thinking):
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
            message["content"] = [thinking, {"type": "text", "text": text}]
        message["reasoning_details"] = [
            detail | {key: "".join(fragments) for key in ("text", "summary") if key in detail}
            for detail, fragments in self._details
        ]
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": "".join(call.arguments)},
            }
            | ({"extra_content": call.extra_content} if call.extra_content else {})
            for call in self._calls
        ]
        choice = {
            "index": 0,
            "message": {k: v for k, v in message.items() if v},
            "finish_reason": self._finish,
        }
        usage = self._head.get("usage") or self._head.get("x_groq", {}).get("usage")
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": usage}
