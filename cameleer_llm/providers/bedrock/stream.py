from collections import defaultdict

from cameleer_llm.core.messages import Json, parse_tool_call
from cameleer_llm.core.stream import ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from cameleer_llm.providers.bedrock.frames import EventStream
from cameleer_llm.providers.bedrock.reply import is_ours_to_run
from cameleer_llm.providers.codec import StreamDecoder, cut_short


class ConverseStream(StreamDecoder):
    framing = EventStream

    def __init__(self) -> None:
        super().__init__()
        self._head: Json = {}
        self._starts: dict[int, Json] = {}
        self._fragments: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._call_positions: dict[int, int] = {}

    def _note(self, chunk: Json) -> None:
        ((kind, event),) = chunk.items()
        if kind == "contentBlockStart":
            index = event["contentBlockIndex"]
            self._starts[index] = event["start"]
            if (use := event["start"].get("toolUse")) and is_ours_to_run(use):
                self._call_positions[index] = len(self._call_positions)
                self.events.append(ToolCallStart(self._call_positions[index], use["toolUseId"], use["name"]))
        elif kind in ("messageStop", "metadata"):
            self._head |= event

    def add(self, chunk: Json) -> None:
        if "delta" not in chunk and "contentBlockIndex" not in chunk:
            self._note(chunk)
            return
        index, delta = chunk["contentBlockIndex"], chunk["delta"]
        fragments = self._fragments[index]
        if text := delta.get("text"):
            fragments["text"].append(text)
            self.events.append(TextDelta(text))
        elif "toolUse" in delta and (text := delta["toolUse"].get("input")):
            fragments["input"].append(text)
            if index in self._call_positions:
                self.events.append(ToolCallDelta(self._call_positions[index], text))
        elif reasoning := delta.get("reasoningContent"):
            for name, text in reasoning.items():
                fragments[f"reasoning {name}"].append(text)
            if reasoning.get("text"):
                self.events.append(ReasoningDelta(reasoning["text"]))
        elif "toolResult" in delta:
            self._starts[index]["toolResult"].setdefault("content", []).extend(delta["toolResult"])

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
