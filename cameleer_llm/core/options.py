"""Options are declared once, as a typed struct. URIs, keywords and the reference tables all read it.

class TimerOptions(Options):
    period: Annotated[Duration, "Time between ticks."] = Duration(1)
    repeat_count: Annotated[int, "Ticks to fire; 0 is endless.", Meta(ge=0)] = 0
    header: Annotated[dict[str, str], "Written header.NAME=value in a URI."] = {}
"""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, NewType, Self, Union, get_args, get_origin

import msgspec

from cameleer_llm.core.errors import ConfigError, suggest

Duration = NewType("Duration", float)
"""Seconds, once parsed."""

_SECONDS_PER = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_TERM = re.compile(r"(\d{1,15}(?:\.\d{1,15})?) ?(ms|s|m|h|d) ?")


class Secret(str):
    """Text that a repr does not show."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "'***'"


class Options(msgspec.Struct, frozen=True, kw_only=True):
    habits: ClassVar[Mapping[str, str]] = {}
    """Advice for names that people bring from other libraries, where the nearest spelling would mislead."""

    @classmethod
    def parse(cls, written: Mapping[str, object]) -> Self:
        """Builds the options from a URI's or a route's text values."""
        values = read_options(cls, written, in_uri=True)
        for option in declared(cls).values():
            if option.default is msgspec.NODEFAULT and option.name not in values:
                raise ConfigError(f"Option '{option.uri_name}' is required.")
        return cls(**values)


class Option(NamedTuple):
    name: str
    uri_name: str
    type: Any
    limits: msgspec.Meta | None
    default: object
    doc: str


@cache
def declared(options: type[Options]) -> dict[str, Option]:
    """The options of a class, under their spelling-free names."""
    found = {}
    for field in msgspec.structs.fields(options):
        kind, doc, *limits = get_args(field.type)
        if get_origin(kind) in (Union, UnionType):
            (kind,) = (member for member in get_args(kind) if member is not NoneType)
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        uri_name = re.sub(r"_(.)", lambda letter: letter[1].upper(), field.name)
        found[plain_name(field.name)] = Option(
            field.name, uri_name, kind, limits[0] if limits else None, default, doc
        )
    return found


def plain_name(name: str) -> str:
    """maxRetries, max-retries and max_retries are one option."""
    return name.replace("-", "").replace("_", "").lower()


def read_options(options: type[Options], written: Mapping[str, object], *, in_uri: bool) -> dict[str, Any]:
    """Checks and converts the given values alone, so that several sources can be layered."""
    known = declared(options)
    values: dict[str, Any] = {}
    for name, value in written.items():
        head, dot, entry = name.partition(".")
        option = known.get(plain_name(head))
        if option is None or (dot and get_origin(option.type) is not dict):
            names = (each.uri_name if in_uri else each.name for each in known.values())
            advice = options.habits.get(plain_name(head)) or suggest(name, names)
            raise ConfigError(f"Unknown option '{name}'. {advice}")
        if value is None:
            continue
        try:
            if get_origin(option.type) is dict:
                entries = _convert({entry: value} if dot else value, option.type, in_uri)
                values[option.name] = values.get(option.name, {}) | entries
            elif option.name in values:
                raise ConfigError("it is given twice.")
            else:
                values[option.name] = _convert(value, option.type, in_uri, option.limits)
        except ConfigError as error:
            raise ConfigError(f"Option '{name}': {error}") from None
    return values


def parse_duration(value: object, *, in_uri: bool = True) -> Duration:
    """A bare number is milliseconds in a URI or a route, and seconds in Python."""
    if isinstance(value, timedelta):
        return parse_duration(value.total_seconds(), in_uri=False)
    text = str(value).strip().lower()
    if text and not _DURATION_TERM.sub("", text):
        return Duration(sum(float(n) * _SECONDS_PER[unit] for n, unit in _DURATION_TERM.findall(text)))
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ConfigError(f"'{value}' is not a duration. Write, for example, 500ms, 30s or 1h30m.")
    return Duration(number / 1000 if in_uri else number)


def format_duration(seconds: float) -> str:
    """In the largest unit that it is a whole number of."""
    unit = next(
        (unit for unit in "dhms" if seconds >= _SECONDS_PER[unit] and not seconds % _SECONDS_PER[unit]), "ms"
    )
    return f"{seconds / _SECONDS_PER[unit]:.15g}{unit}"


def _convert(value: object, kind: Any, in_uri: bool, limits: msgspec.Meta | None = None) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Duration:
        return parse_duration(value, in_uri=in_uri)
    if kind is Secret:
        if not isinstance(value, str):
            raise ConfigError(f"expected text, not {type(value).__name__}.")
        return Secret(value)
    if origin is Literal:
        return _choose(value, arguments)
    if origin is tuple:
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()] if in_uri else [value]
        if not isinstance(value, list | tuple):
            raise ConfigError(f"expected a list, not {type(value).__name__}.")
        return tuple(_convert(item, arguments[0], in_uri) for item in value)
    if origin is dict:
        if not isinstance(value, Mapping):
            raise ConfigError("expected a mapping. In a URI, write option.NAME=value.")
        return {str(name): _convert(item, arguments[1], in_uri) for name, item in value.items()}
    if kind is Any:
        return _json_or_text(value) if in_uri and isinstance(value, str) else value
    if kind is object:
        return value
    if isinstance(value, str) and kind in (int, float, bool):
        value = re.sub(r"^(-?)\.", r"\g<1>0.", value.strip())  # People write .5 for 0.5.
    try:
        converted = msgspec.convert(value, Annotated[kind, limits] if limits else kind, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{value!r} does not fit. {error}.") from None
    if isinstance(converted, float) and not math.isfinite(converted):
        raise ConfigError(f"{value!r} is not a finite number.")
    return converted


def _choose(value: object, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if choice.lower() == str(value).strip().lower():
            return choice
    raise ConfigError(f"'{value}' is not one of {', '.join(choices)}.")


def _json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
