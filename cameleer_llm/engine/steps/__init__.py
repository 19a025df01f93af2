"""The steps. Each is one function that runs at load and returns the closure that runs for each message."""

from cameleer_llm.engine.steps import flow, formats, message, sending

__all__ = ["flow", "formats", "message", "sending"]
