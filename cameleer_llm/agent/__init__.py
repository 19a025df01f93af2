"""The tool loop, and the envelope that makes each of its effects happen once."""

from cameleer_llm.agent.facade import Agent
from cameleer_llm.agent.functions import tool
from cameleer_llm.agent.outcomes import Outcome, Pending, ToolOutput
from cameleer_llm.agent.run import Run, RunError
from cameleer_llm.agent.tools import Tool, ToolContext, ToolError
from cameleer_llm.store.calls import CallError

__all__ = [
    "Agent",
    "CallError",
    "Outcome",
    "Pending",
    "Run",
    "RunError",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolOutput",
    "tool",
]
