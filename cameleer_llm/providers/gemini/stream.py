from cameleer_llm.core.messages import Json, parse_tool_call
from cameleer_llm.core.stream import ReasoningDelta, TextDelta, whole_call
from cameleer_llm.providers.codec import StreamDecoder, count, cut_short, mint_call_id
from cameleer_llm.providers.gemini.reply import OUR_CALL_ID, is_blocked, parts_of

_ADDENDS = ("promptTokenCount", "toolUsePromptTokenCount", "candidatesTokenCount", "thoughtsTokenCount")


def _adds_up(usage: Json) -> bool:
    return usage.get("totalTokenCount") == sum(count(usage, name) for name in _ADDENDS)


class GeminiStream(StreamDecoder):
    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._usage: Json = {}
        self._candidate: Json = {}
        self._parts: list[tuple[Json, list[str]]] = []
        self._open_text: list[str] | None = None
        """The fragments of the last part, if plain text would continue it."""
        self._calls = 0

    def add(self, chunk: Json) -> None:
        self._head |= chunk
        if usage := chunk.get("usageMetadata"):
            # Running totals. One that a later chunk leaves out stands, unless that chunk adds up without it.
            if not usage.keys() >= self._usage.keys() and _adds_up(usage):
                self._usage = {name: value for name, value in self._usage.items() if name not in _ADDENDS}
            self._usage |= usage
        for candidate in chunk.get("candidates") or ():
            if not candidate.get("index"):
                self._candidate |= candidate
                for part in parts_of(candidate):
                    if self._open_text is not None and len(part) == 1 and (text := part.get("text")):
                        self._open_text.append(text)
                        self.events.append(TextDelta(text))
                    else:
                        self._add_part(part)
                        last, fragments = self._parts[-1]
                        self._open_text = fragments if last.keys() == {"text"} else None

    def _add_part(self, part: Json) -> None:
        if call := part.get("functionCall"):  # Calls arrive whole.
            if not (call_id := call.get("id")):
                call_id = part[OUR_CALL_ID] = mint_call_id()
            self.events += whole_call(self._calls, parse_tool_call(call_id, call["name"], call.get("args")))
            self._calls += 1
        if call or "text" not in part:
            self._parts.append((part, []))
            return
        last = self._parts[-1][0] if self._parts else {}
        # A signature closes the part that it is on.
        if "text" in last and "thoughtSignature" not in last and last.get("thought") == part.get("thought"):
            last |= part
        else:
            self._parts.append((part, []))
        if text := part["text"]:
            self._parts[-1][1].append(text)
            self.events.append(ReasoningDelta(text) if part.get("thought") else TextDelta(text))

    def body(self) -> Json:
        # There is no end marker, so the finish reason is the only proof of a whole reply.
        if not self._candidate.get("finishReason") and not is_blocked(self._head):
            raise cut_short()
        parts = [part | {"text": "".join(texts)} if texts else part for part, texts in self._parts]
        candidates = (
            [self._candidate | {"content": {"role": "model", "parts": parts}}] if self._candidate else []
        )
        return self._head | {"candidates": candidates, "usageMetadata": self._usage}
