"""An LLM gateway and agent-step runtime with Camel-compatible routes."""
