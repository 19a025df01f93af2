"""The HTTP side: one ASGI application for a runtime, and the server that runs it."""

from cameleer_llm.server.app import create_app
from cameleer_llm.server.listener import listening

__all__ = ["create_app", "listening"]
