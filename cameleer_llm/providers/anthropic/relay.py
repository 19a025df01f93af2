from typing import Literal

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.providers.anthropic.stream import MessagesStream
from cameleer_llm.providers.framing import named_frame
from cameleer_llm.providers.relay import Relay

_TEXT_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class _Delta(msgspec.Struct, gc=False):
    type: str
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None


class _TextEvent(msgspec.Struct, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _Delta
    error: None = None


_decode_text = msgspec.json.Decoder(_TextEvent).decode


class MessagesRelay(Relay):
    text_prefix = b"event: content_block_delta\ndata: "

    def __init__(self) -> None:
        super().__init__(MessagesStream())
        self._index = -1
        self._kind = ""
        self._stop = b""

    def skim(self, payload: bytes) -> str | None:
        event = _decode_text(payload)
        delta = event.delta
        continues = event.index == self._index and delta.type == self._kind
        return delta.text or delta.thinking or delta.partial_json if continues else None

    def text_chunk(self, text: str) -> Json:
        delta = {"type": self._kind, _TEXT_FIELDS[self._kind]: text}
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def forward(self, chunk: Json, payload: bytes) -> bytes:
        block = chunk.get("content_block") or {}
        lacked_id = block.get("type") == "tool_use" and not block.get("id")
        self.add(chunk)  # This gives the block an id.
        if (kind := (chunk.get("delta") or {}).get("type")) in _TEXT_FIELDS:
            self._index, self._kind = chunk["index"], kind
        frame = named_frame(chunk, None if lacked_id else payload)
        if self._decoder.done:
            self._stop, frame = frame, b""
        return frame

    def closing(self, reply: Reply) -> bytes:
        return self._stop or named_frame({"type": "message_stop"})
