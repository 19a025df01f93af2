"""A function's parameters as the schema that a model sees, and the model's JSON as the function's arguments."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from cameleer_llm.agent.plain import plain
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.messages import Json
from cameleer_llm.core.shapes import shape_of, with_root_in_place


class InvalidArguments(ValueError):
    def __init__(self, faults: list[str]) -> None:
        super().__init__(
            "The arguments are not valid, so nothing was run:" + "".join(f"\n- {f}" for f in faults)
        )


class Signature(NamedTuple):
    description: str | None
    schema: Json
    convert: Callable[[Json], Json]
    """From arguments that fit the schema to typed values, with defaults filled in. Raises InvalidArguments."""
    context_parameter: str | None


def read_signature(function: Callable[..., Any], context_type: type) -> Signature:
    import docstring_parser

    name = getattr(function, "__name__", "the tool")
    refuse_generator(function, name)
    docstring = docstring_parser.parse(inspect.getdoc(getattr(function, "func", function)) or "")
    documented = {each.arg_name: each.description for each in docstring.params}
    hints = _hints(function, name)
    schema: Json = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    parsers, defaults, context_parameter = {}, {}, None
    for parameter in inspect.signature(function).parameters.values():
        hint = hints.get(parameter.name, Any)
        if isinstance(function, partial) and parameter.name in function.keywords:
            continue  # It is the program's to set, and may be a secret.
        if context_type in (hint, *get_args(hint)):
            context_parameter = parameter.name
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigError(f"A model can pass only named arguments, so {name} cannot take '{parameter}'.")
        if parameter.name == "self":
            raise ConfigError(f"{name} is a method. Make the tool from an instance: tool(service.{name}).")
        try:
            shape = shape_of(hint)
        except ConfigError as error:
            raise ConfigError(f"Parameter '{parameter.name}' of {name}: {error}") from None
        own = dict(with_root_in_place(shape.schema))
        for key, definition in own.pop("$defs", {}).items():
            if schema.setdefault("$defs", {}).setdefault(key, definition) != definition:
                raise ConfigError(f"{name} takes two different types that are both called {key}.")
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        written = (note for note in notes if isinstance(note, str))
        if description := next(written, documented.get(parameter.name)):
            own["description"] = description
        if parameter.default is parameter.empty:
            schema["required"].append(parameter.name)
        else:
            defaults[parameter.name] = parameter.default
            with suppress(TypeError):  # A default that is not JSON is not shown.
                own["default"] = plain(parameter.default)
        schema["properties"][parameter.name], parsers[parameter.name] = own, shape.parse

    def convert(arguments: Json) -> Json:
        values, faults = dict(defaults), []
        for key, value in arguments.items():
            try:
                values[key] = parsers[key](msgspec.json.encode(value))
            except ValueError as error:
                faults.append(f"/{key}: {error}")
        if faults:
            raise InvalidArguments(faults)
        return values

    return Signature((docstring.description or "").strip() or None, schema, convert, context_parameter)


def refuse_generator(function: Callable[..., Any], name: str) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(
            f"{name} is a generator, so calling it would run nothing. Return the result instead."
        )


def _hints(function: Callable[..., Any], name: str) -> dict[str, Any]:
    target = getattr(function, "func", function)  # A partial has no hints of its own.
    try:
        return get_type_hints(
            target if inspect.isroutine(target) else type(target).__call__, include_extras=True
        )
    except NameError as error:
        raise ConfigError(
            f"The type hints of {name} cannot be read: {error}. Define it at module level."
        ) from None
