"""Simple's ${date:now:yyyy-MM-dd}, with Java's date patterns."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import parse_duration
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages.scanning import Compute
from cameleer_llm.engine.values import as_number, to_text

_Field = Callable[[datetime, int], str]


def _digits(read: Callable[[datetime], int]) -> _Field:
    return lambda moment, width: str(read(moment)).zfill(width)


def _offset(moment: datetime, width: int) -> str:
    offset = f"{moment:%z}"
    forms = offset[:3], offset, f"{offset[:3]}:{offset[3:]}"
    return forms[min(width, 3) - 1] if moment.utcoffset() else "Z"


_FIELDS: dict[str, _Field] = {
    "y": lambda moment, width: f"{moment:%y}" if width == 2 else f"{moment:%Y}",
    "Y": lambda moment, width: f"{moment:%G}"[-2 if width == 2 else 0 :],
    "M": lambda moment, width: (
        str(moment.month).zfill(width) if width < 3 else f"{moment:%{'bB'[width > 3]}}"
    ),
    "E": lambda moment, width: f"{moment:%{'aA'[width > 3]}}",
    "d": _digits(lambda moment: moment.day),
    "D": _digits(lambda moment: moment.timetuple().tm_yday),
    "w": _digits(lambda moment: moment.isocalendar().week),
    "u": _digits(datetime.isoweekday),
    "H": _digits(lambda moment: moment.hour),
    "h": _digits(lambda moment: moment.hour % 12 or 12),
    "m": _digits(lambda moment: moment.minute),
    "s": _digits(lambda moment: moment.second),
    "S": _digits(lambda moment: moment.microsecond // 1000),
    "a": lambda moment, _: f"{moment:%p}",
    "z": lambda moment, _: f"{moment:%Z}",
    "Z": lambda moment, _: f"{moment:%z}",
    "X": _offset,
}
_DATE = re.compile(r"([^:]+?)((?:[+-]\d[\dhmsd]*)*)(?::(.*))?", re.DOTALL)
_TOKEN = re.compile(r"''|'((?:[^']|'')*)'|([A-Za-z])\2*")


def _formatter(pattern: str) -> Callable[[datetime], str]:
    for token in _TOKEN.finditer(pattern):
        if token[2] and token[2] not in _FIELDS:
            raise ConfigError(
                f"'{token[2]}' is not a supported date field. Put plain letters in single quotes."
            )

    def write(token: re.Match[str], moment: datetime) -> str:
        return _FIELDS[token[2]](moment, len(token[0])) if token[2] else (token[1] or "'").replace("''", "'")

    return lambda moment: _TOKEN.sub(lambda token: write(token, moment), pattern)


def _to_datetime(value: Any) -> datetime:
    """From a datetime, milliseconds since 1970 or ISO 8601 text."""
    if isinstance(value, datetime):
        return value
    millis = as_number(value)
    return (
        datetime.fromisoformat(to_text(value))
        if millis is None
        else datetime.fromtimestamp(float(millis) / 1000)
    )


def _created(exchange: Exchange) -> datetime:
    return datetime.fromtimestamp(exchange.created)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ConfigError(f"'{name}' is not a time zone, such as UTC or Europe/Paris.") from None


def date_function(text: str, parse: Callable[[str], Compute], *, has_zone: bool) -> Compute:
    """`parse` compiles the function that the date comes from, such as header.due."""
    match = _DATE.fullmatch(text)
    if not match:
        raise ConfigError("Write a date as ${date:now:yyyy-MM-dd}.")
    command, pattern, zone = match[1], match[3] or "", None
    if has_zone:
        zone_name, _, pattern = pattern.partition(":")
        zone = _zone(zone_name)
    offsets = re.findall(r"([+-])([^+-]+)", match[2])
    seconds = sum(parse_duration(size) * (1 if sign == "+" else -1) for sign, size in offsets)
    source: Compute | None = None
    if command == "exchangeCreated":
        source = _created
    elif command not in ("now", "millis"):
        source = parse("file:modified" if command == "file" else command)
    write = _formatter(pattern)

    def date(exchange: Exchange) -> Any:
        moment = _to_datetime(source(exchange)) if source else datetime.now()
        moment = (moment.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(zone)
        if command == "millis":
            return int(moment.timestamp() * 1000)
        return write(moment) if pattern else moment

    return date
