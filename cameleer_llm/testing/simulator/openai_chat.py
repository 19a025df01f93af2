"""OpenAI Chat Completions, and the vendors that copy it."""

import json
import re
import time
from collections.abc import Iterator

from cameleer_llm.testing.simulator.openai import (
    MISSING,
    UNKNOWN,
    OpenAI,
    check_function,
    check_output_format,
)
from cameleer_llm.testing.simulator.reply import Call, Reply, words
from cameleer_llm.testing.simulator.rules import (
    TOOL_NAME,
    allow_fields,
    require,
    require_fields,
    require_match,
    require_unique,
)
from cameleer_llm.testing.simulator.steps import Answer
from cameleer_llm.testing.simulator.wire import Json, blocks, sse

FIELDS = """audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
max_tokens messages metadata modalities model moderation n parallel_tool_calls prediction presence_penalty
prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort response_format
safety_identifier seed service_tier stop store stream stream_options temperature tool_choice tools
top_logprobs top_p user verbosity web_search_options"""
ROLES = ("system", "developer", "user", "assistant", "tool", "function")
PART_TYPES = {"user": ("text", "image_url", "input_audio", "file"), "assistant": ("text", "refusal")}
NUMBER = re.compile(r"(0|[1-9][0-9]{0,15})(\.[0-9]+)?")
UNANSWERED = "An assistant message with 'tool_calls' must be followed by tool messages responding to each."


class Chat(OpenAI):
    @property
    def is_mistral(self) -> bool:
        return bool(re.fullmatch(r"(mi|mini|magi|code|dev)stral-[\w-]+", self.model))

    def unscripted(self) -> Answer:
        """The model `demo` calls a tool that the user names, so that an agent can be tried with no script."""
        last, said = self.body["messages"][-1], self.last_user_text()
        if self.model != "demo":
            return super().unscripted()
        if last["role"] == "tool":
            return Answer(f'This answer comes from the simulator. The tool said: "{last.get("content")}"')
        for function in (tool["function"] for tool in self.body.get("tools") or () if "function" in tool):
            if function["name"].lower() in re.findall(r"[\w-]+", said.lower()):
                return Answer(tool_calls=[(function["name"], _arguments_in(said, function))])
        return super().unscripted()

    def check(self) -> None:
        self.check_basics("messages")
        require(self.body["messages"], "Invalid 'messages': empty array.")
        self._check_call_order()
        if self.is_mistral:
            self._check_mistral()
        if self.is_openai:
            self._check_options()
            for index, message in enumerate(self.body["messages"]):
                _check_message(message, f"messages[{index}]")

    def _check_call_order(self) -> None:
        waiting: list[str] = []
        for message in self.body["messages"]:
            require(message["role"] in ROLES, f"Invalid value: '{message['role']}' is not a role.")
            if message["role"] == "tool":
                require(
                    message.get("tool_call_id") in waiting,
                    "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'.",
                )
                waiting.remove(message["tool_call_id"])
            else:
                require(not waiting, UNANSWERED)
                waiting = [call["id"] for call in message.get("tool_calls") or ()]
                require_unique(waiting, "Duplicate value for 'tool_call_id'.")
        require(not waiting, UNANSWERED)

    def _check_mistral(self) -> None:
        for name in ("max_completion_tokens", "seed", "store", "user"):
            require(name not in self.body, f"{name}: Extra inputs are not permitted", 422)
        for message in self.body["messages"]:
            for call in message.get("tool_calls") or ():
                require_match(call["id"], "[a-zA-Z0-9]{9}", "Tool call id")

    def _check_options(self) -> None:
        body, effort = self.body, self.body.get("reasoning_effort")
        allow_fields(body, FIELDS, UNKNOWN)
        self.check_sampling(effort)
        if self.gpt_version >= 5:
            require("max_tokens" not in body, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if self.gpt_version >= 6:
            require("n" not in body, "Unsupported parameter: 'n' is not supported with this model.")
        if self.model in ("gpt-5.6-luna", "gpt-6-luna", "gpt-6.3-astra"):
            require("stop" not in body, "Unsupported parameter: 'stop' is not supported with this model.")
        require(body.get("tools") != [], "Invalid 'tools': empty array.")
        for name in ("tool_choice", "parallel_tool_calls"):
            if body.get(name) is not None:
                require(body.get("tools"), f"'{name}' is only allowed when 'tools' are specified.")
        for index, tool in enumerate(body.get("tools") or ()):
            if tool["type"] != "custom":
                check_function(tool["function"], f"tools[{index}].function")
                if self.gpt_version == 5.4 or self.gpt_version >= 5.6:
                    require(
                        not self.reasons(effort),
                        "Function tools with reasoning_effort are not supported. Use /v1/responses instead.",
                    )
        if (output := body.get("response_format")) and output["type"] == "json_schema":
            check_output_format(output["json_schema"], "response_format.json_schema")

    def whole(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text, "refusal": None}
        if reply.reasoning is not None:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["content"] = reply.text or None
            message["tool_calls"] = [self._call(call, call.json) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": reply.finish}
        return self._envelope("chat.completion", choices=[choice], usage=_usage(reply))

    def opening(self, reply: Reply) -> Iterator[bytes]:
        if self.api == "azure":
            verdicts = [{"prompt_index": 0, "content_filter_results": {}}]
            yield sse(self._envelope("", id="", model="", choices=[], prompt_filter_results=verdicts))
        yield self._chunk({"role": "assistant", "content": ""})

    def content(self, reply: Reply) -> Iterator[bytes]:
        for word in words(reply.reasoning):
            yield self._chunk({"reasoning_content": word})
        for word in words(reply.text):
            yield self._chunk({"content": word})
        for index, call in enumerate(reply.calls):
            yield self._chunk({"tool_calls": [{"index": index, **self._call(call, "")}]})
            for fragment in call.fragments:
                yield self._chunk({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]})

    def ending(self, reply: Reply) -> Iterator[bytes]:
        yield self._chunk({}, reply.finish)
        if self.is_mistral or (self.body.get("stream_options") or {}).get("include_usage"):
            yield sse(self._envelope("chat.completion.chunk", choices=[], usage=_usage(reply)))
        yield b"data: [DONE]\n\n"

    def stream_error(self) -> bytes:
        return sse(self.error(self.overloaded))

    def _call(self, call: Call, arguments: str) -> Json:
        call_id = call.id if self.is_mistral else f"call_{call.id}"
        return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return sse(self._envelope("chat.completion.chunk", choices=[choice]))

    def _envelope(self, kind: str, **fields: object) -> Json:
        identity = {"id": f"chatcmpl-{self.id}", "object": kind, "created": int(time.time())}
        return {**identity, "model": self.model, **fields}


def _arguments_in(text: str, function: Json) -> Json:
    """The words that have a digit, in the order of the function's parameters."""
    values = [word for word in re.findall(r"\w+(?:[.-]\w+)*", text) if re.search(r"\d", word)]
    parameters = (function.get("parameters") or {}).get("properties", {})
    return {
        name: value if schema.get("type") == "string" or not NUMBER.fullmatch(value) else json.loads(value)
        for (name, schema), value in zip(parameters.items(), values, strict=False)
    }


def _check_message(message: Json, where: str) -> None:
    calls = message.get("tool_calls")
    require(calls != [], f"Invalid '{where}.tool_calls': empty array.")
    require(calls or message.get("content") not in (None, []), f"Invalid '{where}.content': it is missing.")
    for part in blocks(message.get("content")):
        allowed = PART_TYPES.get(message["role"], ("text",))
        require(part["type"] in allowed, f"Invalid '{where}'. Content blocks must be one of {allowed}.")
    for call in calls or ():
        require_fields(call, "type", MISSING.format(where + ".tool_calls.{}"))
        require(len(call["id"]) <= 40, f"Invalid '{where}.tool_calls.id': string too long (maximum 40).")
        if call["type"] == "function":
            require_match(call["function"]["name"], TOOL_NAME, f"Invalid '{where}.tool_calls.function.name'")
            require(isinstance(call["function"]["arguments"], str), f"{where}: 'arguments' must be a string.")


def _usage(reply: Reply) -> Json:
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": reply.cache_read_tokens,
            "cache_write_tokens": reply.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
