"""A call's arguments as an approver reads them. Each goes as text, since a browser would round a large number."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.core.request import to_json

MAX_FIELDS = MAX_PATH_CHARS = 200

_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


def fields_of(arguments: str) -> list[Json]:
    """Each value by its path, so that none can pass for its neighbour. Unwieldy ones go as one piece of JSON."""
    leaves = list(islice(_leaves("", _decode_exactly(arguments)), MAX_FIELDS + 1))
    if len(leaves) > MAX_FIELDS or any(len(path) > MAX_PATH_CHARS for path, _ in leaves):
        return as_one(arguments)
    return [{"path": path.removeprefix("."), **_shown(value)} for path, value in leaves if path]


def as_one(arguments: str) -> list[Json]:
    return [{"path": "(all)", "kind": "json", "text": arguments}]


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not value or not isinstance(value, dict | list) or len(path) > MAX_PATH_CHARS:
        yield path, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(path + _step(name), item)
    else:
        for number, item in enumerate(value):
            yield from _leaves(f"{path}[{number}]", item)


def _step(name: str) -> str:
    return f".{name}" if re.fullmatch(r"[\w-]+", name) else f"[{to_json(name).decode()}]"


def _shown(value: Any) -> Json:
    if isinstance(value, str):
        return {"kind": "text", "text": value}
    if isinstance(value, bool) or not isinstance(value, int | Decimal):
        return {"kind": "json", "text": to_json(value).decode()}
    # Written out, since 1e21 is easily read as small.
    return {"kind": "number", "text": f"{Decimal(value):f}"}
