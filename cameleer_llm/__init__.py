"""An LLM gateway and agent-step runtime with Camel-compatible routes."""

from typing import TYPE_CHECKING

from cameleer_llm.core.errors import Attempt, ConfigError, ModelError
from cameleer_llm.core.messages import Document, Image, Message, Reasoning, Text, ToolCall, ToolResult
from cameleer_llm.core.reply import Embeddings, Reply
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.core.stream import Event, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from cameleer_llm.core.usage import Usage
from cameleer_llm.model import Model

if TYPE_CHECKING:
    from cameleer_llm.runtime import Runtime

__all__ = [
    "Attempt",
    "ConfigError",
    "Document",
    "Embeddings",
    "Event",
    "Image",
    "Message",
    "Model",
    "ModelError",
    "Reasoning",
    "ReasoningDelta",
    "Reply",
    "Runtime",
    "Text",
    "TextDelta",
    "ToolCall",
    "ToolCallDelta",
    "ToolCallStart",
    "ToolResult",
    "ToolSpec",
    "Usage",
]


def __getattr__(name: str) -> object:
    # A program that only calls models does not pay for importing the route engine.
    if name == "Runtime":
        from cameleer_llm.runtime import Runtime

        return Runtime
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
