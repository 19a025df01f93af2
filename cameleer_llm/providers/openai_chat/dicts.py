"""Reads the OpenAI-style dicts that most programs already hold their messages and tools in."""

from typing import Any

from cameleer_llm.core.messages import Document, Image, Json, Message, Reasoning, Text, ToolCall, ToolResult
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.providers.codec import text_of
from cameleer_llm.providers.media import from_base64
from cameleer_llm.providers.openai_chat.reply import assistant_parts

ANY_CHAT_ISSUER = "openai-chat"
"""The issuer of reasoning that was found in a dict, which does not say who wrote it."""

_ROLES = ("user", "assistant", "system", "developer")


def read_message(message: Json) -> Message:
    """Raises ValueError, KeyError, TypeError or AttributeError on a dict of another shape."""
    role, content = message["role"], message.get("content")
    if len(message) == 2 and isinstance(content, str) and role in _ROLES:
        return Message(role, (Text(content),))
    if role == "tool":
        return Message("tool", (ToolResult(text_of(message["tool_call_id"]), _content(content or "")),))
    if role == "assistant":
        return _assistant(message)
    if role not in _ROLES:
        raise ValueError(f"'{role}' is not a role")
    return Message(role, _content(message["content"]), name=message.get("name"))


def _assistant(message: Json) -> Message:
    parts = assistant_parts(message)
    for part in parts:
        if isinstance(part, ToolCall) and part.invalid_arguments is not None:
            raise ValueError(f"the arguments of its call to {part.name} are not a JSON object")
    if isinstance(content := message.get("content"), list):
        # Read block by block, so that markers are kept and a block of another kind is refused.
        texts = _content([block for block in content if block.get("type") != "thinking"])
        reasoning = [part for part in parts if isinstance(part, Reasoning)]
        parts = (*reasoning, *texts, *(part for part in parts if isinstance(part, ToolCall)))
    signed = any(part.opaque for part in parts)
    return Message("assistant", parts, ANY_CHAT_ISSUER if signed else None, message.get("name"))


def _content(content: Any) -> tuple[Text | Image | Document, ...]:
    if isinstance(content, str):
        return (Text(content),)
    if not isinstance(content, list | tuple):
        raise TypeError(f"its content is a {type(content).__name__}, not text or a list of parts")
    return tuple(map(_part, content))


def _part(part: Any) -> Text | Image | Document:
    if isinstance(part, Text | Image | Document):
        return part
    kind, marker = part["type"], part.get("cache_control")
    if kind in ("text", "refusal"):
        return Text(text_of(part[kind]), cache_control=marker)
    if kind == "image_url":
        image = part[kind] if isinstance(part[kind], dict) else {"url": part[kind]}
        return Image(**media_source(image["url"]), detail=image.get("detail"), cache_control=marker)
    if kind == "file":
        return Document(
            **media_source(part[kind]["file_data"]), name=part[kind].get("filename"), cache_control=marker
        )
    raise ValueError(f"a part of type '{kind}' is not supported; text, image_url and file are")


def media_source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"url": url}
    header, _, data = url.partition(";base64,")
    if not data:
        raise ValueError("a data: URL must hold base64")
    return {"data": from_base64(data), "media_type": header.removeprefix("data:").partition(";")[0]}


def read_tool(tool: Json) -> ToolSpec | None:
    """None for a provider's built-in tool, which is passed on as it is."""
    function = tool.get("function")
    if function is None:
        if tool.get("type", "function" if "name" in tool else None) != "function":
            return None
        function = tool
    return ToolSpec(
        function["name"],
        function.get("description"),
        function.get("parameters") or function.get("input_schema"),
        function.get("strict"),
        tool.get("cache_control"),
    )
