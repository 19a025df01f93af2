"""Camel's `mcpServer.NAME.*` options, as the servers that they describe."""

from collections.abc import Mapping

from cameleer_llm.agent.facade import ToolSource
from cameleer_llm.core.errors import ConfigError


def servers_named(written: Mapping[str, str], timeout: float) -> list[ToolSource]:
    raise ConfigError("mcpServer is not supported.")
