"""`@tool`, which makes a tool of a Python function."""

import asyncio
import contextvars
import inspect
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from cameleer_llm.agent.signature import read_signature, refuse_generator
from cameleer_llm.agent.tools import Action, Tool, ToolContext, always, key_reader, listed
from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.messages import Json
from cameleer_llm.core.options import parse_duration
from cameleer_llm.core.request import ToolSpec

P = ParamSpec("P")
T = TypeVar("T")

MAX_TOOL_THREADS = 256


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    read_only: bool
    """It has no effects, so it just runs."""
    idempotent: bool
    """Its back end honours `call.idempotency_key`, so it may run again when its outcome is unknown."""
    key: str | Sequence[str]
    """What makes two calls one action, across runs: arguments, `argument.field` or `context.field`."""
    key_ttl: float | str | None
    approval: bool | Callable[..., Any]
    """A person must agree first: always, or when this function says so."""
    reconcile: Callable[..., Any] | None
    """Finds out an unknown outcome: the result if it happened, False if it did not, None if it cannot tell."""
    compensate: Callable[..., Any] | None
    """Undoes the call, in a rollback."""
    timeout: float | str | None
    tags: str | Sequence[str]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FunctionTool(Tool, Generic[P, T]):
    function: Callable[P, T]

    def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        """Calls the plain function, outside the envelope, as a unit test would."""
        return self.function(*arguments, **keywords)


@overload
def tool(function: Callable[P, T], /, **options: Unpack[ToolOptions]) -> FunctionTool[P, T]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, T]], FunctionTool[P, T]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Makes a tool of a sync or async function. Its schema comes from the type hints and the docstring."""
    known = ToolOptions.__annotations__
    for name in options.keys() - known:
        raise ConfigError(f"Unknown tool option '{name}'. {suggest(name, known)}")
    if function is None:
        return partial(tool, **options)
    if not callable(function):
        raise ConfigError("@tool takes a function, and keywords. To name the tool, write @tool(name=...).")
    return _function_tool(function, options)


def _function_tool(function: Callable[P, T], options: ToolOptions) -> FunctionTool[P, T]:
    signature = read_signature(function, ToolContext)
    name = options.get("name") or getattr(getattr(function, "func", function), "__name__", "")
    parameters = list(signature.schema["properties"])

    async def run(arguments: Json, call: ToolContext) -> Any:
        extra = {signature.context_parameter: call} if signature.context_parameter else {}
        return await _call(function, arguments | extra)

    def hook(role: str, given: Callable[..., Any] | None) -> Action | None:
        return given and _hook(given, f"The {role} hook of {name}", parameters, role == "compensate")

    def seconds(duration: float | str | None) -> float | None:
        return parse_duration(duration, in_uri=False) if duration else None

    key, approval, compensate = options.get("key"), options.get("approval"), options.get("compensate")
    return FunctionTool(
        ToolSpec(name, options.get("description") or signature.description, signature.schema),
        run,
        signature.convert,
        read_only=options.get("read_only", False),
        idempotent=options.get("idempotent", False),
        key=key_reader(listed(key), parameters, name) if key else None,
        key_ttl=seconds(options.get("key_ttl")),
        approval=hook("approval", approval) if callable(approval) else always if approval else None,
        reconcile=hook("reconcile", options.get("reconcile")),
        compensate=hook("compensate", compensate),
        compensates_idempotently=isinstance(compensate, Tool) and compensate.idempotent,
        timeout=seconds(options.get("timeout")),
        stoppable=inspect.iscoroutinefunction(function),
        tags=listed(options.get("tags", ())),
        function=function,
    )


def _hook(given: Callable[..., Any], title: str, parameters: Sequence[str], has_result: bool) -> Action:
    """A hook names what it wants: any of the tool's arguments, `call`, and `result` if there is one."""
    function = given.function if isinstance(given, FunctionTool) else given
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
    except (StopIteration, SystemExit) as error:
        # A future cannot carry the one, and the other ends the loop.
        raise RuntimeError(f"The tool raised {error!r}") from error


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Not the loop's own few threads: slow tools would starve its name look-ups."""
    return ThreadPoolExecutor(MAX_TOOL_THREADS, "cameleer-tool")
