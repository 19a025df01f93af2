"""Relays Chat Completions, and straightens what vendors bend so that OpenAI's SDK reads it right."""

import re
from typing import Literal

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.providers.framing import data_frame
from cameleer_llm.providers.openai_chat.reply import split_content
from cameleer_llm.providers.openai_chat.stream import ChatStream, StreamedCall
from cameleer_llm.providers.relay import Relay

CHUNK = "chat.completion.chunk"
_TEXT_FIELDS = ("content", "reasoning_content", "reasoning")
_ROLE = re.compile(rb'(?<=\{)"role": ?"assistant",|, ?"role": ?"assistant"')


class _Function(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    arguments: str
    name: None = None


class _Fragment(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    index: int
    function: _Function
    type: Literal["function"] = "function"


class _Delta(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """Any other field may need the decoder or a repair."""

    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: tuple[_Fragment, ...] | None = None
    role: None = None
    refusal: None = None
    function_call: None = None
    channel: str | None = None  # Groq
    token_id: int | None = None  # Together


class _Choice(msgspec.Struct, gc=False):
    index: Literal[0]
    delta: _Delta
    finish_reason: None = None
    logprobs: None = None
    error: None = None


class _TextChunk(msgspec.Struct, gc=False):
    object: Literal["chat.completion.chunk"]
    choices: tuple[_Choice]
    usage: None = None
    error: None = None


_decode_text = msgspec.json.Decoder(_TextChunk).decode


def finish_reason(reply: Reply) -> str:
    if reply.finish == "unknown":  # The provider ended its reply properly, but gave no reason.
        return "length" if reply.tool_calls else "stop"
    return "length" if reply.finish == "paused" else reply.finish


def with_plain_content(message: Json) -> Json:
    """Mistral's content may be a list of text and thinking."""
    if not isinstance(message.get("content"), list):
        return message
    text, thought = split_content(message["content"])
    return message | {"content": text} | ({"reasoning_content": thought} if thought else {})


def _lacks_indexes(entries: list[object]) -> bool:
    return any(isinstance(each, dict) and "index" not in each for each in entries)


class _CallTracker(ChatStream):
    """Notes which call each fragment was taken to belong to."""

    def __init__(self) -> None:
        super().__init__()
        self.owners: list[StreamedCall] = []

    def _call_for(
        self, index: int | None, given_id: str | None, name: str | None, arguments: str
    ) -> StreamedCall:
        self.owners.append(super()._call_for(index, given_id, name, arguments))
        return self.owners[-1]


class ChatRelay(Relay):
    """Usage and `[DONE]` are left to each client's writer: clients that share a call may differ on usage."""

    text_prefix = b"data: "

    def __init__(self) -> None:
        self._tracker = _CallTracker()
        super().__init__(self._tracker)
        self._has_role: set[int] = set()
        self._names: dict[int, str] = {}
        self._without_arguments: set[int] = set()
        self._finishing: Json | None = None
        self._lists: Json = {}
        self._abridged = False
        self._writing: str | int = "content"
        """The field, or the place of the call, that a skimmed frame may add to."""
        self._detail: Json = {}
        """The entry of `reasoning_details` that goes with that field."""

    def skim(self, payload: bytes) -> str | None:
        delta, writing = _decode_text(payload).choices[0].delta, self._writing
        calls, thinks = (
            delta.tool_calls,
            delta.reasoning_content or delta.reasoning or delta.reasoning_details,
        )
        if writing == "content":
            return None if calls or thinks else delta.content
        if isinstance(writing, int):
            if not calls or len(calls) > 1 or calls[0].index != writing or delta.content or thinks:
                return None
            return calls[0].function.arguments
        text: str | None = getattr(delta, writing)
        if not text or calls or delta.content or (delta.reasoning and delta.reasoning_content):
            return None
        return text if (delta.reasoning_details or []) == self._details_with(text) else None

    def _details_with(self, text: str) -> list[Json]:
        """OpenRouter sends reasoning twice: as text, and as the next piece of a signed block."""
        detail = self._detail
        return [detail | {"summary" if "summary" in detail else "text": text}] if detail else []

    def text_chunk(self, text: str) -> Json:
        delta: Json
        if isinstance(self._writing, int):
            delta = {"tool_calls": [{"index": self._writing, "function": {"arguments": text}}]}
        elif self._writing == "content":
            delta = {"content": text}
        else:
            delta = {self._writing: text, "reasoning_details": self._details_with(text)}
        return {"choices": [{"delta": delta}]}

    def forward(self, chunk: Json, payload: bytes) -> bytes:
        self._tracker.owners.clear()
        self.add(chunk)
        if not chunk.get("choices"):
            return b"" if chunk.get("usage") else data_frame(chunk | {"choices": []})
        if self._has_role and (role := _ROLE.search(payload)):
            self.surplus = role[0]
        choices = list(map(self._fit_choice, chunk["choices"]))
        fitted = {**chunk, "object": CHUNK, "choices": choices}
        if chunk.get("usage"):
            fitted["usage"] = None
        for position, choice in enumerate(choices):
            if choice["index"] == 0 and choice.get("finish_reason"):
                if len(choices) == 1 and not any(choice["delta"].values()):
                    self._finishing = fitted
                    return b""
                self._finishing = fitted | {"choices": [choice | {"delta": {}, "logprobs": None}]}
                choices[position] = choice | {"finish_reason": None}
        return b"data: %b\n\n" % payload if fitted == chunk else data_frame(fitted)

    def _fit_choice(self, choice: Json) -> Json:
        index, delta = choice.get("index") or 0, choice.get("delta") or {}
        if self._tracker.events and not any(delta.values()):  # A whole reply in one chunk.
            delta = choice.get("message") or delta
        delta = dict(with_plain_content(delta))
        self._writing = next(filter(delta.get, _TEXT_FIELDS), self._writing)
        self._abridged |= bool(index or choice.get("logprobs") or delta.get("audio"))
        # The SDK joins every string that it is sent twice, the role too.
        if index not in self._has_role:
            self._has_role.add(index)
            delta["role"] = "assistant"
        elif delta.get("role"):
            del delta["role"]
        if index == 0 and delta.get("tool_calls"):
            delta["tool_calls"] = list(map(self._fit_call, delta["tool_calls"], self._tracker.owners))
        # The SDK cannot add to a list whose entries have no index, such as annotations. It gets each one whole.
        for name, value in tuple(delta.items()) if index == 0 else ():
            if type(value) is list and _lacks_indexes(value):
                self._lists.setdefault(name, []).extend(delta.pop(name))
        match delta.get("reasoning_details"):
            case [dict(detail)] if not (detail.get("signature") or detail.get("data")):
                self._detail = detail
            case _:
                self._detail = {}
        return choice | {"index": index, "delta": delta}

    def _fit_call(self, fragment: Json, call: StreamedCall) -> Json:
        fitted = {name: value for name, value in fragment.items() if name != "id"} | {"index": call.position}
        if call.position not in self._names:
            fitted |= {"id": call.id, "type": fragment.get("type") or "function"}
            self._names[call.position] = ""
            self._without_arguments.add(call.position)
        elif not fitted.get("type"):
            fitted.pop("type", None)
        function = dict(fragment.get("function") or {})
        if function.get("name") == self._names[call.position]:
            del function["name"]
        self._names[call.position] += function.get("name") or ""
        if not isinstance(arguments := function.get("arguments") or "", str):
            arguments = msgspec.json.encode(arguments).decode()
        if arguments.strip() or "custom" in fragment:
            self._without_arguments.discard(call.position)
        is_in_place = fragment.get("index") == call.position and call.position not in self._without_arguments
        self._writing = call.position if is_in_place else "content"
        return fitted if "custom" in fragment else fitted | {"function": function | {"arguments": arguments}}

    def closing(self, reply: Reply) -> bytes:
        reply.abridged = self._abridged
        head = {name: reply.raw.get(name) for name in ("id", "created", "model")} | {"object": CHUNK}
        last: Json = self._finishing or head | {"choices": [{"index": 0, "delta": {}}]}
        choice = last["choices"][0] | {"finish_reason": finish_reason(reply)}
        choice["delta"] = choice["delta"] | self._lists
        if self._without_arguments:
            empty = [{"index": n, "function": {"arguments": "{}"}} for n in sorted(self._without_arguments)]
            choice["delta"]["tool_calls"] = empty
        return data_frame(last | {"choices": [choice]})
