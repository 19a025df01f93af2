from collections import defaultdict

import msgspec

from cameleer_llm.core.errors import needs_extra
from cameleer_llm.core.messages import Json, parse_tool_call
from cameleer_llm.core.stream import ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from cameleer_llm.providers.bedrock.reply import is_ours_to_run
from cameleer_llm.providers.codec import StreamDecoder, cut_short


class _EventStream:
    """AWS's binary frames, each given as {event type: payload}."""

    def __init__(self) -> None:
        with needs_extra("aws", "Streaming from Bedrock"):
            from botocore.eventstream import EventStreamBuffer, ParserError
        self._buffer = EventStreamBuffer()
        self._corrupt = ParserError

    def feed(self, data: bytes) -> list[bytes]:
        self._buffer.add_data(data)
        try:
            return [self._payload(frame.headers, frame.payload) for frame in self._buffer]
        except self._corrupt as error:
            raise ValueError(error) from None

    def end(self) -> list[bytes]:
        return []

    @staticmethod
    def _payload(headers: dict[str, str], payload: bytes) -> bytes:
        if headers.get(":message-type", "event") == "event":
            return msgspec.json.encode({headers[":event-type"]: msgspec.Raw(payload or b"{}")})
        name = headers.get(":exception-type") or headers.get(":error-code")
        said = headers.get(":error-message") or msgspec.json.decode(payload or b"{}").get("message")
        return msgspec.json.encode({"error": {"type": name, "message": f"{name}: {said}"}})


class ConverseStream(StreamDecoder):
    framing = _EventStream

    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._starts: dict[int, Json] = {}
        self._fragments: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._call_positions: dict[int, int] = {}

    def add(self, chunk: Json) -> None:
        ((kind, event),) = chunk.items()
        if kind == "contentBlockDelta":
            self._add_delta(event["contentBlockIndex"], event["delta"])
        elif kind == "contentBlockStart":
            index = event["contentBlockIndex"]
            self._starts[index] = event["start"]
            if (use := event["start"].get("toolUse")) and is_ours_to_run(use):
                self._call_positions[index] = len(self._call_positions)
                self.events.append(ToolCallStart(self._call_positions[index], use["toolUseId"], use["name"]))
        elif kind in ("messageStop", "metadata"):
            self._head |= event

    def _add_delta(self, index: int, delta: Json) -> None:
        fragments = self._fragments[index]
        match delta:
            case {"text": text} if text:
                fragments["text"].append(text)
                self.events.append(TextDelta(text))
            case {"toolUse": {"input": text}} if text:
                fragments["input"].append(text)
                if index in self._call_positions:
                    self.events.append(ToolCallDelta(self._call_positions[index], text))
            case {"reasoningContent": reasoning}:
                for name, text in reasoning.items():
                    fragments[f"reasoning {name}"].append(text)
                if reasoning.get("text"):
                    self.events.append(ReasoningDelta(reasoning["text"]))
            case {"toolResult": content}:
                self._starts[index]["toolResult"].setdefault("content", []).extend(content)

    def body(self) -> Json:
        if "stopReason" not in self._head:
            raise cut_short()
        content = [
            block for index in sorted({*self._starts, *self._fragments}) for block in self._blocks(index)
        ]
        return self._head | {"output": {"message": {"role": "assistant", "content": content}}}

    def _blocks(self, index: int) -> list[Json]:
        joined = {name: "".join(fragments) for name, fragments in self._fragments[index].items()}
        start = self._starts.get(index)
        if start and "toolUse" in start:
            call = parse_tool_call("", "", joined.get("input"))
            start["toolUse"]["input"] = call.invalid_arguments or call.arguments
        blocks = [start] if start else []
        if signed := {
            name: joined[key] for name in ("text", "signature") if (key := f"reasoning {name}") in joined
        }:
            blocks.append({"reasoningContent": {"reasoningText": {"text": ""} | signed}})
        if redacted := joined.get("reasoning redactedContent"):
            blocks.append({"reasoningContent": {"redactedContent": redacted}})
        return [*blocks, {"text": joined["text"]}] if "text" in joined else blocks
