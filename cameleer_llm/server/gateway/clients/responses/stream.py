from itertools import chain

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.providers.framing import named_frame
from cameleer_llm.server.gateway.clients.openai import error_of
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.gateway.clients.responses.reply import (
    Response,
    message_item,
    reasoning_item,
    repaired,
)
from cameleer_llm.server.gateway.clients.writing import StreamWriter

# For each kind of item with text in parts: the list's field, and the names of a part's and its text's events.
_PARTS = {
    "message": ("content", "content_part", "output_text"),
    "reasoning": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
}
# For each kind of call: the field that holds what the model wrote, and the name of its events.
_CALLS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


class ResponsesWriter(StreamWriter):
    def __init__(self, response: Response) -> None:
        super().__init__()
        self._response = response
        self._sent = 0
        self._output: list[Json] = []
        self._open: Json = {}
        self._fragments: list[str] = []
        self._around_delta = b"", b""

    def opening(self) -> bytes:
        return self._event("created", response=self._response.begun) + self.keep_alive()

    def keep_alive(self) -> bytes:
        """An event, because Codex does not count a comment as a sign of life."""
        return self._event("in_progress", response=self._response.begun)

    def text(self, text: str) -> bytes:
        start = b"" if self._open.get("type") == "message" else self._start(message_item(text))
        self._fragments.append(text)
        return start + self._delta(text)

    def reasoning(self, text: str) -> bytes:
        start = b"" if self._open.get("type") == "reasoning" else self._start(reasoning_item(text))
        self._fragments.append(text)
        return start + self._delta(text)

    def closing(self, reply: Reply) -> bytes:
        calls, token = self._response.calls(reply)
        items = [reasoning_item("", token), *calls] if token and calls else calls
        frames = [self._close(), *chain.from_iterable(map(self._item, items))]
        return b"".join([*frames, self._ending(self._response.ended(reply, self._output))])

    def replayed(self, reply: Reply) -> bytes:
        body = repaired(reply)
        created = self._event(
            "created", response=body | {"status": "in_progress", "output": [], "usage": None}
        )
        return b"".join(
            [created, *chain.from_iterable(map(self._item, body["output"] or ())), self._ending(body)]
        )

    def fail(self, refusal: Refusal) -> bytes:
        """Codex reads the failed response, and OpenAI's SDK raises on the `error` beside it."""
        error = error_of(refusal)
        cause = {"code": refusal.code or error["type"], "message": refusal.message}
        failed = self._response.begun | {"status": "failed", "error": cause}
        return self.begin() + self._event("failed", response=failed, error=error)

    def _start(self, item: Json) -> bytes:
        closed = self._close()
        self._open = item
        return closed + self._added(item) + self._part_added(item, 0)

    def _close(self) -> bytes:
        if not (item := self._open):
            return b""
        item[_PARTS[item["type"]][0]][0]["text"] = "".join(self._fragments)
        self._open, self._fragments = {}, []
        return self._part_done(item, 0) + self._done(item)

    def _item(self, item: Json) -> list[bytes]:
        """An item that is already whole. Clients look for its content in deltas."""
        frames = [self._added(item)]
        if item["type"] in _PARTS:
            for n, part in enumerate(item.get(_PARTS[item["type"]][0]) or ()):
                if "text" in part:
                    frames += (
                        self._part_added(item, n),
                        self._delta(part["text"]),
                        self._part_done(item, n),
                    )
        elif item["type"] in _CALLS:
            field, name = _CALLS[item["type"]]
            at, written = self._at(item), item.get(field) or ""
            frames.append(self._event(f"{name}.delta", delta=written, **at))
            frames.append(self._event(f"{name}.done", name=item["name"], **{field: written}, **at))
        return [*frames, self._done(item)]

    def _added(self, item: Json) -> bytes:
        begun = dict(item)
        if item["type"] in _PARTS:
            begun[_PARTS[item["type"]][0]] = []
        elif item["type"] in _CALLS:
            begun[_CALLS[item["type"]][0]] = ""
        if "status" in item:
            begun["status"] = "in_progress"
        return self._event("output_item.added", output_index=len(self._output), item=begun)

    def _done(self, item: Json) -> bytes:
        self._output.append(item)
        return self._event("output_item.done", output_index=len(self._output) - 1, item=item)

    def _part_added(self, item: Json, index: int) -> bytes:
        field, name, text_name = _PARTS[item["type"]]
        at = self._at(item, index)
        # The part's deltas differ in two fields, so the rest of their frame is written once.
        delta = {"type": f"response.{text_name}.delta", "sequence_number": 0, "logprobs": [], **at}
        before, _, after = named_frame(delta).partition(b"0")
        self._around_delta = before, after
        return self._event(f"{name}.added", part=item[field][index] | {"text": ""}, **at)

    def _delta(self, text: str) -> bytes:
        before, after = self._around_delta
        self._sent += 1
        return b'%b%d,"delta":%b%b' % (before, self._sent - 1, msgspec.json.encode(text), after)

    def _part_done(self, item: Json, index: int) -> bytes:
        field, part_name, text_name = _PARTS[item["type"]]
        part, at = item[field][index], self._at(item, index)
        text_done = self._event(f"{text_name}.done", text=part["text"], logprobs=[], **at)
        return text_done + self._event(f"{part_name}.done", part=part, **at)

    def _at(self, item: Json, part: int | None = None) -> Json:
        at = {"item_id": item.get("id"), "output_index": len(self._output)}
        return at if part is None else at | {f"{_PARTS[item['type']][0]}_index": part}

    def _ending(self, response: Json) -> bytes:
        return self._event(
            "incomplete" if response.get("status") == "incomplete" else "completed", response=response
        )

    def _event(self, kind: str, /, **fields: object) -> bytes:
        self._sent += 1
        return named_frame({"type": f"response.{kind}", "sequence_number": self._sent - 1, **fields})
