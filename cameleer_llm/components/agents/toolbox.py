"""A runtime's tools, by tag, and the one envelope that they are called through."""

import traceback
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from cameleer_llm.agent.envelope import Envelope
from cameleer_llm.agent.runner import by_name
from cameleer_llm.agent.tools import Tool
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.engine.beans import imported
from cameleer_llm.engine.errors import describe
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.settings import AgentSettings


class Toolbox:
    def __init__(self, engine: Engine) -> None:
        settings = engine.properties.settings(AgentSettings)
        self.envelope = Envelope(engine.store, settings.lease, settings.retention)
        self.tools: list[Tool] = []
        for tool in (*engine.python_tools, *_tools_in(settings.tools)):
            self.add(tool)
        engine.on_stop(self.envelope.drain)

    def add(self, tool: Tool) -> None:
        for other in self.tools:
            if other is tool:
                return
            if other.name != tool.name:
                continue
            is_apart = other.tags and tool.tags and not set(other.tags) & set(tool.tags)
            # The ledger knows a tool by its name, so two with effects would share their keys.
            if not (is_apart and other.read_only and tool.read_only):
                raise ConfigError(f"There is already a tool '{tool.name}'.")
        self.tools.append(tool)

    def tagged(self, patterns: Iterable[str]) -> list[Tool]:
        """Those with a tag that fits a pattern, such as `shop` or `shop*`. An untagged tool fits none."""
        patterns = list(patterns)
        return [
            t for t in self.tools if any(fnmatchcase(tag, pattern) for tag in t.tags for pattern in patterns)
        ]

    def for_model(self, tags: Sequence[str]) -> dict[str, Tool]:
        """As in Camel, the untagged tools join every model's."""
        for tag in tags:
            if not self.tagged([tag]):
                known = {each for tool in self.tools for each in tool.tags}
                raise ConfigError(f"No tool has the tag '{tag}'. {suggest(tag, known)}")
        return by_name([*self.tagged(tags), *(tool for tool in self.tools if not tool.tags)])


def _tools_in(module_names: Sequence[str]) -> list[Tool]:
    found = []
    for name in module_names:
        try:
            module = imported(name)
        except Exception as error:
            frames = (each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>")
            where = next((f"{each.filename}:{each.lineno}: " for each in frames), "")
            raise ConfigError(f"camel.agent.tools: {where}{describe(error)}") from error
        if not (tools := [each for each in vars(module).values() if isinstance(each, Tool)]):
            raise ConfigError(f"camel.agent.tools: the module {name} has no @tool functions.")
        found += tools
    return found
