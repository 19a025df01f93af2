"""The route engine: Camel's YAML, compiled once to closures. It knows nothing of models."""

from cameleer_llm.engine.endpoints import Component, Endpoint
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.lifecycle import Route

__all__ = ["Component", "Endpoint", "Exchange", "Processor", "Route"]
