"""Simple's binary operators, with Camel's coercions."""

import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.values import (
    as_numbers,
    to_list,
    to_numbers,
    to_text,
    type_named,
)

Operator = Callable[[Any, Any], bool]

_NUMERIC = (int, float, Decimal)


def equal(left: Any, right: Any) -> bool:
    if type(left) is type(right) and type(left) in _NUMERIC:
        return bool(left == right)
    if left is None or right is None:
        return left is right
    if isinstance(left, bool) or isinstance(right, bool):
        return to_text(left).lower() == to_text(right).lower()
    both_text = isinstance(left, str) and isinstance(right, str)
    if both_text and not (left.isdigit() and right.isdigit()):
        return bool(left == right)
    if numbers := as_numbers((left, right)):
        return bool(numbers[0] == numbers[1])
    return bool(left == right) or to_text(left) == to_text(right)


def _ordering(compare: Operator) -> Operator:
    def ordered(left: Any, right: Any) -> bool:
        if left is None or right is None:
            return False
        if type(left) is type(right) and type(left) in _NUMERIC:
            return compare(left, right)
        if type(left) in _NUMERIC or type(right) in _NUMERIC:
            # Camel would compare them as text, and let "1,299" pass a limit of 200.
            return compare(*to_numbers((left, right)))
        return compare(*as_numbers((left, right)) or (to_text(left), to_text(right)))

    return ordered


def _on_text(compare: Callable[[str, str], object]) -> Operator:
    return lambda left, right: None not in (left, right) and bool(compare(to_text(left), to_text(right)))


def contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list | tuple | Mapping):
        return any(equal(item, part) for item in whole)
    return None not in (whole, part) and to_text(part) in to_text(whole)


def _contains_ignoring_case(whole: Any, part: Any) -> bool:
    if isinstance(whole, list | tuple):
        return to_text(part).casefold() in (to_text(item).casefold() for item in whole)
    return None not in (whole, part) and to_text(part).casefold() in to_text(whole).casefold()


def _is_in(value: Any, choices: Any) -> bool:
    items = choices if isinstance(choices, Mapping) else to_list(choices)
    return any(equal(value, item.strip() if isinstance(item, str) else item) for item in items)


def _bounds(text: Any) -> tuple[str, str]:
    low, _, high = to_text(text).partition("..")
    if not as_numbers((low, high)):
        raise RouteError("IllegalArgumentException", f"'{text}' is not a range. Write it as '1..9'.")
    return low, high


def _in_range(value: Any, text: Any) -> bool:
    numbers = as_numbers((value, *_bounds(text)))
    return numbers is not None and bool(numbers[1] <= numbers[0] <= numbers[2])


def _is_type(value: Any, name: Any) -> bool:
    kind = type_named(to_text(name))
    return value is not None and isinstance(value, kind) and not (kind is int and isinstance(value, bool))


def _negated(positive: Operator) -> Operator:
    return lambda left, right: not positive(left, right)


_NEGATABLE: dict[str, Operator] = {
    "=~": _on_text(lambda left, right: left.casefold() == right.casefold()),
    "~~": _contains_ignoring_case,
    "contains": contains,
    "startsWith": _on_text(str.startswith),
    "starts with": _on_text(str.startswith),
    "endsWith": _on_text(str.endswith),
    "ends with": _on_text(str.endswith),
    "equals": _on_text(operator.eq),
    "in": _is_in,
    "range": _in_range,
    "regex": _on_text(lambda text, pattern: re.fullmatch(pattern, text)),
    "is": _is_type,
}
OPERATORS: dict[str, Operator] = {
    "==": equal,
    "!=": _negated(equal),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    **_NEGATABLE,
    **{f"!{name}": _negated(test) for name, test in _NEGATABLE.items()},
    **{f"not {name}": _negated(_NEGATABLE[name]) for name in ("contains", "in", "range", "regex", "is")},
}
# What the right side has to be, checked at load when it is written out.
OPERAND_CHECKS: dict[str, Callable[[str], object]] = {"regex": re.compile, "range": _bounds, "is": type_named}
OPERATOR = rf"\s({'|'.join(map(re.escape, sorted(OPERATORS, key=len, reverse=True)))})\s"
LOGICAL = r"\s(&&|\|\|)\s"


def is_test(masked: str) -> bool:
    return re.search(f"{OPERATOR}|{LOGICAL}", masked) is not None
