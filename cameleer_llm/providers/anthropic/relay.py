from typing import Literal

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.providers.anthropic.stream import MessagesStream
from cameleer_llm.providers.framing import named_frame
from cameleer_llm.providers.relay import Relay


class _Delta(msgspec.Struct, gc=False):
    type: Literal["text_delta"]
    text: str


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
        self._stop = b""

    def skim(self, payload: bytes) -> str | None:
        event = _decode_text(payload)
        return event.delta.text if event.index == self._index else None

    def text_chunk(self, text: str) -> Json:
        delta = {"type": "text_delta", "text": text}
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def forward(self, chunk: Json, payload: bytes) -> bytes:
        block = chunk.get("content_block") or {}
        lacked_id = block.get("type") == "tool_use" and not block.get("id")
        self.add(chunk)  # This gives the block an id.
        self._index = chunk.get("index", self._index)
        frame = named_frame(chunk, None if lacked_id else payload)
        if self._decoder.done:
            self._stop, frame = frame, b""
        return frame

    def closing(self, reply: Reply) -> bytes:
        return self._stop or named_frame({"type": "message_stop"})
