"""OpenAI Responses."""

import time
from collections.abc import Iterator

from cameleer_llm.testing.simulator.openai import (
    MISSING,
    UNKNOWN,
    OpenAI,
    check_function,
    check_output_format,
)
from cameleer_llm.testing.simulator.reply import Reply, signature, words
from cameleer_llm.testing.simulator.rules import (
    TOOL_NAME,
    allow_fields,
    require,
    require_fields,
    require_match,
    require_range,
    require_unique,
)
from cameleer_llm.testing.simulator.wire import Json, last_user_text, sse

FIELDS = """access_programs background background_options client_metadata context_management conversation
image include input instructions max_output_tokens max_tool_calls metadata model moderation parallel_tool_calls
previous_response_id prompt prompt_cache_key prompt_cache_options prompt_cache_retention reasoning
safety_identifier service_tier storage_routing store stream stream_options temperature text tool_choice tools
top_logprobs top_p truncation user"""
INPUT_PARTS = ("input_text", "input_image", "input_file", "input_audio")
OUTPUT_PARTS = ("output_text", "refusal")
INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class Responses(OpenAI):
    _events_sent = 0

    @property
    def items(self) -> list[Json]:
        given = self.body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def last_user_text(self) -> str:
        return last_user_text([item for item in self.items if "role" in item])

    def check(self) -> None:
        body = self.body
        require("/deployments/" not in self.path, "Resource not found", 404)
        self.check_basics("")
        if self.is_openai:
            allow_fields(body, FIELDS, UNKNOWN)
            self.check_sampling((body.get("reasoning") or {}).get("effort"))
            require_range(body, "max_output_tokens", 16)
            for index, tool in enumerate(body.get("tools") or ()):
                if tool["type"] == "function":
                    check_function(tool, f"tools[{index}]")
            if (output := (body.get("text") or {}).get("format")) and output["type"] == "json_schema":
                check_output_format(output, "text.format")
        for index, item in enumerate(self.items):
            if item.get("type") == "reasoning":
                self._check_reasoning(item, self.items[index + 1 : index + 2])
            elif self.is_openai:
                _check_item(item, f"input[{index}]")
        if not (body.get("previous_response_id") or body.get("conversation") or body.get("prompt")):
            require(self.items, MISSING.format("input"))
            self._check_call_order()

    def _check_reasoning(self, item: Json, following: list[Json]) -> None:
        if encrypted := item.get("encrypted_content"):
            require(self.issued(encrypted), "The encrypted content could not be verified.")
        if self.is_openai:
            require_fields(item, "summary", MISSING)
            require(
                encrypted or self.body.get("store") is not False,
                f"Item with id '{item.get('id')}' not found. Items are not persisted when `store` is false.",
                404,
            )
            # A stored item is tied to the one that followed it, which OpenAI knows by its id.
            is_stored = "id" in item and self.body.get("store") is not False
            is_followed = following and following[0].get("role", "assistant") == "assistant"
            require(
                is_followed and ("id" in following[0] or not is_stored),
                "An item of type 'reasoning' was provided without its required following item.",
            )

    def _check_call_order(self) -> None:
        calls: list[str] = []
        answered = set()
        for item in self.items:
            if item.get("type") == "function_call":
                calls.append(item["call_id"])
            elif item.get("type") == "function_call_output":
                require(item["call_id"] in calls, f"No tool call found for output {item['call_id']}.")
                answered.add(item["call_id"])
        require_unique(calls, "Duplicate function call found with the same call_id.")
        for call_id in calls:
            require(call_id in answered, f"No tool output found for function call {call_id}.")

    def whole(self, reply: Reply) -> Json:
        reason = INCOMPLETE.get(reply.finish)
        return self._response(
            "incomplete" if reason else "completed",
            incomplete_details=reason and {"reason": reason},
            output=self._output(reply),
            usage={
                "input_tokens": reply.input_tokens,
                "output_tokens": reply.output_tokens,
                "total_tokens": reply.total_tokens,
                "input_tokens_details": {
                    "cached_tokens": reply.cache_read_tokens,
                    "cache_write_tokens": reply.cache_write_tokens,
                },
                "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            },
        )

    def opening(self, reply: Reply) -> Iterator[bytes]:
        yield self._event("created", response=self._response("in_progress"))
        yield self._event("in_progress", response=self._response("in_progress"))

    def content(self, reply: Reply) -> Iterator[bytes]:
        calls = iter(reply.calls)
        for index, item in enumerate(self._output(reply)):
            at: Json = {"item_id": item["id"], "output_index": index}
            yield self._event("output_item.added", output_index=index, item=_begun(item))
            for part in item.get("summary", ()):
                at |= {"summary_index": 0}
                yield from self._part("reasoning_summary_part", "reasoning_summary_text", part, at)
            for part in item.get("content", ()):
                at |= {"content_index": 0, "logprobs": []}
                yield from self._part("content_part", "output_text", part, at)
            if item["type"] == "function_call":
                call = next(calls)
                for fragment in call.fragments:
                    yield self._event("function_call_arguments.delta", delta=fragment, **at)
                yield self._event("function_call_arguments.done", name=call.name, arguments=call.json, **at)
            yield self._event("output_item.done", output_index=index, item=item)

    def ending(self, reply: Reply) -> Iterator[bytes]:
        response = self.whole(reply)
        yield self._event(response["status"], response=response)

    def stream_error(self) -> bytes:
        error = {"code": "server_error", "message": self.overloaded.message}
        return self._event("failed", response=self._response("failed", error=error))

    def _output(self, reply: Reply) -> list[Json]:
        output: list[Json] = []
        if reply.reasoning is not None:
            summary = [{"type": "summary_text", "text": reply.reasoning}] if reply.reasoning else []
            item: Json = {"type": "reasoning", "id": f"rs_{self.id}", "summary": summary}
            output.append(item | {"encrypted_content": signature(self.api)})
        if reply.text:
            item = {"type": "message", "id": f"msg_{self.id}", "status": "completed", "role": "assistant"}
            output.append(
                item | {"content": [{"type": "output_text", "text": reply.text, "annotations": []}]}
            )
        for call in reply.calls:
            item = {"type": "function_call", "id": f"fc_{call.id}", "status": "completed"}
            output.append(item | {"call_id": f"call_{call.id}", "name": call.name, "arguments": call.json})
        return output

    def _part(self, part_event: str, text_event: str, part: Json, at: Json) -> Iterator[bytes]:
        yield self._event(f"{part_event}.added", part=part | {"text": ""}, **at)
        for word in words(part["text"]):
            yield self._event(f"{text_event}.delta", delta=word, **at)
        yield self._event(f"{text_event}.done", text=part["text"], **at)
        yield self._event(f"{part_event}.done", part=part, **at)

    def _event(self, kind: str, **fields: object) -> bytes:
        event = {"type": f"response.{kind}", "sequence_number": self._events_sent, **fields}
        self._events_sent += 1
        return sse(event, named=True)

    def _response(self, status: str, **fields: object) -> Json:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
            "status": status,
            "error": None,
            "output": [],
            "usage": None,
            "tools": self.body.get("tools") or [],
            "tool_choice": self.body.get("tool_choice") or "auto",
            "parallel_tool_calls": self.body.get("parallel_tool_calls", True),
            **fields,
        }


def _check_item(item: Json, where: str) -> None:
    missing = MISSING.format(where + ".{}")
    match item.get("type", "message"):
        case "message":
            allow_fields(item, "type id role content status phase", UNKNOWN.format(where + ".{}"))
            require_fields(item, "role content", missing)
            require(item["role"] in ("user", "assistant", "system", "developer"), f"Invalid '{where}.role'.")
            _check_parts(item["content"], OUTPUT_PARTS if item["role"] == "assistant" else INPUT_PARTS)
        case "function_call":
            require_fields(item, "call_id name arguments", missing)
            require_match(item["call_id"], ".{1,64}", f"Invalid '{where}.call_id'")
            require_match(item["name"], TOOL_NAME, f"Invalid '{where}.name'")
            require(isinstance(item["arguments"], str), f"{where}: 'arguments' must be a string.")
            require((item.get("id") or "fc").startswith("fc"), f"Invalid '{where}.id': must begin with 'fc'.")
        case "function_call_output":
            require_fields(item, "call_id output", missing)
            _check_parts(item["output"], INPUT_PARTS)


def _check_parts(content: str | list[Json], allowed: tuple[str, ...]) -> None:
    for part in () if isinstance(content, str) else content:
        require(part["type"] in allowed, f"Invalid value: '{part['type']}'. Supported values are: {allowed}.")


def _begun(item: Json) -> Json:
    """An item as first announced. Its encrypted content is partial, as OpenAI's may be."""
    match item["type"]:
        case "reasoning":
            return item | {"summary": [], "encrypted_content": item["encrypted_content"][:8]}
        case "message":
            return item | {"status": "in_progress", "content": []}
    return item | {"status": "in_progress", "arguments": ""}
