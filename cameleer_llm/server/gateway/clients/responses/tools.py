"""Freeform tools and namespaces, which Codex uses, as the plain functions that every provider has."""

import hashlib
from collections.abc import Iterator

from cameleer_llm.core.messages import Json, ToolCall
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.providers.codec import text_of
from cameleer_llm.server.gateway.clients.writing import new_id

MAX_NAME_CHARS = 64
_FREEFORM = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
}


def flat_name(tool: Json) -> str:
    if not tool.get("namespace"):
        return text_of(tool["name"])
    name = f"{tool['namespace']}__{tool['name']}"
    if len(name) <= MAX_NAME_CHARS:
        return name
    return f"{name[: MAX_NAME_CHARS - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def members(tool: Json) -> Iterator[Json]:
    """The client's own tools in one entry of `tools`."""
    if tool["type"] == "namespace":
        yield from (member | {"namespace": tool["name"]} for member in tool["tools"])
    elif tool["type"] in ("function", "custom"):
        yield tool


def all_tools(body: Json) -> list[Json]:
    """Also those among the input, which is where Codex declares them for recent models."""
    items = given if isinstance(given := body.get("input"), list) else []
    added = [tool for item in items if item.get("type") == "additional_tools" for tool in item["tools"]]
    return [*(body.get("tools") or ()), *added]


def as_function(tool: Json) -> ToolSpec:
    name, description = flat_name(tool), tool.get("description")
    if tool["type"] != "custom":
        return ToolSpec(name, description, tool.get("parameters"), tool.get("strict") or None)
    if grammar := (tool.get("format") or {}).get("definition"):
        description = f"{description or ''}\n\nThe input must follow this grammar:\n{grammar}".lstrip()
    return ToolSpec(name, description, _FREEFORM)


def as_item(call: ToolCall, tool: Json) -> Json:
    """A call to the function that stood for `tool`, as the client declared it."""
    item = {"call_id": call.id, "name": tool.get("name", call.name), "status": "completed"}
    if tool.get("namespace"):
        item["namespace"] = tool["namespace"]
    if tool.get("type") != "custom":
        return {"type": "function_call", "id": new_id("fc_"), "arguments": call.written_arguments} | item
    text = given if isinstance(given := call.arguments.get("input"), str) else call.written_arguments
    return {"type": "custom_tool_call", "id": new_id("ctc_"), "input": text} | item
