"""Joining a template's parts, so that a value stays a value in the JSON, URL, form or JSONPath around it."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from cameleer_llm.engine.addresses import HTTP, fit, request_path
from cameleer_llm.engine.dsl import json_text
from cameleer_llm.engine.dsl.json_text import SLOT
from cameleer_llm.engine.errors import RouteError, refusal
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages.scanning import Compute, Parts
from cameleer_llm.engine.values import from_json, to_json, to_text

Writer = Callable[[Any], str]
Piece = str | tuple[Compute, Writer]

_URL = re.compile(rf'(?:https?://|{SLOT}[/?])[^\s"]*\n?')
_FORM = re.compile(rf'[\w.%\[\]{SLOT}-]+=[^\s&"]*(?:&[^\s&"]+)+\n?')
_ANY_ORIGIN = "http://host/"


def join(parts: Parts) -> Compute:
    """A lone function keeps its type. Anything else is text."""
    if len(parts) == 1 and not isinstance(parts[0], str):
        return parts[0]
    outline, functions = _outline(parts), (part for part in parts if not isinstance(part, str))
    pieces: list[Piece] = []
    position = 0
    for start, end, role in json_text.spans(outline):
        pieces += _pieces(outline[position:start], functions, to_text)
        text, position = outline[start:end], end
        if role in ("string", "open string"):
            # Simple has turned \n into a line break, which a JSON string cannot hold.
            pieces += _pieces(re.sub(r"[\0-\x1f]", lambda char: _escape(char[0]), text), functions, _escape)
        else:  # A word such as ${a}.${b} is put together first, and is then one value.
            word = next(functions) if text == SLOT else _render(_pieces(text, functions, to_text))
            pieces.append((word, _BARE[role]))
    return _render(pieces + _pieces(outline[position:], functions, to_text))


def join_stored(parts: Parts) -> Compute:
    """For a body, header, property or variable, which may go on to serve as a URL or a form."""
    outline = _outline(parts)
    if _URL.fullmatch(outline):
        return join_url(parts)
    return join_query(parts) if _FORM.fullmatch(outline) else join(parts)


def join_query(parts: Parts) -> Compute:
    """For a URL's query or a form, where a value must not add a parameter."""
    if len(parts) == 1:
        return join(parts)
    return _render([p if isinstance(p, str) else (p, lambda value: quote(to_text(value), "")) for p in parts])


def join_url(parts: Parts, origin: str = "") -> Compute:
    """As in a `toD`. A function at the very start is the base, and decides whether this is a URL at all."""
    if len(parts) == 1:
        return join(parts)

    def render(exchange: Exchange) -> str:
        url = origin
        for part in parts:
            if isinstance(part, str):
                url += part
            else:
                value = to_text(part(exchange))
                url += fit(value, url, is_path=part is request_path) if HTTP.match(url) else value
        return url.removeprefix(origin)

    return render


def join_path(parts: Parts) -> Compute:
    return join_url(parts, _ANY_ORIGIN)


def join_jsonpath(parts: Parts) -> Compute:
    pieces: list[Piece] = []
    open_quote = last = ""
    for part in parts:
        if isinstance(part, str):
            for last in re.findall(r"\\.|.", part, re.DOTALL):
                if last in "'\"" and open_quote in ("", last):
                    open_quote = "" if open_quote else last
                pieces.append(_escape(last) if open_quote and last < " " else last)
        else:
            is_operand = last in tuple(" =<>[(,")
            pieces.append((part, _IN_QUOTES.get(open_quote, _operand if is_operand else _name)))
    return _render(pieces)


def _outline(parts: Parts) -> str:
    return "".join(part.replace(SLOT, "\ufffd") if isinstance(part, str) else SLOT for part in parts)


def _pieces(outline: str, functions: Iterator[Compute], write: Writer) -> list[Piece]:
    return [
        (next(functions), write) if text == SLOT else text for text in re.split(f"({SLOT})", outline) if text
    ]


def _render(pieces: list[Piece]) -> Compute:
    if all(isinstance(piece, str) for piece in pieces):
        text = "".join(map(str, pieces))
        return lambda _: text

    def render(exchange: Exchange) -> str:
        return "".join(
            [piece if isinstance(piece, str) else piece[1](piece[0](exchange)) for piece in pieces]
        )

    return render


def _escape(value: Any) -> str:
    return to_json(to_text(value)).decode()[1:-1]


_IN_QUOTES: dict[str, Writer] = {
    '"': _escape,
    "'": lambda value: _escape(value).replace('\\"', '"').replace("'", "\\'"),
}


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except RouteError:
        return False
    return True


def _json_value(value: Any) -> str:
    """Text that is one whole JSON value goes in as it is. Other text becomes a string."""
    if not isinstance(value, str | bytes):
        return to_json(value).decode()
    text = to_text(value)
    return text.removeprefix("\ufeff") if _is_json(text) else f'"{_escape(text)}"'


def _json_key(value: Any) -> str:
    text = to_text(value)
    return text if text.startswith('"') and _is_json(text) else f'"{_escape(text)}"'


def _json_items(value: Any) -> str:
    if isinstance(value, str | bytes | None) and _is_json(f"[{to_text(value)}]"):
        return to_text(value)
    return _json_value(value)


def _json_members(value: Any) -> str:
    if not _is_json(f'{{{to_text(value)}, "": 0}}'):  # It stands beside a comma, so it cannot be empty.
        raise refusal('stand for members of a JSON object unless it reads "name": value')
    return to_text(value)


_BARE: dict[str, Writer] = {
    "value": _json_value,
    "key": _json_key,
    "items": _json_items,
    "members": _json_members,
}


def _name(value: Any) -> str:
    text = to_text(value)
    return text if re.fullmatch(r"[\w-]+|-?\d+\.\d+", text) else f'"{_escape(text)}"'


def _operand(value: Any) -> str:
    text = to_text(value)
    return text if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?|true|false|null", text) else f'"{_escape(text)}"'
