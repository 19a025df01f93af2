from typing import Literal

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.providers.framing import named_frame
from cameleer_llm.providers.openai_responses.stream import ResponsesStream
from cameleer_llm.providers.relay import Relay


class _TextEvent(msgspec.Struct, gc=False):
    type: Literal["response.output_text.delta"]
    delta: str
    output_index: int
    content_index: int
    error: None = None


_decode_text = msgspec.json.Decoder(_TextEvent).decode


class ResponsesRelay(Relay):
    text_prefix = b"event: response.output_text.delta\ndata: "

    def __init__(self) -> None:
        super().__init__(ResponsesStream())
        self._positions: dict[object, int] = {}
        self._ending: Json = {}

    def skim(self, payload: bytes) -> str | None:
        return _decode_text(payload).delta

    def text_chunk(self, text: str) -> Json:
        return {}  # The decoder takes the text from the finished item.

    def forward(self, chunk: Json, payload: bytes) -> bytes:
        self.add(chunk)
        if self._decoder.done:
            self._ending = chunk
            return b""
        if "output_index" in chunk or not (item := chunk.get("item_id") or _identity(chunk.get("item"))):
            return named_frame(chunk, payload)
        # llama.cpp leaves out the positions by which the SDK finds an item.
        position = self._positions.setdefault(item, len(self._positions))
        return named_frame({"output_index": position, "content_index": 0} | chunk)

    def closing(self, reply: Reply) -> bytes:
        response = self._ending["response"]
        return named_frame(self._ending if response.get("output") else self._ending | {"response": reply.raw})


def _identity(item: Json | None) -> object:
    return item and (item.get("id") or item.get("call_id"))
