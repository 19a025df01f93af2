"""Anthropic Messages."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from cameleer_llm.testing.simulator.claude import SAMPLING, Claude, check_strict_schema
from cameleer_llm.testing.simulator.reply import Reply, signature, words
from cameleer_llm.testing.simulator.rules import (
    allow_fields,
    require,
    require_fields,
    require_match,
    require_text,
    require_unique,
)
from cameleer_llm.testing.simulator.steps import Fault
from cameleer_llm.testing.simulator.wire import Json, Rejection, Wire, blocks, sse

FIELDS = """cache_control container diagnostics inference_geo max_tokens messages metadata model output_config
service_tier speed stop_sequences stream system temperature thinking tool_choice tools top_k top_p"""
BETA_FIELDS = """billing_policy compaction context_management fallback_credit_token fallbacks mcp_servers
resumption server_timeout_minutes thread"""
BLOCK_FIELDS = {  # Required, then optional.
    "text": ("text", "cache_control citations"),
    "image": ("source", "cache_control transformations"),
    "thinking": ("thinking signature", ""),
    "redacted_thinking": ("data", ""),
    "tool_use": ("id name input", "cache_control caller toolset_name"),
    "tool_result": ("tool_use_id", "cache_control content is_error toolset_name"),
}
OPENAI_BLOCKS = ("image_url", "file", "input_text", "input_image", "output_text")
STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
EXTRA = "{}: Extra inputs are not permitted"
MISSING = "{}: Field required"


class Messages(Wire):
    request_id_header = "request-id"
    overloaded = Fault(529, "Overloaded")

    @property
    def key(self) -> str:
        return self.headers.get("x-api-key") or super().key

    def wrong_key(self) -> Rejection:
        return Rejection("invalid x-api-key", 401)

    def check(self) -> None:
        body = self.body
        require("anthropic-version" in self.headers, "anthropic-version: header is required")
        require_fields(body, "model max_tokens messages", MISSING)
        allow_fields(body, f"{FIELDS} {BETA_FIELDS}" if "anthropic-beta" in self.headers else FIELDS, EXTRA)
        if self.headers["anthropic-version"] >= "2026-10-21":
            for name in SAMPLING:
                require(name not in body, EXTRA.format(name))
        require(body["messages"], "messages: at least one message is required")
        choice = (body.get("tool_choice") or {"type": "auto"})["type"]
        require(choice in ("auto", "any", "tool", "none"), f"tool_choice: unknown type '{choice}'")
        forces_tool = choice in ("any", "tool")
        require(body.get("tools") or not forces_tool, "tool_choice may only be specified with tools.")
        prefills = body["messages"][-1]["role"] == "assistant"
        Claude(self.model).check(body, forces_tool=forces_tool, prefills=prefills)
        self._check_schemas()
        self._check_messages()
        self._check_call_order()
        self._check_cache_markers()

    def _check_schemas(self) -> None:
        tools = self.body.get("tools") or []
        require_unique(
            [tool["name"] for tool in tools if "name" in tool], "tools: Tool names must be unique."
        )
        require(sum(bool(tool.get("strict")) for tool in tools) <= 20, "Too many strict tools.")
        for index, tool in enumerate(tools):
            require(tool.get("type") != "function", f"tools.{index}: Input tag 'function' is not expected")
            if tool.get("type", "custom") == "custom":
                where = f"tools.{index}.custom"
                require_fields(tool, "name input_schema", f"{where}.{MISSING}")
                require_match(tool["name"], "[a-zA-Z0-9_-]{1,128}", f"{where}.name")
                schema = tool["input_schema"]
                require(
                    schema.get("type") == "object", f"{where}.input_schema.type: Input should be 'object'"
                )
                if tool.get("strict"):
                    check_strict_schema(schema, where)
        if output := (self.body.get("output_config") or {}).get("format"):
            allow_fields(output, "type schema", f"output_config.format.{EXTRA}")
            check_strict_schema(output["schema"], "output_config.format.schema")

    def _check_messages(self) -> None:
        if isinstance(self.body.get("system"), list):
            self._check_blocks(self.body["system"], "system")
        messages = self.body["messages"]
        for index, message in enumerate(messages):
            where, role = f"messages.{index}", message["role"]
            allow_fields(message, "role content", f"{where}.{EXTRA}")
            following = messages[index + 1]["role"] if index + 1 < len(messages) else None
            is_inline_system = role == "system" and Claude(self.model).version >= 4.8 and following != "user"
            require(role in ("user", "assistant") or is_inline_system, f"{where}: Unexpected role '{role}'")
            if message["content"]:
                self._check_blocks(blocks(message["content"]), f"{where}.content")
            else:
                require(role == "assistant" and not following, f"{where}: must have non-empty content")

    def _check_blocks(self, content: list[Json], parent: str) -> None:
        for index, block in enumerate(content):
            where, kind = f"{parent}.{index}", block["type"]
            require(kind not in OPENAI_BLOCKS, f"{where}: Input tag '{kind}' is not expected")
            if kind in BLOCK_FIELDS:
                required, optional = BLOCK_FIELDS[kind]
                require_fields(block, required, f"{where}.{MISSING}")
                allow_fields(block, f"type {required} {optional}", f"{where}.{EXTRA}")
            match kind:
                case "text":
                    require_text(
                        block["text"], content, f"{where}: text blocks must contain non-whitespace text"
                    )
                case "tool_use":
                    require_match(block["id"], "[a-zA-Z0-9_-]+", f"{where}.tool_use.id")
                    require(isinstance(block["input"], dict), f"{where}.input: Input should be a dictionary")
                case "tool_result" if not isinstance(block.get("content", ""), str):
                    self._check_blocks(block["content"], f"{where}.content")
                case "redacted_thinking":
                    require(
                        self.issued(block["data"]), f"{where}: Invalid `data` in `redacted_thinking` block"
                    )
                case "thinking":
                    self._check_thinking(block, where)

    def _check_thinking(self, block: Json, where: str) -> None:
        proof, binding = block["signature"][:-32], block["signature"][-32:]
        require(self.issued(proof, block["thinking"]), f"{where}: Invalid `signature` in `thinking` block")
        on_mismatch = ((self.body.get("thinking") or {}).get("block_binding") or {}).get(
            "prefix_mismatch_behavior"
        )
        drops = on_mismatch == "drop_block" and "thinking-binding" in self.headers.get("anthropic-beta", "")
        if Claude(self.model).binds_thinking and not drops:
            require(
                self.issued(binding, self._prefix()),
                f"{where}: Invalid `signature` in `thinking` block. It is bound to a different conversation.",
            )

    def _prefix(self) -> str:
        """What thinking is bound to. Anthropic also binds it to the earlier messages."""
        system = [block["text"] for block in blocks(self.body.get("system"))]
        return repr((system, [tool.get("name") for tool in self.body.get("tools") or ()]))

    def _check_call_order(self) -> None:
        waiting: list[str] = []
        spoken = (message for message in self.body["messages"] if message["role"] != "system")
        for _, turn in groupby(spoken, lambda message: message["role"]):
            content = [block for message in turn for block in blocks(message["content"])]
            results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
            require_unique(results, "each tool_use must have a single result")
            require(set(results) <= set(waiting), "unexpected `tool_use_id` found in `tool_result` blocks")
            _require_results(waiting, content[: len(waiting)])
            waiting = [block["id"] for block in content if block["type"] == "tool_use"]
            require_unique(waiting, "`tool_use` ids must be unique")
        _require_results(waiting, [])

    def _check_cache_markers(self) -> None:
        body = self.body
        content = [block for message in body["messages"] for block in blocks(message["content"])]
        in_order = [*(body.get("tools") or ()), *blocks(body.get("system")), *content, body]
        lifetimes = [each["cache_control"].get("ttl", "5m") for each in in_order if each.get("cache_control")]
        require(len(lifetimes) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        require(
            lifetimes == sorted(lifetimes), "a ttl='1h' cache_control must not come after a ttl='5m' one."
        )

    def whole(self, reply: Reply) -> Json:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [block for block, _, _ in self._blocks(reply)],
            "stop_reason": STOP_REASONS[reply.finish],
            "stop_sequence": None,
            "usage": _usage(reply),
        }

    def opening(self, reply: Reply) -> Iterator[bytes]:
        usage = _usage(reply) | {"output_tokens": min(1, reply.output_tokens), "output_tokens_details": None}
        message: Json = self.whole(reply) | {"content": [], "stop_reason": None, "usage": usage}
        yield _event("message_start", message=message)
        yield _event("ping")

    def content(self, reply: Reply) -> Iterator[bytes]:
        for index, (block, emptied, deltas) in enumerate(self._blocks(reply)):
            yield _event("content_block_start", index=index, content_block=block | emptied)
            for delta in deltas:
                yield _event("content_block_delta", index=index, delta=delta)
            yield _event("content_block_stop", index=index)

    def ending(self, reply: Reply) -> Iterator[bytes]:
        delta = {"stop_reason": STOP_REASONS[reply.finish], "stop_sequence": None}
        yield _event("message_delta", delta=delta, usage=_usage(reply))
        yield _event("message_stop")

    def stream_error(self) -> bytes:
        return sse(self.error(self.overloaded), named=True)

    def error(self, fault: Fault) -> Json:
        kind = ERROR_TYPES.get(fault.status, "api_error" if fault.status >= 500 else "invalid_request_error")
        error: Json = {"type": kind, "message": fault.message}
        if fault.quota:
            error["details"] = {"error_code": "enforced_spend_limit_reached"}
        return {"type": "error", "error": error, "request_id": f"req_{self.id}"}

    def _blocks(self, reply: Reply) -> Iterator[tuple[Json, Json, Iterable[Json]]]:
        """Each block, the fields that start empty in a stream, and the deltas that fill them."""
        if reply.reasoning is not None:
            signed = signature(self.api, reply.reasoning) + signature(self.api, self._prefix())
            deltas = [{"type": "thinking_delta", "thinking": word} for word in words(reply.reasoning)]
            yield (
                {"type": "thinking", "thinking": reply.reasoning, "signature": signed},
                {"thinking": "", "signature": ""},
                [*deltas, {"type": "signature_delta", "signature": signed}],
            )
        if reply.text:
            yield (
                {"type": "text", "text": reply.text},
                {"text": ""},
                ({"type": "text_delta", "text": word} for word in words(reply.text)),
            )
        for call in reply.calls:
            fragments = [""] if call.json == "{}" else ["", *call.fragments]
            yield (
                {
                    "type": "tool_use",
                    "id": f"toolu_{call.id}",
                    "name": call.name,
                    "input": call.arguments or {},
                },
                {"input": {}},
                ({"type": "input_json_delta", "partial_json": fragment} for fragment in fragments),
            )


def _require_results(calls: list[str], leading_blocks: list[Json]) -> None:
    require(
        set(calls) == {block.get("tool_use_id") for block in leading_blocks},
        f"`tool_use` ids were found without `tool_result` blocks immediately after: {', '.join(calls)}",
    )


def _event(kind: str, **fields: object) -> bytes:
    return sse({"type": kind, **fields}, named=True)


def _usage(reply: Reply) -> Json:
    return {
        "input_tokens": reply.uncached_tokens,
        "cache_read_input_tokens": reply.cache_read_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"thinking_tokens": reply.reasoning_tokens},
    }
