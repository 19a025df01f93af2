"""The tools that outside agents reach, over plain HTTP and over MCP alike."""

import asyncio
import logging
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase

from starlette.exceptions import HTTPException

from cameleer_llm.agent.envelope import Origin
from cameleer_llm.agent.outcomes import Outcome
from cameleer_llm.agent.runner import by_name
from cameleer_llm.agent.tools import Tool
from cameleer_llm.components.agents.toolbox import Toolbox
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.messages import Json
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import ServerSettings
from cameleer_llm.server.keyring import Caller

log = logging.getLogger("cameleer")

MAX_IDEMPOTENCY_KEY_CHARS = 255


class ExposedTools:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._toolbox = engine, engine.shared(Toolbox)
        self._tags = engine.properties.settings(ServerSettings).mcp_tags
        self._by_grant: dict[tuple[str, ...], dict[str, Tool]] = {}
        try:
            self._reached_by(self._tags)
        except ConfigError as error:
            raise ConfigError(f"camel.server.mcpTags: {error}") from None
        for tag in self._tags:
            if not self._toolbox.tagged([tag]):
                log.warning("camel.server.mcpTags: no tool has the tag '%s'", tag)

    def of(self, caller: Caller) -> dict[str, Tool]:
        try:
            return self._reached_by(caller.grants.tools if caller.name else self._tags)
        except ConfigError as error:
            raise HTTPException(409, f"{error} This key is granted both. Rename one.") from None

    def find(self, caller: Caller, name: str) -> Tool:
        """One that is not granted looks the same as one that does not exist."""
        tools, name = self.of(caller), name[:100]
        if name not in tools:
            raise HTTPException(404, f"No tool {name!r} is exposed to this caller. {suggest(name, tools)}")
        return tools[name]

    async def call(self, caller: Caller, tool: Tool, arguments: Json, idempotency_key: str) -> Outcome:
        """Cancelling this stops the waiting, never the call."""
        work = self._toolbox.envelope.call_alone(tool, arguments, Origin(caller.name), idempotency_key)
        return await asyncio.shield(self._engine.spawn(work))

    def _reached_by(self, granted: tuple[str, ...]) -> dict[str, Tool]:
        if granted not in self._by_grant:
            self._by_grant[granted] = by_name(
                tool
                for tool in self._toolbox.tools
                if any(_fits(tag, granted) and _fits(tag, self._tags or ["*"]) for tag in tool.tags)
            )
        return self._by_grant[granted]


def _fits(tag: str, patterns: Sequence[str]) -> bool:
    return bool(tag) and any(fnmatchcase(tag, pattern) for pattern in patterns)


def listing(tool: Tool) -> Json:
    """In MCP's form. The hints say what the envelope takes the tool for."""
    hints = {"readOnlyHint": tool.read_only, "idempotentHint": tool.idempotent}
    return {
        "name": tool.name,
        "description": tool.spec.description,
        "inputSchema": tool.spec.schema,
        "annotations": {hint: True for hint, holds in hints.items() if holds} | tool.annotations,
    }


def idempotency_key(given: object) -> str:
    """The caller's own, or else a new one."""
    if given is None:
        return os.urandom(16).hex()
    if isinstance(given, str) and given.isprintable() and 0 < len(given) <= MAX_IDEMPOTENCY_KEY_CHARS:
        return given
    raise HTTPException(400, f"An idempotency key is 1 to {MAX_IDEMPOTENCY_KEY_CHARS} printable characters.")
