"""An LLM gateway and agent-step runtime with Camel-compatible routes."""

import importlib
from typing import TYPE_CHECKING

from cameleer_llm.core.errors import Attempt, ConfigError, ModelError
from cameleer_llm.core.messages import Document, Image, Message, Reasoning, Text, ToolCall, ToolResult
from cameleer_llm.core.reply import Embeddings, Reply
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.core.stream import Event, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from cameleer_llm.core.usage import Usage
from cameleer_llm.model import Model
from cameleer_llm.model.inputs import read_conversation as to_messages

if TYPE_CHECKING:
    from cameleer_llm.agent import (
        Agent,
        CallError,
        Outcome,
        Pending,
        Run,
        RunError,
        Tool,
        ToolContext,
        ToolError,
        tool,
    )
    from cameleer_llm.agent.mcp import McpServer
    from cameleer_llm.components.route_schema import route_schema
    from cameleer_llm.runtime import Runtime
    from cameleer_llm.store import StoreError

__all__ = [
    "Agent",
    "Attempt",
    "CallError",
    "ConfigError",
    "Document",
    "Embeddings",
    "Event",
    "Image",
    "McpServer",
    "Message",
    "Model",
    "ModelError",
    "Outcome",
    "Pending",
    "Reasoning",
    "ReasoningDelta",
    "Reply",
    "Run",
    "RunError",
    "Runtime",
    "StoreError",
    "Text",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolCallStart",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "route_schema",
    "to_messages",
    "tool",
]


def __getattr__(name: str) -> object:
    # A program that only calls models does not pay for importing the rest.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {
        "McpServer": "agent.mcp",
        "Runtime": "runtime",
        "StoreError": "store",
        "route_schema": "components.route_schema",
    }
    home = homes.get(name, "agent")
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
