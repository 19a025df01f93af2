"""Simple's functions of plain values. A parameter named `subject` is the body when it is left out."""

import base64
import hashlib
import math
import random
import uuid
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from operator import itemgetter
from typing import Any

from cameleer_llm.engine.languages.ognl import split_text
from cameleer_llm.engine.languages.operators import contains
from cameleer_llm.engine.values import (
    MAX_ITEMS,
    as_numbers,
    converter,
    from_json,
    is_true,
    to_bytes,
    to_int,
    to_json,
    to_list,
    to_number,
    to_numbers,
    to_text,
    type_named,
)

_ENTITIES = {"&quot;": '"', "&apos;": "'", "&empty;": ""}


def _of_text(change: Callable[[str], Any]) -> Callable[[Any], Any]:
    return lambda subject: None if subject is None else change(to_text(subject))


def _flat(values: Iterable[Any]) -> list[Any]:
    return [item for value in values for item in to_list(value)]


def _of_numbers(combine: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def apply(subject: Any, *others: Any) -> Any:
        numbers = to_numbers(_flat([subject, *others]))
        return combine(numbers) if numbers else None

    return apply


def _bounded(count: int) -> int:
    if abs(count) > MAX_ITEMS:
        raise ValueError(f"{count:,} is over the limit of {MAX_ITEMS:,}.")
    return count


def _range(first: Any, last: Any = None) -> list[int]:
    start, stop = (1, to_int(first)) if last is None else (to_int(first), to_int(last))
    return list(range(start, start + _bounded(stop - start)))


def _substring(head: Any, tail: Any = 0, subject: Any = None) -> str:
    """Drops `head` characters from the start and `tail` from the end. A negative head alone is a tail."""
    start, end, text = to_int(head), abs(to_int(tail)), to_text(subject)
    if start < 0 and not end:
        start, end = 0, -start
    return text[abs(start) : max(len(text) - end, 0)]


def _before(subject: Any, marker: Any) -> str | None:
    before, found, _ = to_text(subject).partition(to_text(marker))
    return before if found else None


def _after(subject: Any, marker: Any) -> str | None:
    _, found, after = to_text(subject).partition(to_text(marker))
    return after if found else None


def _replace(old: Any, new: Any, subject: Any = None) -> str:
    old, new = (_ENTITIES.get(text, text) for text in (to_text(old), to_text(new)))
    return to_text(subject).replace(old, new)


def _unquote(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _pad(subject: Any, width: Any, filler: Any = " ") -> str:
    size = _bounded(to_int(width))
    return (str.ljust if size > 0 else str.rjust)(to_text(subject), abs(size), to_text(filler) or " ")


def _hash(subject: Any, algorithm: Any = "SHA-256") -> str:
    name = to_text(algorithm).lower().replace("sha-", "sha").replace("-", "_")
    return hashlib.new(name, to_bytes(subject)).hexdigest()


def _map(*keys_and_values: Any) -> dict[str, Any]:
    return dict(zip(map(to_text, keys_and_values[::2]), keys_and_values[1::2], strict=True))


def _sort(subject: Any, reverse: Any = False) -> list[Any]:
    items = to_list(subject)
    keyed = zip(as_numbers(items) or map(to_text, items), items, strict=True)
    return [item for _, item in sorted(keyed, key=itemgetter(0), reverse=is_true(reverse))]


def _is_empty(subject: Any) -> bool:
    return not (subject if isinstance(subject, list | tuple | Mapping) else to_text(subject).strip())


def _length(subject: Any) -> int:
    return len(subject if isinstance(subject, bytes | list | tuple | Mapping) else to_text(subject))


def _json_text(subject: Any) -> str:
    return to_text(subject if isinstance(subject, str | bytes) else to_json(subject))


def _safe_quote(subject: Any) -> Any:
    if subject is None or isinstance(subject, int | float | Decimal):
        return subject
    return to_text(to_json(to_text(subject) if isinstance(subject, bytes) else subject))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": lambda subject: abs(to_number(subject)),
    "average": _of_numbers(lambda numbers: sum(numbers) / len(numbers)),
    "base64Decode": lambda subject: base64.b64decode(to_bytes(subject).strip(), validate=True),
    "base64Encode": lambda subject: base64.b64encode(to_bytes(subject)).decode(),
    "capitalize": _of_text(lambda text: " ".join(word[:1].upper() + word[1:] for word in text.split(" "))),
    "ceil": lambda subject: math.ceil(to_number(subject)),
    "concat": lambda subject, other, between="": to_text(subject) + to_text(between) + to_text(other),
    "contains": lambda subject, part: contains(subject, part),
    "convertTo": lambda subject, kind: converter(to_text(kind))(subject),
    "distinct": lambda subject, *others: list(
        {to_text(item): item for item in _flat([subject, *others])}.values()
    ),
    "empty": lambda kind: type_named(to_text(kind).capitalize())(),
    "floor": lambda subject: math.floor(to_number(subject)),
    "hash": _hash,
    "isAlpha": _of_text(str.isalpha),
    "isAlphaNumeric": _of_text(str.isalnum),
    "isEmpty": _is_empty,
    "isNumeric": _of_text(str.isdigit),
    "join": lambda between=",", prefix="", subject=None: to_text(between).join(
        to_text(prefix) + to_text(item) for item in to_list(subject)
    ),
    "length": _length,
    "list": lambda *items: list(items),
    "lowercase": _of_text(str.lower),
    "map": _map,
    "max": _of_numbers(max),
    "min": _of_numbers(min),
    "normalizeWhitespace": _of_text(lambda text: " ".join(text.split())),
    "pad": _pad,
    "pretty": lambda subject: to_text(to_json(from_json(subject), pretty=True)),
    "quote": _of_text(lambda text: f'"{_unquote(text)}"'),
    "random": lambda first, last=None: random.randrange(*(to_int(n) for n in (first, last) if n is not None)),
    "range": _range,
    "replace": _replace,
    "reverse": lambda subject, *others: _flat([subject, *others])[::-1],
    "safeQuote": _safe_quote,
    "size": lambda subject: (
        len(subject) if isinstance(subject, list | tuple | Mapping) else int(subject is not None)
    ),
    "sort": _sort,
    "split": lambda subject, pattern: split_text(to_text(subject), to_text(pattern)),
    "substring": _substring,
    "substringAfter": _after,
    "substringBefore": _before,
    "substringBetween": lambda subject, start, end: _before(_after(subject, start), end),
    "sum": _of_numbers(sum),
    "toJson": _json_text,
    "trim": _of_text(str.strip),
    "unquote": _of_text(_unquote),
    "uppercase": _of_text(str.upper),
    "uuid": lambda style="default": uuid.uuid4().hex if style == "short" else str(uuid.uuid4()),
}
