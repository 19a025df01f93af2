"""Tools for testing code that calls models, with no network and no keys."""

from cameleer_llm.testing.simulator.server import Simulator
from cameleer_llm.testing.simulator.steps import Answer, Fault, Received, Verbatim

__all__ = ["Answer", "Fault", "Received", "Simulator", "Verbatim"]
