"""Finding the JSON in a template's outline: its own text, with a SLOT for each value that goes in."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

SLOT = "\ufdd0"
"""A code point that Unicode keeps out of all text."""

_WORD = rf"[\w.+{SLOT}-]+"
_OBJECT = rf'\{{\s*(?:"|{SLOT}\s*[:,])'
_ARRAY = rf'\[\s*(?:(?:{_WORD}|\[(?:(?!{_OBJECT})[^\[\]"])*\]|\{{\}})\s*,\s*|\[\s*)*'
# Brackets that lead to no JSON match too. Otherwise the search would start again at each of them.
_OPENING = re.compile(rf'{_OBJECT}|{_ARRAY}(?:"|{_OBJECT}|(?P<is_text>))')
_TOKEN = re.compile(rf'(?P<string>"(?:[^"\\]|\\.?)*+(?P<closed>")?)|(?P<word>{_WORD})|\S', re.DOTALL)

Role = Literal["string", "open string", "key", "value", "items", "members"]


class Span(NamedTuple):
    start: int
    end: int
    role: Role


def spans(outline: str) -> Iterator[Span]:
    """The strings, and the bare words that hold a slot, from each opening bracket to its match."""
    position = 0
    while opening := _OPENING.search(outline, position):
        if opening["is_text"] is not None:
            position = opening.end()
            continue
        brackets: list[str] = []
        previous = ""
        for token in _TOKEN.finditer(outline, opening.start()):
            position = token.end()
            if token["string"]:
                yield Span(*token.span(), "string" if token["closed"] else "open string")
            elif SLOT in token[0]:
                following = _TOKEN.search(outline, position)
                yield Span(*token.span(), _role(brackets[-1], previous, following[0] if following else ""))
            elif token[0] in "{[":
                brackets.append(token[0])
            elif token[0] in "}]":
                brackets.pop()
                if not brackets:
                    break
            previous = token[0]


def _role(bracket: str, previous: str, following: str) -> Role:
    if bracket == "{" and previous in ("{", ","):
        return "key" if following == ":" else "members"
    return "items" if (previous, following) == ("[", "]") else "value"


def ends_in_string(template: str) -> bool:
    outline = re.sub(r"\$(simple)?\{[^{}]*\}", SLOT, template)
    return any(span.role == "open string" for span in spans(outline))
