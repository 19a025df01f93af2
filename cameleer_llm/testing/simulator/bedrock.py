"""Bedrock Converse and ConverseStream."""

import re
import struct
import zlib
from collections.abc import Iterator

import msgspec

from cameleer_llm.testing.simulator.claude import Claude
from cameleer_llm.testing.simulator.reply import Reply, signature, words
from cameleer_llm.testing.simulator.rules import (
    TOOL_NAME,
    allow_fields,
    require,
    require_match,
    require_range,
    require_text,
    require_unique,
)
from cameleer_llm.testing.simulator.steps import Fault
from cameleer_llm.testing.simulator.wire import Json, Rejection, Wire

BLOCKS = """audio cachePoint citationsContent document guardContent image reasoningContent searchResult text
toolAddition toolRemoval toolResult toolUse video"""
STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "content_filtered",
}
EXCEPTIONS = {
    403: "AccessDenied",
    404: "ResourceNotFound",
    408: "ModelTimeout",
    424: "ModelError",
    429: "Throttling",
    503: "ServiceUnavailable",
}


class Converse(Wire):
    stream_type = "application/vnd.amazon.eventstream"
    request_id_header = "x-amzn-requestid"

    @property
    def stream(self) -> bool:
        return self.path.partition("?")[0].endswith("-stream")

    @property
    def key(self) -> str:
        """A bearer token, or the access key id of a SigV4 signature, which is not itself verified."""
        signed = re.match("AWS4-HMAC-SHA256 Credential=([^/]+)/", super().key)
        return signed[1] if signed else super().key

    def wrong_key(self) -> Rejection:
        return Rejection("The security token included in the request is invalid.", 403)

    def check(self) -> None:
        body = self.body
        require(body.get("messages"), "A conversation must start with a user message.")
        require_range(body.get("inferenceConfig") or {}, "temperature", 0, 1)
        system = body.get("system") or []
        require(all(block.get("text") != "" for block in system), "system.text: must not be empty")
        tools = self._checked_tools()
        for index, message in enumerate(body["messages"]):
            require(
                message["role"] == ("user", "assistant")[index % 2],
                "A conversation must alternate between user and assistant roles, starting with user.",
            )
            self._check_content(message, f"messages.{index}.content")
        self._check_call_order()
        content = [block for message in body["messages"] for block in message["content"]]
        markers = sum("cachePoint" in block for block in (*tools, *system, *content))
        require(markers <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        if output := (body.get("outputConfig") or {}).get("textFormat"):
            schema = output["structure"]["jsonSchema"]["schema"]
            require(isinstance(schema, str), "outputConfig.textFormat: the schema must be a JSON string")
        if "claude" in self.model:
            self._check_claude()

    def _checked_tools(self) -> list[Json]:
        if (config := self.body.get("toolConfig")) is None:
            return []
        require(config.get("tools"), "toolConfig.tools: Member must have length greater than or equal to 1")
        allow_fields(config.get("toolChoice") or {}, "auto any tool", "toolChoice: unknown member {}")
        specs = [
            tool["toolSpec"] for tool in config["tools"] if not tool.keys() & {"cachePoint", "systemTool"}
        ]
        require_unique([spec["name"] for spec in specs], "The tool is already defined in toolConfig.tools.")
        for spec in specs:
            require_match(spec["name"], TOOL_NAME, "toolSpec.name")
            require(spec.get("description") != "", "toolSpec.description: must not be empty")
            require(
                spec["inputSchema"]["json"].get("type") == "object", "inputSchema.json.type must be object"
            )
        return list(config["tools"])

    def _check_content(self, message: Json, where: str) -> None:
        content = message["content"]
        require(content, f"The content field in the Message object at {where} is empty.")
        kinds = [kind for block in content for kind in block]
        require(len(kinds) == len(content), f"Each ContentBlock at {where} must set exactly one key.")
        require("document" not in kinds or "text" in kinds, "A text block must be included with documents.")
        for block, previous in zip(content, [None, *kinds], strict=False):
            allow_fields(block, BLOCKS, where + ": unknown ContentBlock {}")
            if block.keys() & {"image", "document", "video"}:
                require(message["role"] == "user", f"{where}: media are allowed only in user turns.")
            match block:
                case {"text": text}:
                    require_text(text, content, f"The text field at {where} is blank.")
                case {"document": document}:
                    require_match(document["name"], r"[a-zA-Z0-9 ()\[\]-]+", f"{where}.document.name")
                case {"cachePoint": _}:
                    require(
                        previous not in ("document", "video"), f"A cachePoint cannot follow a {previous}."
                    )
                case {"toolUse": call}:
                    require_match(call["toolUseId"], "[a-zA-Z0-9_.:-]{1,64}", f"{where}.toolUse.toolUseId")
                    require_match(call["name"], TOOL_NAME, f"{where}.toolUse.name")
                    require(isinstance(call["input"], dict), f"{where}.toolUse.input: provide a json object.")
                case {"toolResult": result}:
                    require(result["content"], f"The content field at {where}.toolResult is empty.")
                    objects = all(isinstance(part.get("json", {}), dict) for part in result["content"])
                    require(objects, f"{where}.toolResult.content.json: provide a json object.")
                case {"reasoningContent": {"reasoningText": thought}}:
                    if "signature" in thought or "claude" in self.model:
                        is_ours = self.issued(thought["signature"], thought["text"])
                        require(is_ours, f"{where}: Invalid `signature` in `thinking` block")

    def _check_call_order(self) -> None:
        waiting: list[str] = []
        messages: list[Json] = [*self.body["messages"], {"content": []}]  # The last calls need results too.
        for message in messages:
            calls, results = (
                [block[kind]["toolUseId"] for block in message["content"] if kind in block]
                for kind in ("toolUse", "toolResult")
            )
            require_unique(calls, "The toolUse blocks contain duplicate Ids.")
            require(
                self.body.get("toolConfig") or not (calls or results),
                "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
            )
            # Bedrock's own tools are called and answered within one assistant turn.
            answers = sorted(result for result in results if result not in calls)
            require(
                answers == sorted(waiting), f"Expected toolResult blocks for exactly these Ids: {waiting}"
            )
            waiting = [call for call in calls if call not in results]

    def _check_claude(self) -> None:
        config = self.body.get("inferenceConfig") or {}
        names = {"max_tokens": "maxTokens", "temperature": "temperature", "top_p": "topP"}
        options = {name: config.get(converse_name) for name, converse_name in names.items()}
        choice = (self.body.get("toolConfig") or {}).get("toolChoice") or {}
        Claude(self.model).check(
            options | (self.body.get("additionalModelRequestFields") or {}),
            forces_tool="any" in choice or "tool" in choice,
            prefills=self.body["messages"][-1]["role"] == "assistant",
        )

    def whole(self, reply: Reply) -> Json:
        content: list[Json] = []
        if reply.reasoning is not None:
            thought = {"text": reply.reasoning, "signature": signature(self.api, reply.reasoning)}
            content.append({"reasoningContent": {"reasoningText": thought}})
        if reply.text:
            content.append({"text": reply.text})
        stop_reason = STOP_REASONS[reply.finish]
        for call in reply.calls:
            if call.arguments is None:
                stop_reason = "malformed_tool_use"
            else:
                use = {"toolUseId": f"tooluse_{call.id}", "name": call.name, "input": call.arguments}
                content.append({"toolUse": use})
        message = {"role": "assistant", "content": content}
        return {"output": {"message": message}, "stopReason": stop_reason, **_metadata(reply)}

    def opening(self, reply: Reply) -> Iterator[bytes]:
        yield _event("messageStart", role="assistant")

    def content(self, reply: Reply) -> Iterator[bytes]:
        for index, (start, deltas) in enumerate(self._streamed_blocks(reply)):
            if start:
                yield _event("contentBlockStart", contentBlockIndex=index, start=start)
            for delta in deltas:
                yield _event("contentBlockDelta", contentBlockIndex=index, delta=delta)
            yield _event("contentBlockStop", contentBlockIndex=index)

    def ending(self, reply: Reply) -> Iterator[bytes]:
        yield _event("messageStop", stopReason=STOP_REASONS[reply.finish])
        yield _event("metadata", **_metadata(reply))

    def stream_error(self) -> bytes:
        return _frame("exception", "serviceUnavailableException", self.error(self.overloaded))

    def error(self, fault: Fault) -> Json:
        daily_limit = "Too many tokens per day, please wait before trying again."
        return {"message": daily_limit if fault.quota else fault.message}  # Only the wording marks a quota.

    def error_headers(self, fault: Fault) -> dict[str, str]:
        name = EXCEPTIONS.get(fault.status, "InternalServer" if fault.status >= 500 else "Validation")
        namespace = "http://internal.amazon.com/coral/com.amazon.bedrock/"
        return super().error_headers(fault) | {"x-amzn-errortype": f"{name}Exception:{namespace}"}

    def _streamed_blocks(self, reply: Reply) -> Iterator[tuple[Json | None, list[Json]]]:
        """Each block's start, which only tool calls have, and its deltas."""
        if reply.reasoning is not None:
            thoughts = [{"text": word} for word in words(reply.reasoning)]
            thoughts.append({"signature": signature(self.api, reply.reasoning)})
            yield None, [{"reasoningContent": thought} for thought in thoughts]
        if reply.text:
            yield None, [{"text": word} for word in words(reply.text)]
        for call in reply.calls:
            start = {"toolUse": {"toolUseId": f"tooluse_{call.id}", "name": call.name}}
            yield start, [{"toolUse": {"input": fragment}} for fragment in call.fragments]


def _metadata(reply: Reply) -> Json:
    usage = {
        "inputTokens": reply.uncached_tokens,
        "cacheReadInputTokens": reply.cache_read_tokens,
        "cacheWriteInputTokens": reply.cache_write_tokens,
        "outputTokens": reply.output_tokens,
        "totalTokens": reply.total_tokens,
    }
    return {"usage": usage, "metrics": {"latencyMs": 1}}


def _event(name: str, **fields: object) -> bytes:
    return _frame("event", name, fields)


def _frame(kind: str, name: str, fields: Json) -> bytes:
    """One message of AWS's binary event stream. Header type 7 is a string."""
    named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in named.items()
    )
    payload = msgspec.json.encode(fields)
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    return _with_checksum(_with_checksum(prelude) + headers + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
