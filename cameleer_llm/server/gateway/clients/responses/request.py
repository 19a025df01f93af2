from collections.abc import Callable
from typing import ClassVar

from msgspec.structs import replace

from cameleer_llm.core.messages import (
    Document,
    Image,
    Json,
    Message,
    Part,
    Reasoning,
    Text,
    ToolResult,
    Unknown,
)
from cameleer_llm.core.request import Request, ToolSpec
from cameleer_llm.providers.codec import present, text_of
from cameleer_llm.providers.openai_chat.dicts import media_source
from cameleer_llm.providers.openai_responses.reply import message_text
from cameleer_llm.server.gateway.clients.carrier import MARK, unpack, without_tokens
from cameleer_llm.server.gateway.clients.openai import read_tool_choice
from cameleer_llm.server.gateway.clients.responses.tools import all_tools, as_function, flat_name, members
from cameleer_llm.server.gateway.clients.translation import Translation, each, output_in, reading, tool_call

_TOOL_FIELDS = ("type", "name", "description", "parameters", "strict", "format", "tools")


class _Token(Reasoning, frozen=True):
    """A reasoning item that the gateway wrote. Its text is the carrier's token, if it had one."""


class ResponsesTranslation(Translation):
    api = "openai-responses"
    history = "input"
    options: ClassVar = {
        "max_output_tokens": "max_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "parallel_tool_calls": "parallel_tool_calls",
    }
    essential = ("previous_response_id", "conversation", "prompt", "background", "top_logprobs", "moderation")
    defaults: ClassVar = {
        "store": False,
        "background": False,
        "top_logprobs": 0,
        "truncation": "disabled",
        "include": ["reasoning.encrypted_content"],
    }

    def messages(self, body: Json) -> list[Message]:
        messages = self._messages(body, _item)
        with reading("tools"):
            body["tools"] = all_tools(body)
        body.pop("input", None)
        return messages

    def own_messages(self, body: Json) -> list[Message]:
        return self._messages(body, self._own_item)

    def _own_item(self, item: Json) -> Message | Part | None:
        """Codex's kinds of tool stay as they were declared, and so must their calls."""
        kind = item.get("type")
        if kind == "additional_tools":
            return Message("assistant", (Unknown(opaque=item),), self.api)
        is_call = kind == "custom_tool_call" or (kind == "function_call" and item.get("namespace"))
        if not is_call and kind != "custom_tool_call_output":
            return _item(item)
        part = Unknown(opaque=present(**item | {"id": None}))
        return part if is_call else Message("assistant", (part,), self.api)

    def _messages(self, body: Json, read_item: Callable[[Json], Message | Part | None]) -> list[Message]:
        with reading("instructions"):
            instructions = text_of(body.pop("instructions", ""))
        messages = [Message.system(instructions)] if instructions else []
        if isinstance(items := body.get("input", []), str):
            return [*messages, Message.user(items)]
        turn: list[Part] = []
        for read in each("input", items, read_item):
            if isinstance(read, Message):
                if turn:
                    messages.append(self._assistant(turn))
                    turn = []
                messages.append(read)
            elif read is not None:
                turn.append(read)
        return [*messages, self._assistant(turn)] if turn else messages

    def _assistant(self, items: list[Part]) -> Message:
        """One turn, from the items that stand side by side."""
        if len(items) == 1 and type(only := items[0]) is Text and only.opaque is None:
            return Message("assistant", (only,))
        items, in_call_id = without_tokens(items)
        parts, kept, token = [], [], ""
        for part in items:
            if type(part) is _Token:
                token = part.text or token
                continue
            parts.append(part)
            if isinstance(part, (Reasoning, Unknown)):
                kept.append(part.opaque or {})
        token = in_call_id or token
        if token and any("call_id" in item for item in kept):
            self.drop("reasoning")
            token = ""
        if kept and not token:
            return Message("assistant", tuple(parts), self.api)
        parts = [part if part.opaque is None else replace(part, opaque=None) for part in parts]
        return unpack(token, parts) if token else Message("assistant", tuple(parts))

    def functions(self, tool: Json) -> list[ToolSpec] | None:
        if not (functions := [as_function(member) for member in members(tool)]):
            return None
        self.drop_others(tool, _TOOL_FIELDS, "tools[]")
        return functions

    def read_settings(self, body: Json, request: Request) -> None:
        read_tool_choice(body.pop("tool_choice", None), request)
        with reading("reasoning"):
            reasoning = body.pop("reasoning", {})
            self.set(request, "reasoning_effort", reasoning.get("effort"), "reasoning.effort")
            if reasoning.get("summary"):
                request.settings["show_reasoning"] = True
            self.drop_others(reasoning, ("effort", "summary"), "reasoning")
        with reading("text.format"):
            text = body.pop("text", {})
            request.output = output_in(text["format"]) if text.get("format") else None
            self.drop_others(text, ("format",), "text")


def _item(item: Json) -> Message | Part | None:
    """A message of the client's, or one part of the model's turn."""
    match kind := item.get("type") or "message":
        case "message" if item["role"] == "assistant":
            if isinstance(item["content"], str):
                return Text(item["content"])
            return Text(message_text(item), opaque=present(**item))
        case "message" if item["role"] in ("user", "system", "developer"):
            return Message(item["role"], _content(item["content"]))
        case "message":
            raise ValueError(f"'{item['role']}' is not a role")
        case "function_call":
            call = tool_call(item["call_id"], flat_name(item), item["arguments"])
            return replace(call, opaque=present(id=item.get("id")))
        case "custom_tool_call":
            return tool_call(item["call_id"], flat_name(item), {"input": item["input"]})
        case "function_call_output" | "custom_tool_call_output":
            call_id = text_of(item["call_id"]).partition(MARK)[0]
            return Message("tool", (ToolResult(call_id, _content(item["output"])),))
        case "additional_tools":
            return None
        case "reasoning":
            signed = item.get("encrypted_content") or ""
            if signed.startswith(MARK) or MARK in (item.get("id") or ""):
                return _Token(signed.removeprefix(MARK))
            return Reasoning("", opaque=present(**item))
    if kind.endswith("_call") and "call_id" not in item:  # The provider ran it, and the answer tells of it.
        return Unknown(opaque=item)
    raise ValueError(f"an item of type '{kind}' cannot be translated")


def _content(content: str | list[Json]) -> tuple[Text | Image | Document, ...]:
    return (Text(content),) if isinstance(content, str) else tuple(map(_part, content))


def _part(part: Json) -> Text | Image | Document:
    kind, marker = part["type"], part.get("cache_control")
    if part.get("prompt_cache_breakpoint"):
        marker = {"type": "ephemeral"}
    if part.get("file_id"):
        raise ValueError("a file_id cannot be translated; send the file's bytes")
    if kind in ("input_text", "output_text"):
        return Text(text_of(part["text"]), cache_control=marker)
    if kind == "input_image":
        return Image(**media_source(part["image_url"]), detail=part.get("detail"), cache_control=marker)
    if kind == "input_file":
        source = media_source(part.get("file_url") or part["file_data"])
        return Document(**source, name=part.get("filename"), cache_control=marker)
    raise ValueError(f"a part of type '{kind}' cannot be translated")
