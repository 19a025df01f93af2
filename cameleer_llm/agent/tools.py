"""What a tool is, whether it is made from a function, a route or an MCP server's."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cameleer_llm.agent.signature import InvalidArguments
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.messages import Json
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.core.shapes import checker_for


class ToolError(Exception):
    """Raise it to tell the model that the call failed, and that nothing happened."""


class Unsettled(Exception):
    """The outcome is unknown, for a reason that can be shown as it is: "It ..."."""


@dataclass(frozen=True, slots=True)
class ToolContext:
    """A tool gets it through a parameter of this type, which the model does not see."""

    idempotency_key: str
    """The same on every try of this call. Pass it to the back end."""
    context: Json
    deps: Any = None
    run_id: str | None = None
    caller: str = ""
    """The name of the key that the call came in with."""
    result: Any = None
    """In `compensate`, what the tool returned, as JSON holds it."""


Action = Callable[[Json, ToolContext], Awaitable[Any]]


@dataclass(frozen=True, eq=False)
class Tool:
    """The one form that the envelope runs."""

    spec: ToolSpec
    run: Action
    convert: Callable[[Json], Json] = dict
    read_only: bool = False
    idempotent: bool = False
    key: Callable[[Json, Json], object] | None = None
    """From the arguments and the context to what makes two calls the same action. Raises InvalidArguments."""
    key_ttl: float | None = None
    approval: Action | None = None
    reconcile: Action | None = None
    compensate: Action | None = None
    compensates_idempotently: bool = False
    timeout: float | None = None
    stoppable: bool = True
    """Cancelling `run` stops it. A thread goes on, and so must a route."""
    ends_run: bool = False
    """Its result is the run's answer."""
    tags: tuple[str, ...] = ()
    annotations: Json = field(default_factory=dict)
    """MCP's hints, and the title."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", self.name):
            raise ConfigError(f"'{self.name}' cannot name a tool. Use up to 64 letters, digits, _ and -.")
        if self.read_only and (self.key or self.reconcile or self.compensate):
            raise ConfigError(
                f"{self.name} is read-only, so it has no use for a key, reconcile or compensation."
            )
        if self.key_ttl and not self.key:
            raise ConfigError(f"{self.name} has a lifetime for its key, but no key.")

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def _faults_in(self) -> Callable[[Any], list[str]]:
        return checker_for(self.spec.schema)

    @cached_property
    def defaults(self) -> Json:
        declared = self.spec.schema.get("properties", {}).items()
        return {
            name: each["default"] for name, each in declared if isinstance(each, dict) and "default" in each
        }

    def bind(self, arguments: Json) -> Json:
        """The arguments as the tool takes them. Raises InvalidArguments, with every fault."""
        if faults := self._faults_in(arguments):
            raise InvalidArguments(faults)
        return self.convert(arguments)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


async def always(arguments: Json, call: ToolContext) -> bool:
    return True


def key_reader(
    names: Sequence[str], parameters: Sequence[str], tool_name: str
) -> Callable[[Json, Json], object]:
    """Each name is an argument, `argument.field` or `context.field`."""
    for head in (name.partition(".")[0] for name in names):
        if head not in (*parameters, "context"):
            hint = suggest(head, parameters)
            raise ConfigError(f"The key '{head}' is not an argument of {tool_name}, nor context.NAME. {hint}")

    def read(arguments: Json, context: Json) -> object:
        values = []
        for name in names:
            value: Any = {"context": context} | arguments
            for step in name.split("."):
                value = value.get(step) if isinstance(value, Mapping) else getattr(value, step, None)
            if value is None or value == "":  # Otherwise every call without it would count as one action.
                raise InvalidArguments([f"{name} identifies this action, and has no value"])
            values.append(value)
        return values

    return read


def listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(name.strip() for name in (names.split(",") if isinstance(names, str) else names))
