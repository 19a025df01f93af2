"""Beans: Camel's own that routes commonly declare, and the user's Python objects."""

import asyncio
import inspect
import pkgutil
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import Options, Secret
from cameleer_llm.engine import strategies
from cameleer_llm.engine.dsl.nodes import Node
from cameleer_llm.engine.dsl.problems import Problems
from cameleer_llm.engine.durable.claims import MemoryKeys
from cameleer_llm.engine.exchange import Exchange, Processor
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.values import converter


class MemoryRepository(Options, frozen=True):
    """Idempotent keys that are forgotten at exit."""

    cache_size: Annotated[int, "Keys kept; the least recently seen goes first.", Meta(ge=1)] = 1000


class RedisRepository(Options, frozen=True):
    """Idempotent keys in [Redis](scaling.md#idempotent-keys-in-redis). Camel's `Spring` and `String` names work too."""

    habits: ClassVar[Mapping[str, str]] = {
        "processorname": "Write repositoryName.",
        "flushonstartup": "It is not supported: each worker that started would wipe the others' keys.",
    } | dict.fromkeys(
        ["redisconfiguration", "redistemplate", "host", "port"], "Write url: redis://host:6379/0."
    )

    repository_name: Annotated[str, "Repositories with one name share their keys.", Meta(min_length=1)]
    url: Annotated[Secret | None, "The server; by default the config's `cache`."] = None
    expiry: Annotated[int, "Seconds until a key expires; 0 is never.", Meta(ge=0, le=10**10)] = 0


class SagaService(Options, frozen=True):
    """Accepted, and changes nothing: sagas are always kept in the store."""


BUILT_IN: dict[str, type[Options]] = {
    "MemoryIdempotentRepository": MemoryRepository,
    "RedisIdempotentRepository": RedisRepository,
    "InMemorySagaService": SagaService,
    "GroupedBodyAggregationStrategy": strategies.GroupedBody,
    "StringAggregationStrategy": strategies.JoinedText,
    "UseLatestAggregationStrategy": strategies.UseLatest,
    "UseOriginalAggregationStrategy": strategies.UseOriginal,
}


class Declaration(Options, frozen=True):
    name: Annotated[str, "What routes call it."]
    type: Annotated[str, "One of Camel's classes below, or a Python class or function as module.name."]


def declare(node: Node, engine: Engine, problems: Problems) -> None:
    options = node.options(Declaration, problems, ["properties"])
    if options.name not in engine.beans:  # One that was given in code takes its place.
        engine.beans[options.name] = None  # If it cannot be made, its users are not reported as well.
        engine.beans[options.name] = create(
            options.type, node.place.file.parent, node["properties"].plain() or {}
        )


def imported(name: str, folder: Path = Path()) -> Any:
    """The user's `module` or `module:name`. It may be in the working directory, or in a route file's folder."""
    sys.path += [
        path for path in dict.fromkeys([str(Path.cwd()), str(folder.resolve())]) if path not in sys.path
    ]
    return pkgutil.resolve_name(name)


def _short_name(name: str) -> str:
    return re.sub(r"^(Spring)?Redis(String)?", "Redis", name.rpartition(".")[2])


def create(name: str, folder: Path, properties: dict[str, Any]) -> Any:
    name = name.removeprefix("#class:")
    short = _short_name(name)
    if short in BUILT_IN:
        bean = BUILT_IN[short].parse(properties)
        return MemoryKeys(bean.cache_size) if isinstance(bean, MemoryRepository) else bean
    if name.startswith(("org.apache.camel.", "java.")):
        hint = suggest(short, BUILT_IN)
        if "Repository" in short:
            hint = "Leave the repository out: keys go to the store."
        raise ConfigError(f"The Java class '{name.rpartition('.')[2]}' is not supported. {hint}")
    try:
        found = imported(name, folder)
        return found(**properties) if isinstance(found, type) or properties else found
    except Exception as error:
        raise ConfigError(f"Cannot make a bean of '{name}': {type(error).__name__}: {error}") from error


def find(reference: str, engine: Engine, folder: Path) -> Any:
    """`name`, `#name`, `#bean:name` or `#class:module.name`."""
    if reference.startswith("#class:"):
        return create(reference, folder, {})
    name = reference.removeprefix("#bean:").removeprefix("#")
    if name not in engine.beans:
        is_class = _short_name(name) in BUILT_IN or "." in name
        hint = f"For a class, write #class:{name}." if is_class else suggest(name, engine.beans)
        raise ConfigError(f"There is no bean '{name}'. {hint}")
    if engine.beans[name] is None:
        raise ConfigError(Problems.UNKNOWN)
    return engine.beans[name]


def _is_method(member: object) -> bool:
    return inspect.isroutine(member) and not isinstance(member, cached_property)


def method_of(bean: Any, method: str | None) -> Callable[..., Any]:
    if method is None and callable(bean):
        return bean  # type: ignore[no-any-return]
    routines = inspect.getmembers_static(bean, _is_method)  # Without running its properties.
    public = [name for name, _ in routines if not name.startswith("_")]
    if method is None and len(public) == 1:
        method = public[0]
    if method not in public:
        problem = f"The bean has no method '{method}'." if method else "Name the bean's 'method'."
        raise ConfigError(f"{problem} {suggest(method or '', public)}")
    return getattr(bean, method)  # type: ignore[no-any-return]


def as_async(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """A plain function runs in a thread."""
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    is_async |= inspect.isasyncgenfunction(function)

    async def run(*arguments: Any, **named: Any) -> Any:
        bound = partial(function, *arguments, **named)
        result = bound() if is_async else await asyncio.to_thread(bound)
        return await result if inspect.isawaitable(result) else result

    return run


_BY_NAME: dict[str, Callable[[Exchange], Any]] = {
    "exchange": lambda exchange: exchange,
    "headers": lambda exchange: exchange.headers,
    "properties": lambda exchange: exchange.properties,
    "variables": lambda exchange: exchange.variables,
}


def caller(function: Callable[..., Any]) -> Processor:
    """Calls a function with the parts of the exchange that it names. Its result, if any, is the body."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError as error:
        raise ConfigError(f"Wrap the bean in a Python function: {error}.") from None
    others = [each for each in parameters if each.name not in _BY_NAME and each.kind is not each.VAR_KEYWORD]
    if any(each.default is each.empty and each.kind is not each.VAR_POSITIONAL for each in others[1:]):
        raise ConfigError(
            f"A bean takes the body, and any of: {', '.join(_BY_NAME)}. Not '{others[1].name}'."
        )
    readers = {each.name: _BY_NAME[each.name] for each in parameters if each.name in _BY_NAME}
    body_goes_first = bool(others) and others[0] is next(iter(parameters))
    annotation = getattr(others[0].annotation, "__name__", others[0].annotation) if others else None
    convert = converter(annotation if annotation in ("str", "bytes", "int", "float", "dict") else "Object")
    run = as_async(function)

    async def call(exchange: Exchange) -> None:
        body = convert(await exchange.read_body())
        named = {name: read(exchange) for name, read in readers.items()}
        if others and not body_goes_first:
            named[others[0].name] = body
        await exchange.begin_effect()
        result = await (run(body, **named) if body_goes_first else run(**named))
        if result is not None:
            exchange.body = result
        exchange.adopt_stream()

    return call
