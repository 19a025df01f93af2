"""Java's date patterns, as in ${date:now:yyyy-MM-dd}."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.values import as_number, to_text

_Field = Callable[[datetime, int], str]


def _digits(read: Callable[[datetime], int]) -> _Field:
    return lambda moment, width: str(read(moment)).zfill(width)


def _offset(moment: datetime, width: int) -> str:
    offset = f"{moment:%z}"
    return (
        "Z"
        if not moment.utcoffset()
        else (offset[:3], offset, f"{offset[:3]}:{offset[3:]}")[min(width, 3) - 1]
    )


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
_TOKEN = re.compile(r"'([^']*)'|([A-Za-z])\2*")


def formatter(pattern: str) -> Callable[[datetime], str]:
    for token in _TOKEN.finditer(pattern):
        if token[2] and token[2] not in _FIELDS:
            raise ConfigError(
                f"'{token[2]}' is not a supported date field. Put plain letters in single quotes."
            )

    def format_date(moment: datetime) -> str:
        return _TOKEN.sub(lambda m: _FIELDS[m[2]](moment, len(m[0])) if m[2] else m[1] or "'", pattern)

    return format_date


def to_datetime(value: Any) -> datetime:
    """From a datetime, milliseconds since 1970 or ISO 8601 text."""
    if isinstance(value, datetime):
        return value
    millis = as_number(value)
    return datetime.fromisoformat(to_text(value)) if millis is None else datetime.fromtimestamp(millis / 1000)
