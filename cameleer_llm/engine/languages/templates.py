"""Joining a template's parts, so that a value stays a value in the JSON or JSONPath around it."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages.scanning import Compute, Parts
from cameleer_llm.engine.values import from_json, to_json, to_text

Writer = Callable[[Any], str]
_LOOKS_LIKE_JSON = re.compile(r'\s*(\{\s*"|\[[\s\d,]*[{\["]).*[}\]]\s*', re.DOTALL)


def join(parts: Parts) -> Compute:
    """A lone function keeps its type. Anything else is text."""
    if len(parts) == 1 and not isinstance(parts[0], str):
        return parts[0]
    if _LOOKS_LIKE_JSON.fullmatch("".join(part if isinstance(part, str) else "0" for part in parts)):
        return _render(_by_context(parts, '"', _json_value))
    return _render([part if isinstance(part, str) else (part, to_text) for part in parts])


def join_query(parts: Parts) -> Compute:
    """For a URL's query, where a value must not add a parameter."""
    if len(parts) == 1:
        return join(parts)
    return _render([p if isinstance(p, str) else (p, lambda value: quote(to_text(value), "")) for p in parts])


def join_jsonpath(parts: Parts) -> Compute:
    return _render(_by_context(parts, "'\"", _jsonpath_value))


def _render(pieces: list[str | tuple[Compute, Writer]]) -> Compute:
    if all(isinstance(piece, str) for piece in pieces):
        text = "".join(map(str, pieces))
        return lambda _: text

    def render(exchange: Exchange) -> str:
        return "".join(
            [piece if isinstance(piece, str) else piece[1](piece[0](exchange)) for piece in pieces]
        )

    return render


def _by_context(parts: Parts, quotes: str, outside: Writer) -> list[str | tuple[Compute, Writer]]:
    """Pairs each function with the way to write it, which depends on whether it stands inside a string."""
    pieces: list[str | tuple[Compute, Writer]] = []
    open_quote = ""
    for part in parts:
        if not isinstance(part, str):
            pieces.append((part, _IN_QUOTES.get(open_quote, outside)))
            continue
        literal = ""
        for token in re.findall(r"\\.|.", part, re.DOTALL):
            if token in quotes and open_quote in ("", token):
                open_quote = "" if open_quote else token
            # Simple has turned \n into a line break, which a JSON string cannot hold.
            literal += _escape(token) if open_quote and token < " " else token
        pieces.append(literal)
    return pieces


def _escape(value: Any) -> str:
    return to_json(to_text(value)).decode()[1:-1]


_IN_QUOTES: dict[str, Writer] = {
    '"': _escape,
    "'": lambda value: _escape(value).replace('\\"', '"').replace("'", "\\'"),
}


def _json_value(value: Any) -> str:
    """Text that is one whole JSON value goes in as it is. Other text becomes a string."""
    if isinstance(value, str | bytes):
        value = to_text(value)
        with suppress(RouteError):
            from_json(value)
            return str(value)
    return to_json(value).decode()


def _jsonpath_value(value: Any) -> str:
    text = to_text(value)
    return text if re.fullmatch(r"[\w-]+|-?\d+\.\d+", text) else f'"{_escape(text)}"'
