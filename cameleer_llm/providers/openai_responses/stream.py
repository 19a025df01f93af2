from cameleer_llm.core.messages import Json
from cameleer_llm.core.stream import ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from cameleer_llm.providers.codec import StreamDecoder, cut_short, mint_call_id
from cameleer_llm.providers.failures import reported_error


class ResponsesStream(StreamDecoder):
    def __init__(self) -> None:
        super().__init__()
        self._response: Json | None = None
        self._items: list[Json] = []
        self._calls: dict[object, ToolCallStart] = {}
        self._given_arguments: set[int] = set()

    def add(self, chunk: Json) -> None:
        match chunk.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                if text := chunk["delta"]:
                    self.events.append(TextDelta(text))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                if text := chunk["delta"]:
                    self.events.append(ReasoningDelta(text))
            case "response.function_call_arguments.delta":
                if call := self._calls.get(chunk.get("output_index", chunk.get("item_id"))):
                    self._add_arguments(call, chunk["delta"])
            case "response.output_item.added" if chunk["item"]["type"] == "function_call":
                self._call_in(chunk)
            case "response.output_item.done":
                self._add_item(chunk)
            case "response.completed" | "response.incomplete" | "response.failed" as ending:
                self._response = {"status": ending.removeprefix("response.")} | chunk["response"]
                self.done = True
            case "error":
                raise reported_error(chunk)

    def _call_in(self, chunk: Json) -> ToolCallStart:
        item = chunk["item"]
        key = chunk.get("output_index", item.get("id") or item.get("call_id"))
        if key not in self._calls:
            self._calls[key] = ToolCallStart(
                len(self._calls), item.get("call_id") or mint_call_id(), item["name"]
            )
            self.events.append(self._calls[key])
        return self._calls[key]

    def _add_arguments(self, call: ToolCallStart, arguments: str | None) -> None:
        if arguments:
            self._given_arguments.add(call.index)
            self.events.append(ToolCallDelta(call.index, arguments))

    def _add_item(self, chunk: Json) -> None:
        item = chunk["item"]
        if item["type"] == "function_call":
            call = self._call_in(chunk)
            item["call_id"] = call.id
            if call.index not in self._given_arguments:
                self._add_arguments(call, item.get("arguments"))
        self._items.append(item)

    def body(self) -> Json:
        if self._response is None:
            raise cut_short()
        # Finished items are the ones to replay, but a reply that hit its limit leaves one unfinished.
        listed = self._response.get("output") or []
        return self._response | {"output": self._items if len(self._items) >= len(listed) else listed}
