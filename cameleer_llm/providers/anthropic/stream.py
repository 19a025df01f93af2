from collections import defaultdict

from cameleer_llm.core.messages import Json, parse_tool_call
from cameleer_llm.core.stream import ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from cameleer_llm.providers.codec import StreamDecoder, cut_short, mint_call_id


class MessagesStream(StreamDecoder):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._fragments: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._call_positions: dict[int, int] = {}

    def add(self, chunk: Json) -> None:
        match chunk.get("type"):
            case "content_block_delta":
                self._add_delta(chunk["index"], chunk["delta"])
            case "content_block_start":
                self._start(chunk["index"], chunk["content_block"])
            case "message_start":
                self._message = chunk["message"]
                for index, block in enumerate(self._message.get("content") or ()):
                    self._start(index, block)
            case "message_delta":
                # Running totals, not increments.
                totals = {
                    name: value for name, value in (chunk.get("usage") or {}).items() if value is not None
                }
                self._message |= chunk["delta"] | {"usage": (self._message.get("usage") or {}) | totals}
            case "message_stop":
                self.done = True

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        if block["type"] == "tool_use":
            block["id"] = block.get("id") or mint_call_id()
            self._call_positions[index] = len(self._call_positions)
            self.events.append(ToolCallStart(self._call_positions[index], block["id"], block["name"]))
        elif block["type"] in ("text", "thinking") and (text := block.get(block["type"])):
            self._add_delta(index, {"type": f"{block['type']}_delta", block["type"]: text})

    def _add_delta(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                if text := delta["text"]:
                    self._fragments[index, "text"].append(text)
                    self.events.append(TextDelta(text))
            case "thinking_delta":
                if text := delta["thinking"]:
                    self._fragments[index, "thinking"].append(text)
                    self.events.append(ReasoningDelta(text))
            case "input_json_delta":
                if text := delta["partial_json"]:
                    self._fragments[index, "input"].append(text)
                    if index in self._call_positions:
                        self.events.append(ToolCallDelta(self._call_positions[index], text))
            case "citations_delta":
                block = self._blocks[index]
                block["citations"] = block.get("citations") or []
                block["citations"].append(delta["citation"])
            case _:  # A signature, or a field of a kind of block that is newer than this code.
                for name, value in delta.items():
                    if name != "type" and isinstance(value, str):
                        self._fragments[index, name].append(value)

    def body(self) -> Json:
        if not self.done:
            raise cut_short()
        for (index, name), fragments in self._fragments.items():
            block, text = self._blocks[index], "".join(fragments)
            if name == "input":
                call = parse_tool_call("", "", text)
                block[name] = call.invalid_arguments or call.arguments
            else:
                block[name] = text
        return self._message | {"content": list(self._blocks.values())}
