"""Bodies and headers as text, bytes, numbers and JSON, converted the way Camel would."""

import asyncio
import gc
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.options import parse_duration
from cameleer_llm.engine.errors import BodyTooLarge, RouteError, describe

MAX_BODY_BYTES = 32 * 2**20
MAX_JSON_DEPTH = 128
MAX_ITEMS = 1_000_000
"""Rounds of a loop, numbers in a range, messages in one group."""
_THREAD_ABOVE_BYTES = 256 * 2**10
_NUMBER = re.compile(
    r"[+-]?(?:(\d{1,400})|(?:\d{1,400}\.?\d{0,400}|\.\d{1,400})(?:[eE][+-]?\d{1,3})?)", re.ASCII
)

T = TypeVar("T")
Number = int | float | Decimal


class JsonObject(dict[str, Any]):
    """Jackson's JsonNode: a map whose text is JSON."""


class JsonArray(list[Any]):
    """Likewise, a list."""


def as_json_node(value: Any) -> Any:
    if isinstance(value, dict):
        return JsonObject({key: as_json_node(item) for key, item in value.items()})
    return JsonArray(map(as_json_node, value)) if isinstance(value, list) else value


def to_text(value: Any) -> str:
    """Java's formatting, except that null alone is empty."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    if isinstance(value, (int, float)):
        return "true" if value is True else "false" if value is False else str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8-sig", "replace")
    if isinstance(value, JsonObject | JsonArray):
        return to_json(value).decode()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}={_member(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_member, value)) + "]"
    return describe(value) if isinstance(value, BaseException) else str(value)


def _member(value: Any) -> str:
    return "null" if value is None else to_text(value)


def to_bytes(value: Any) -> bytes:
    """What goes on the wire or into a file. Maps and lists go as JSON, since no one can read {a=1}."""
    if isinstance(value, bytes):
        return value
    return to_json(value) if isinstance(value, Mapping | list | tuple) else to_text(value).encode()


def to_json(value: Any, *, pretty: bool = False) -> bytes:
    encoded = _ENCODER.encode(value)
    return msgspec.json.format(encoded, indent=2) if pretty else encoded


def _plain(value: Any) -> Any:
    return {str(key): item for key, item in value.items()} if isinstance(value, Mapping) else to_text(value)


_ENCODER = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number")


def from_json(value: Any) -> Any:
    """Parses text or bytes. Any other value has been parsed already."""
    if not isinstance(value, str | bytes):
        return value
    data = to_bytes(value).removeprefix(b"\xef\xbb\xbf")
    if len(data) > MAX_BODY_BYTES:
        raise BodyTooLarge("The JSON", MAX_BODY_BYTES)
    try:
        if not _is_too_deep(parsed := msgspec.json.decode(data)):
            return parsed
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RouteError("JsonParseException", f"The body is not JSON: {error}", status=400) from None
    except RecursionError:
        pass
    raise RouteError("JsonParseException", f"The JSON is nested over {MAX_JSON_DEPTH} deep.", status=400)


def _is_too_deep(parsed: Any) -> bool:
    level = [parsed]
    for _ in range(MAX_JSON_DEPTH):
        # The members of its maps and lists. A loop in Python would take as long as the parsing did.
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(member, dict | list) for member in level)


async def crunch(function: Callable[[Any], T], body: Any) -> T:
    """Calls `function(body)`, in a thread if the body is so large that other exchanges would wait."""
    if isinstance(body, str | bytes) and len(body) > _THREAD_ABOVE_BYTES:
        return await asyncio.to_thread(function, body)
    return function(body)


def unescape(text: str) -> str:
    """An option's \\n, \\r and \\t as the characters that they stand for."""
    return text.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t")


def check_charset(name: str | None) -> None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise ConfigError(f"'{name}' is not a known charset.") from None


def as_number(value: Any) -> Number | None:
    """The number that a value is or spells, else None."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if isinstance(value, str | bytes | Decimal) and (match := _NUMBER.fullmatch(to_text(value).strip())):
        number = int(match[0]) if match[1] else float(match[0])
        if isinstance(number, int) or math.isfinite(number):
            return value if isinstance(value, Decimal) else number
    return None


def to_number(value: Any) -> Number:
    number = as_number(value)
    if number is None:
        raise RouteError("NumberFormatException", f"'{_member(value)[:40]}' is not a number.", status=400)
    return number


def as_numbers(values: Sequence[Any]) -> list[Any] | None:
    """Numbers to compare or add up, if they all are: beside a BigDecimal, each keeps its digits."""
    numbers = [*map(as_number, values)]
    if None in numbers:
        return None
    return [*map(_to_decimal, values)] if Decimal in map(type, values) else numbers


def to_numbers(values: Sequence[Any]) -> list[Any]:
    return as_numbers(values) or [*map(to_number, values)]  # Which names the one that is not.


def _to_decimal(value: Any) -> Decimal:
    to_number(value)
    return Decimal(to_text(value).strip())


def to_int(value: Any) -> int:
    """As in Java, a number loses its fraction, but text must spell a whole one."""
    if type(value) in (int, float):
        return int(value)
    number = _to_decimal(value)
    if number != int(number) and not isinstance(value, Decimal):
        raise RouteError(
            "NumberFormatException", f"'{to_text(value)[:40]}' is not a whole number.", status=400
        )
    return int(number)


def to_duration(value: Any) -> float:
    """Seconds, from a message's milliseconds or its text such as 2s."""
    try:
        return parse_duration(to_text(value) or 0)
    except ConfigError as error:
        raise RouteError("IllegalArgumentException", str(error), status=400) from None


def to_bool(value: Any) -> bool:
    text = to_text(value).strip().lower()
    if text not in ("true", "false"):
        raise RouteError("TypeConversionException", f"'{text[:40]}' is neither true nor false.", status=400)
    return text == "true"


def is_true(value: Any) -> bool:
    """Whether a predicate's value counts as a match."""
    if isinstance(value, str | bytes):
        return to_text(value).strip().lower() not in ("", "false")
    return bool(value) if isinstance(value, bool | list | tuple) else value is not None


def to_list(value: Any, delimiter: str = ",") -> list[Any]:
    """The items of a collection, a map's entries, or the pieces of a text."""
    if isinstance(value, str | bytes):
        return to_text(value).split(delimiter) if value else []
    if isinstance(value, Mapping):
        return [{"key": key, "value": item} for key, item in value.items()]
    if isinstance(value, list | tuple | set | range):
        return list(value)
    return [] if value is None else [value]


def _to_map(value: Any) -> dict[str, Any]:
    parsed = from_json(value)
    if not isinstance(parsed, Mapping):
        raise RouteError("TypeConversionException", f"A {type_name(parsed)} is not a Map.", status=400)
    return dict(parsed)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def looks_like_json(value: Any) -> bool:
    return isinstance(value, str | bytes) and to_text(value).lstrip().startswith(("{", "["))


def _to_json_node(value: Any) -> Any:
    return as_json_node(from_json(value) if looks_like_json(value) else value)


# Java's name first: it is the one that logs show.
_TYPES: list[tuple[type, Callable[[Any], Any], list[str]]] = [
    (str, to_text, ["String", "str", "CharSequence"]),
    (bytes, to_bytes, ["byte[]", "bytes", "InputStream"]),
    (bool, to_bool, ["Boolean", "boolean", "bool"]),
    (int, to_int, ["Integer", "int", "Long", "long", "Short", "short", "BigInteger"]),
    (float, lambda value: float(to_number(value)), ["Double", "double", "Float", "float"]),
    (Decimal, _to_decimal, ["BigDecimal", "Decimal"]),
    (dict, _to_map, ["Map", "HashMap", "LinkedHashMap", "dict", "JsonObject"]),
    (list, _as_list, ["List", "ArrayList", "Collection", "list", "JsonArray"]),
    (object, lambda value: value, ["Object"]),
    (object, _to_json_node, ["JsonNode"]),
]
_BY_NAME = {name: (kind, convert) for kind, convert, names in _TYPES for name in names}


def _type_entry(name: str) -> tuple[type, Callable[[Any], Any]]:
    short = name.strip().rpartition(".")[2]
    if short not in _BY_NAME:
        raise ConfigError(f"The type '{name}' is not supported. {suggest(short, _BY_NAME)}")
    return _BY_NAME[short]


def type_named(name: str) -> type:
    return _type_entry(name)[0]


def converter(name: str) -> Callable[[Any], Any]:
    """Converts to a type given by its Java or Python name. Null stays null."""
    convert = _type_entry(name)[1]
    return lambda value: None if value is None else convert(value)


def type_name(value: Any) -> str:
    return "null" if value is None else next(names[0] for kind, _, names in _TYPES if isinstance(value, kind))


def name_matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Camel's patterns, which ignore case: a name, a prefix with a *, or a regular expression."""
    choices = []
    for pattern in patterns:
        choices.append(re.escape(pattern).replace(r"\*", ".*"))
        with suppress(re.error):
            choices += [] if re.fullmatch(r"[\w*-]*", pattern) else [re.compile(f"(?:{pattern})").pattern]
    regex = re.compile("|".join(choices) or "(?!)", re.IGNORECASE)
    return lambda name: regex.fullmatch(name) is not None
