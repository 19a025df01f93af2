import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.providers.framing import named_frame
from cameleer_llm.providers.openai_responses.stream import ResponsesStream
from cameleer_llm.providers.relay import Relay


class _TextEvent(msgspec.Struct, gc=False):
    type: str
    delta: str
    output_index: int
    error: None = None


_decode_text = msgspec.json.Decoder(_TextEvent).decode


class ResponsesRelay(Relay):
    def __init__(self) -> None:
        super().__init__(ResponsesStream())
        self._positions: dict[object, int] = {}
        self._first_parts: dict[object, int] = {}
        self._ending: Json = {}
        self._expect("")

    def _expect(self, kind: str) -> None:
        self._kind, self.text_prefix = kind, b"event: %b\ndata: " % kind.encode("unicode_escape")

    def skim(self, payload: bytes) -> str | None:
        event = _decode_text(payload)
        return event.delta if event.type == self._kind else None

    def text_chunk(self, text: str) -> Json:
        # Whatever its kind, it is only counted: the decoder takes the text from the finished item.
        return {"type": "response.output_text.delta", "delta": text}

    def forward(self, chunk: Json, payload: bytes) -> bytes:
        self.add(chunk)
        if self._decoder.done:
            self._ending = chunk
            return b""
        if fixed := self._indexes(chunk):
            self._expect("")
            return named_frame(chunk | fixed)
        # The decoder has no event for a custom tool's input, but it may be all that Codex is sent for minutes.
        is_custom = chunk.get("type") == "response.custom_tool_call_input.delta"
        self._began |= is_custom
        self._expect(chunk["type"] if is_custom or (self._decoder.events and "delta" in chunk) else "")
        return named_frame(chunk, payload)

    def _indexes(self, chunk: Json) -> Json:
        """The SDK finds an item and its parts by position. llama.cpp gives none, and Bedrock counts from 1."""
        if not (item := chunk.get("item_id") or _identity(chunk.get("item"))):
            return {}
        if "output_index" not in chunk:
            return {
                "output_index": self._positions.setdefault(item, len(self._positions)),
                "content_index": 0,
            }
        if "content_index" in chunk and (first := self._first_parts.setdefault(item, chunk["content_index"])):
            return {"content_index": chunk["content_index"] - first}
        return {}

    def closing(self, reply: Reply) -> bytes:
        response = self._ending["response"]
        return named_frame(self._ending if response.get("output") else self._ending | {"response": reply.raw})


def _identity(item: Json | None) -> object:
    return item and (item.get("id") or item.get("call_id"))
