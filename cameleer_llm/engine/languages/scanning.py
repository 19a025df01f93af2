"""Finding the top level of a piece of Simple: what is outside every ${}, quote and bracket."""

import re
from collections.abc import Callable
from typing import Any

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.exchange import Exchange

Compute = Callable[[Exchange], Any]
Follower = Callable[[Any, Exchange], Any]
"""Makes a value of the one before it, as [index] and ~> do."""
Parts = list[str | Compute]
"""A template: the route's own text, and the functions between it."""

FUNCTION_START = re.compile(r"\$(?:simple)?\{")
_BRACE = re.compile(r"\\\}|[{}]")


def function_end(text: str, start: int) -> int:
    """The position after the brace that closes the function whose content begins at `start`."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.end()
    raise ConfigError(f"'${{{text[start : start + 30]}' is never closed with a }}.")


def mask(text: str) -> str:
    """The text at the same length, with everything nested blanked out, so that a regex sees the top level."""
    masked: list[str] = []
    depth, quote, position = 0, "", 0
    while position < len(text):
        if function := FUNCTION_START.match(text, position):
            end = function_end(text, function.end())
            masked += "_" * (end - position)
            position = end
            continue
        char = text[position]
        if char in ")]" and not quote:
            depth = max(depth - 1, 0)
        masked += "_" if depth or quote else char
        if quote:
            quote = "" if char == quote else quote
        elif char in "'\"" and not text[position - 1 : position].isalnum():
            quote = char
        elif char in "([":
            depth += 1
        position += 1
    if quote:
        raise ConfigError(f"A {quote} in `{text[:60]}` is never closed.")
    return "".join(masked)


def split(text: str, separator: str) -> list[str]:
    """Splits at the top level, as `re.split` does: a group in the separator is returned too."""
    pieces, position = [], 0
    for match in re.finditer(separator, mask(text)):
        pieces += [text[position : match.start()], *match.groups()]
        position = match.end()
    return [*pieces, text[position:]]


def is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] in "'\"" and text[-1] == text[0] and not mask(text)[1:].strip("_")


def unquoted(text: str) -> str:
    return text[1:-1] if is_quoted(text) else text


def constant(value: Any) -> Compute:
    return lambda _: value


def followed(first: Compute, followers: list[Follower]) -> Compute:
    def compute(exchange: Exchange) -> Any:
        value = first(exchange)
        for follow in followers:
            value = follow(value, exchange)
        return value

    return compute if followers else first
