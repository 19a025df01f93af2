import re
import time
from collections.abc import Mapping
from functools import cached_property

import msgspec

from cameleer_llm.core.errors import MALFORMED
from cameleer_llm.core.messages import Json
from cameleer_llm.core.reply import Reply
from cameleer_llm.core.usage import Usage
from cameleer_llm.providers.codec import decode_json
from cameleer_llm.server.gateway.clients.carrier import MARK, pack
from cameleer_llm.server.gateway.clients.responses.tools import all_tools, as_item, flat_name, members
from cameleer_llm.server.gateway.clients.writing import new_id

# Settings that a response repeats, and their values when the request left them out.
_REPEATED: Json = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}


class Response:
    """One translated response, at each stage of its life."""

    def __init__(self, model: str, fields: Mapping[str, msgspec.Raw]) -> None:
        self._model = model
        self._fields = fields

    @cached_property
    def begun(self) -> Json:
        repeated = {name: self._fields.get(name, default) for name, default in _REPEATED.items()}
        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": self._model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "store": False,
            **repeated,
        }

    def whole(self, reply: Reply) -> Json:
        output = []
        calls, token = self.calls(reply)
        if (reasoning := reply.reasoning) or (token and calls):
            output.append(reasoning_item(reasoning or "", token))
        if text := reply.text:
            output.append(message_item(text))
        return self.ended(reply, output + calls)

    def ended(self, reply: Reply, output: list[Json]) -> Json:
        finish = "length" if reply.finish == "unknown" and reply.tool_calls else reply.finish
        ending: Json = {"status": "completed", "output": output, "usage": _usage(reply.usage)}
        if finish not in ("stop", "tool_calls", "unknown"):
            reason = "max_output_tokens" if finish == "length" else finish
            ending |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        return self.begun | ending

    def calls(self, reply: Reply) -> tuple[list[Json], str]:
        """And the token, unless the first call's id holds it.

        Some frameworks send reasoning items back only to the models that they know by name. Codex, which is
        known by its kinds of tool, always does, and refuses an id of more than 256 bytes.
        """
        calls = [as_item(call, self._tools.get(call.name, {})) for call in reply.tool_calls]
        token = pack(reply.message)
        if calls and not any(
            tool["type"] == "custom" or "namespace" in tool for tool in self._tools.values()
        ):
            calls[0]["call_id"] += token
            return calls, ""
        return calls, token

    @cached_property
    def _tools(self) -> dict[str, Json]:
        """Read here, since a reply from the cache comes without its request having been translated."""
        fields = self._fields
        names = ("tools", "input") if re.search(b"additional_tools", fields.get("input", b"")) else ("tools",)
        try:
            listed = all_tools({name: decode_json(fields[name]) for name in names if name in fields})
            return {flat_name(member): member for tool in listed for member in members(tool)}
        except MALFORMED:
            return {}


def repaired(reply: Reply) -> Json:
    return reply.raw if reply.source == "provider" else reply.raw | {"usage": _usage(reply.usage)}


def reasoning_item(text: str, token: str = "") -> Json:
    # The id is marked too, for clients that send back nothing else.
    return {
        "type": "reasoning",
        "id": new_id(f"rs{MARK}"),
        "summary": [{"type": "summary_text", "text": text}] if text else [],
        "encrypted_content": token or MARK,
    }


def message_item(text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": []}
    return {
        "type": "message",
        "id": new_id("msg_"),
        "status": "completed",
        "role": "assistant",
        "content": [part],
    }


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
