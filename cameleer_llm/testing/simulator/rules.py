"""Checks that several providers make."""

import re
from collections.abc import Iterator, Sequence

from cameleer_llm.testing.simulator.wire import Json, Rejection

TOOL_NAME = "[a-zA-Z0-9_-]{1,64}"


def require(condition: object, message: str, status: int = 400) -> None:
    if not condition:
        raise Rejection(message, status)


def require_fields(value: Json, names: str, message: str) -> None:
    """`names` are separated by spaces; `message` has a {} for the one at fault."""
    for name in names.split():
        require(value.get(name) is not None, message.format(name))


def allow_fields(value: Json, names: str, message: str, status: int = 400) -> None:
    """`names` are separated by spaces; `message` has a {} for the stranger."""
    for name in sorted(value.keys() - names.split()):
        raise Rejection(message.format(name), status)


def require_match(value: str, pattern: str, where: str) -> None:
    require(re.fullmatch(pattern, value), f"{where}: String should match pattern '^{pattern}$'")


def require_range(value: Json, name: str, low: float, high: float = float("inf")) -> None:
    require(value.get(name) is None or low <= value[name] <= high, f"{name}: range: {low}..{high}")


def require_text(text: str, content: Sequence[Json], message: str) -> None:
    """Empty text never passes; whitespace does, beside a block that is not blank."""
    require(text and any(block.get("text", "not text").strip() for block in content), message)


def require_unique(values: Sequence[str], message: str) -> None:
    require(len(set(values)) == len(values), message)


def subschemas(schema: object) -> Iterator[Json]:
    """A JSON Schema and every schema inside it."""
    if isinstance(schema, list):
        for item in schema:
            yield from subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword in ("properties", "$defs", "definitions"):
            yield from subschemas(list((schema.get(keyword) or {}).values()))
        for keyword in ("items", "anyOf", "oneOf", "allOf"):
            yield from subschemas(schema.get(keyword))


def has_type(schema: Json, name: str) -> bool:
    declared = schema.get("type")
    return name in declared if isinstance(declared, list) else declared == name
