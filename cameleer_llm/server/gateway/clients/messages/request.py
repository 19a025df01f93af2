from itertools import chain
from typing import ClassVar

from msgspec.structs import replace

from cameleer_llm.core.messages import Document, Image, Json, Message, Part, Text, ToolCall, ToolResult
from cameleer_llm.core.request import Request, ToolSpec
from cameleer_llm.providers.anthropic.reply import assistant_part
from cameleer_llm.providers.codec import text_of
from cameleer_llm.providers.media import from_base64
from cameleer_llm.server.gateway.clients.carrier import MARK, unpack
from cameleer_llm.server.gateway.clients.translation import Translation, each, output_in, reading

# Claude Code's first system block. Anthropic strips it; elsewhere it would defeat the prompt cache.
_ATTRIBUTION = "x-anthropic-billing-header:"
_TOOL_FIELDS = ("type", "name", "description", "input_schema", "strict", "cache_control")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class MessagesTranslation(Translation):
    api = "anthropic"
    options: ClassVar = {
        "max_tokens": "max_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "stop_sequences": "stop",
    }
    essential = ("container", "mcp_servers", "thread", "resumption", "inference_geo")
    defaults: ClassVar = {"mcp_servers": [], "inference_geo": "global"}

    def messages(self, body: Json) -> list[Message]:
        blocks = each("system", _blocks(body.pop("system", [])), self._content)
        if blocks and isinstance(blocks[0], Text) and blocks[0].text.startswith(_ATTRIBUTION):
            del blocks[0]
        turns = each("messages", body.pop("messages", None), self._turn)
        return [*(Message("system", (block,)) for block in blocks), *chain.from_iterable(turns)]

    def _turn(self, turn: Json) -> list[Message]:
        role, content = turn["role"], turn["content"]
        if role not in ("user", "assistant", "system"):
            raise ValueError(f"'{role}' is not a role")
        if len(turn) > 2:
            self.drop_others(turn, ("role", "content"), "messages[]")
        if type(content) is list and len(content) == 1 and len(only := content[0]) == 2:
            content = text_of(only["text"]) if only["type"] == "text" else content
        if isinstance(content, str):
            return [Message(role, (Text(content),))]
        if role == "assistant":
            return [self._assistant(content)]
        results = tuple([self._result(block) for block in content if block["type"] == "tool_result"])
        others = tuple([self._content(block) for block in content if block["type"] != "tool_result"])
        return [message for message in (Message("tool", results), Message(role, others)) if message.parts]

    def _assistant(self, blocks: list[Json]) -> Message:
        parts: list[Part] = []
        token = ""
        for block in blocks:
            if (signed := block.get("signature") or block.get("data") or "").startswith(MARK):
                token = signed.removeprefix(MARK) or token
                continue
            part = assistant_part(block)
            if isinstance(part, ToolCall) and part.invalid_arguments is not None:
                raise ValueError(f"the input of its call to {part.name} is not an object")
            parts.append(replace(part, cache_control=marker) if (marker := _marker(block)) else part)
        if token:
            return unpack(token, parts)
        return Message("assistant", tuple(parts), self.api if any(part.opaque for part in parts) else None)

    def _result(self, block: Json) -> ToolResult:
        content = tuple(map(self._content, _blocks(block.get("content") or [])))
        is_error = bool(block.get("is_error"))
        return ToolResult(text_of(block["tool_use_id"]), content, is_error, cache_control=_marker(block))

    def _content(self, block: Json) -> Text | Image | Document:
        kind, marker = block["type"], _marker(block)
        if len(block) > 2:
            self.drop_others(block, ("type", "text", "source", "title", "cache_control"), f"content.{kind}")
        if kind == "text":
            return Text(text_of(block["text"]), cache_control=marker)
        if kind == "image":
            return Image(**_source(block["source"]), cache_control=marker)
        if kind == "document":
            return Document(**_source(block["source"]), name=block.get("title"), cache_control=marker)
        raise ValueError(f"a block of type '{kind}' cannot be translated")

    def functions(self, tool: Json) -> list[ToolSpec] | None:
        if tool.get("type") not in (None, "custom"):
            return None
        self.drop_others(tool, _TOOL_FIELDS, "tools[]")
        name, schema = text_of(tool["name"]), tool["input_schema"]
        return [ToolSpec(name, tool.get("description"), schema, tool.get("strict"), _marker(tool))]

    def read_settings(self, body: Json, request: Request) -> None:
        if choice := body.pop("tool_choice", None):
            with reading("tool_choice"):
                request.settings["tool_choice"] = _CHOICES.get(choice["type"]) or text_of(choice["name"])
                if choice.get("disable_parallel_tool_use"):
                    request.settings["parallel_tool_calls"] = False
        with reading("output_config"):
            config = body.pop("output_config", {})
            self.set(request, "reasoning_effort", config.get("effort"), "output_config.effort")
            if wanted := config.get("format") or body.pop("output_format", None):
                request.output = output_in(wanted)
            self.drop_others(config, ("effort", "format"), "output_config")
        if thinking := body.pop("thinking", None):
            with reading("thinking"):
                self._read_thinking(thinking, request)
        if (marker := body.pop("cache_control", None)) and request.messages:
            *earlier, last = request.messages
            marked = [replace(part, cache_control=marker) for part in last.parts[-1:]]
            request.messages = [*earlier, replace(last, parts=(*last.parts[:-1], *marked))]

    def _read_thinking(self, thinking: Json, request: Request) -> None:
        self.drop_others(thinking, ("type", "budget_tokens", "display"), "thinking")
        if thinking["type"] not in ("enabled", "adaptive"):
            request.settings["reasoning_effort"] = "none"
            return
        self.set(request, "thinking_budget", thinking.get("budget_tokens"), "thinking.budget_tokens")
        if thinking.get("display") != "omitted":
            request.settings["show_reasoning"] = True


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _marker(block: Json) -> Json | None:
    return block.get("cache_control")


def _source(source: Json) -> Json:
    match source["type"]:
        case "base64":
            return {"data": from_base64(source["data"]), "media_type": source["media_type"]}
        case "text":
            return {"data": source["data"].encode(), "media_type": "text/plain"}
        case "url":
            return {"url": source["url"]}
    raise ValueError(f"a source of type '{source['type']}' cannot be translated")
