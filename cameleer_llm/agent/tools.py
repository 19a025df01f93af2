"""What a tool is, and `@tool`, which makes one from a function."""

import asyncio
import contextvars
import inspect
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, overload

from cameleer_llm.agent.signature import InvalidArguments, read_signature, refuse_generator
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.messages import Json
from cameleer_llm.core.options import parse_duration
from cameleer_llm.core.request import ToolSpec
from cameleer_llm.core.shapes import checker_for

MAX_TOOL_THREADS = 256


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
    """A function, a route or an MCP server's tool, in the one form that the envelope runs."""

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
    function: Callable[..., Any] | None = None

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

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Calls the plain function, outside the envelope, as a unit test would."""
        if self.function is None:
            raise TypeError(f"{self.name} is not a Python function. Give it to an Agent.")
        return self.function(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


@overload
def tool(function: Callable[..., Any], /, **options: Any) -> Tool: ...
@overload
def tool(**options: Any) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a tool of a sync or async function. Its schema comes from the type hints and the docstring.

    The options are those of `function_tool`.
    """
    known = list(inspect.signature(function_tool).parameters)[1:]
    for name in options.keys() - known:
        raise ConfigError(f"Unknown tool option '{name}'. {suggest(name, known)}")
    return partial(function_tool, **options) if function is None else function_tool(function, **options)


def function_tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    key: str | Sequence[str] = (),
    key_ttl: float | str | None = None,
    approval: bool | Callable[..., Any] = False,
    reconcile: Callable[..., Any] | None = None,
    compensate: Callable[..., Any] | None = None,
    timeout: float | str | None = None,
    tags: str | Sequence[str] = (),
) -> Tool:
    signature = read_signature(function, ToolContext)
    name = name or getattr(getattr(function, "func", function), "__name__", "")
    parameters = list(signature.schema["properties"])

    async def run(arguments: Json, call: ToolContext) -> Any:
        extra = {signature.context_parameter: call} if signature.context_parameter else {}
        return await _call(function, arguments | extra)

    def hook(role: str, given: Callable[..., Any] | None) -> Action | None:
        return given and _hook(given, f"The {role} hook of {name}", parameters, role == "compensate")

    return Tool(
        ToolSpec(name, description or signature.description, signature.schema),
        run,
        signature.convert,
        read_only=read_only,
        idempotent=idempotent,
        key=key_reader(listed(key), parameters, name) if key else None,
        key_ttl=parse_duration(key_ttl, in_uri=False) if key_ttl else None,
        approval=hook("approval", approval) if callable(approval) else always if approval else None,
        reconcile=hook("reconcile", reconcile),
        compensate=hook("compensate", compensate),
        compensates_idempotently=isinstance(compensate, Tool) and compensate.idempotent,
        timeout=parse_duration(timeout, in_uri=False) if timeout else None,
        stoppable=inspect.iscoroutinefunction(function),
        tags=listed(tags),
        function=function,
    )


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


def _hook(given: Callable[..., Any], title: str, parameters: Sequence[str], has_result: bool) -> Action:
    """A hook names what it wants: any of the tool's arguments, `call`, and `result` if there is one."""
    function = given.function if isinstance(given, Tool) and given.function else given
    if isinstance(given, Tool) and (given.approval or given.key):
        raise ConfigError(f"{title} is a tool with an approval or a key, which a hook would not honour.")
    refuse_generator(function, title)
    wanted = inspect.signature(function).parameters.values()
    takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted)
    names = {each.name for each in wanted}
    contexts = {each.name for each in wanted if each.annotation in (ToolContext, "ToolContext")}
    offered = [*parameters, "call", *contexts, *(["result"] if has_result else [])]
    for each in wanted:
        is_named = each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if is_named and each.default is each.empty and each.name not in offered:
            raise ConfigError(
                f"{title} takes '{each.name}', which it cannot be given. {suggest(each.name, offered)}"
            )

    async def action(arguments: Json, call: ToolContext) -> Any:
        values = {"call": call, "result": call.result} | arguments | dict.fromkeys(contexts, call)
        return await _call(function, {name: values[name] for name in offered if takes_all or name in names})

    return action


async def _call(function: Callable[..., Any], arguments: Json) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(**arguments)
    in_context = partial(contextvars.copy_context().run, _in_thread, function, arguments)
    value = await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), in_context)
    return await value if inspect.isawaitable(value) else value


def _in_thread(function: Callable[..., Any], arguments: Json) -> Any:
    try:
        return function(**arguments)
    except (
        StopIteration,
        SystemExit,
    ) as error:  # A future cannot carry the one, and the other ends the loop.
        raise RuntimeError(f"The tool raised {error!r}") from error


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Not the loop's own few threads: slow tools would starve its name look-ups."""
    return ThreadPoolExecutor(MAX_TOOL_THREADS, "cameleer-tool")
