from typing import ClassVar

from msgspec.structs import replace

from cameleer_llm.core.messages import Json, Message
from cameleer_llm.core.request import Request, ToolSpec
from cameleer_llm.providers.openai_chat.dicts import read_message, read_tool
from cameleer_llm.providers.openai_chat.reply import REASONING_FIELDS
from cameleer_llm.server.gateway.clients.carrier import unpack, without_tokens
from cameleer_llm.server.gateway.clients.openai import read_tool_choice
from cameleer_llm.server.gateway.clients.translation import Translation, each, output_in, reading

_MESSAGE_FIELDS = {"role", "content", "name", "refusal", "tool_calls", "tool_call_id", "cache_control"}
_MESSAGE_FIELDS |= {*REASONING_FIELDS, "parsed"}  # The SDK's own addition, which it echoes.


class ChatTranslation(Translation):
    api = "openai-chat"
    options: ClassVar = {
        "max_tokens": "max_tokens",
        "max_completion_tokens": "max_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "stop": "stop",
        "seed": "seed",
        "reasoning_effort": "reasoning_effort",
        "parallel_tool_calls": "parallel_tool_calls",
    }
    essential = (
        *("n", "logprobs", "top_logprobs", "logit_bias", "modalities", "audio"),
        *("functions", "function_call", "web_search_options", "moderation"),
    )
    defaults: ClassVar = {
        "n": 1,
        "logprobs": False,
        "top_logprobs": 0,
        "logit_bias": {},
        "modalities": ["text"],
        "store": False,
        "frequency_penalty": 0,
        "presence_penalty": 0,
    }

    def messages(self, body: Json) -> list[Message]:
        return each("messages", body.pop("messages", None), self._message)

    def _message(self, given: Json) -> Message:
        message = read_message(given)
        if len(given) == 2:
            return message
        if given.get("function_call") or given.get("audio"):
            raise ValueError("function_call and audio cannot be carried to another API")
        self.drop_others(given, _MESSAGE_FIELDS, "messages[]")
        parts, token = without_tokens(message.parts)
        if parts and (marker := given.get("cache_control")):
            parts[-1] = replace(parts[-1], cache_control=marker)
        return unpack(token, parts) if token else replace(message, parts=tuple(parts))

    def functions(self, tool: Json) -> list[ToolSpec] | None:
        spec = read_tool(tool)
        return [spec] if spec else None

    def read_settings(self, body: Json, request: Request) -> None:
        read_tool_choice(body.pop("tool_choice", None), request)
        if request.settings.get("reasoning_effort", "none") != "none":
            request.settings["show_reasoning"] = True
        if wanted := body.pop("response_format", None):
            with reading("response_format"):
                request.output = output_in(wanted | wanted.get("json_schema", {}))
