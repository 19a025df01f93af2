"""OGNL: [index], .key and Java's common methods. It reaches these tables, and never a Python attribute."""

import inspect
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from cameleer_llm.core.errors import ConfigError, ModelError, suggest
from cameleer_llm.engine.errors import RouteError, causes, class_name, describe
from cameleer_llm.engine.languages.operators import contains, equal
from cameleer_llm.engine.values import looks_like_json, to_int, to_list, to_text, type_name

Methods = dict[str, Callable[..., Any]]
_POSITION = re.compile(r"(\d{1,9})|last(?: ?- ?(\d{1,9}))?")


def _substring(text: str, start: str, end: str | None = None) -> str:
    first, last = to_int(start), len(text) if end is None else to_int(end)
    if not 0 <= first <= last <= len(text):
        raise IndexError(f"substring({first}, {last}) is outside a text of length {len(text)}.")
    return text[first:last]


def _replace_matches(text: str, pattern: str, replacement: str, count: int = 0) -> str:
    groups = re.sub(
        r"\\(.)|\$(\d)", lambda m: rf"\g<{m[2]}>" if m[2] else m[1].replace("\\", r"\\"), replacement
    )
    return re.sub(pattern, groups, text, count=count)


def split_text(text: str, pattern: str) -> list[str]:
    """As in Java: groups are not returned, and empty pieces at the end are dropped."""
    regex = re.compile(pattern)
    pieces = regex.split(text)[:: regex.groups + 1]
    while pieces and not pieces[-1]:
        pieces.pop()
    return pieces


def index(value: Any, key: Any) -> Any:
    if isinstance(value, BaseException):
        value = _exception_view(value)
    if isinstance(value, (dict, Mapping)):  # A dict is much quicker to recognise.
        return value.get(to_text(key))
    if isinstance(value, list | tuple) and (match := _POSITION.fullmatch(to_text(key))):
        position = int(match[1]) if match[1] else len(value) - 1 - int(match[2] or 0)
        if not 0 <= position < len(value):
            raise IndexError(f"[{key}] is outside a list of {len(value)}.")
        return value[position]
    raise _no_such(value, f"[{to_text(key)}]")


# The arguments of a String's methods arrive as text.
_STRING: Methods = {
    "length": lambda text: len(text),
    "isEmpty": lambda text: not text,
    "isBlank": lambda text: not text.strip(),
    "toUpperCase": lambda text: text.upper(),
    "toLowerCase": lambda text: text.lower(),
    "trim": lambda text: text.strip(),
    "strip": lambda text: text.strip(),
    "stripLeading": lambda text: text.lstrip(),
    "stripTrailing": lambda text: text.rstrip(),
    "substring": _substring,
    "charAt": lambda text, at: _substring(text, at)[0],
    "contains": lambda text, part: part in text,
    "startsWith": lambda text, part: text.startswith(part),
    "endsWith": lambda text, part: text.endswith(part),
    "indexOf": lambda text, part, start=0: text.find(part, to_int(start)),
    "lastIndexOf": lambda text, part: text.rfind(part),
    "equalsIgnoreCase": lambda text, other: text.casefold() == other.casefold(),
    "concat": lambda text, other: text + other,
    "replace": lambda text, old, new: text.replace(old, new),
    "replaceAll": lambda text, pattern, new: _replace_matches(text, pattern, new),
    "replaceFirst": lambda text, pattern, new: _replace_matches(text, pattern, new, 1),
    "matches": lambda text, pattern: re.fullmatch(pattern, text) is not None,
    "split": split_text,
    "lines": lambda text: text.splitlines(),
    "getBytes": lambda text: text.encode(),
}
_LIST: Methods = {
    "size": lambda items: len(items),
    "length": lambda items: len(items),
    "isEmpty": lambda items: not items,
    "get": index,
    "getFirst": lambda items: index(items, 0),
    "getLast": lambda items: index(items, "last"),
    "contains": contains,
    "indexOf": lambda items, item: next((at for at, each in enumerate(items) if equal(each, item)), -1),
    "subList": lambda items, start, end: list(items[to_int(start) : to_int(end)]),
}
_MAP: Methods = {
    "size": lambda entries: len(entries),
    "isEmpty": lambda entries: not entries,
    "get": index,
    "getOrDefault": lambda entries, key, default: entries.get(to_text(key), default),
    "containsKey": lambda entries, key: to_text(key) in entries,
    "containsValue": lambda entries, value: contains(list(entries.values()), value),
    "keySet": lambda entries: [str(key) for key in entries],
    "values": lambda entries: list(entries.values()),
    "entrySet": lambda entries: to_list(entries),
}
_NUMBER: Methods = {
    "intValue": lambda number: int(number),
    "longValue": lambda number: int(number),
    "doubleValue": lambda number: float(number),
}
_DATE: Methods = {"getTime": lambda moment: int(moment.timestamp() * 1000)}
_ANY: Methods = {
    "toString": lambda value: to_text(value),
    "equals": equal,
    "getClass": lambda value: _class_view(value),
}
_BY_TYPE: list[tuple[Any, Methods]] = [
    (str, _STRING), (Mapping, _MAP), (list | tuple, _LIST),
    (int | float | Decimal, _NUMBER), (datetime, _DATE), (object, _ANY),
]  # fmt: skip
METHODS = _STRING | _LIST | _MAP | _NUMBER | _DATE | _ANY
_GETTER = re.compile(r"get([A-Z])(\w*)")


def _class_view(value: Any) -> dict[str, str]:
    name = class_name(value) if isinstance(value, BaseException) else type_name(value)
    return {"name": name, "canonicalName": name, "simpleName": name.rpartition(".")[2]}


def _exception_view(error: BaseException) -> dict[str, Any]:
    view = {
        "message": str(error),
        "localizedMessage": str(error),
        "cause": error.__cause__,
        "class": _class_view(error),
        "stacktrace": "\nCaused by: ".join(map(describe, causes(error))),
    }
    if isinstance(error, ModelError):
        return view | {"status": error.status, "statusCode": error.status, "kind": error.kind}
    return view | error.details if isinstance(error, RouteError) else view


def _no_such(value: Any, access: str) -> RouteError:
    message = f"A value of type {type_name(value)} has no {access}."
    if looks_like_json(value):  # The route's fault.
        return RouteError("RuntimeCamelException", f"{message} If it holds JSON, unmarshal it first.")
    return RouteError("RuntimeCamelException", message, status=400)


def check_call(name: str, count: int) -> None:
    if name not in METHODS:
        if count or not _GETTER.fullmatch(name):
            raise ConfigError(f"The method '{name}' is not supported. {suggest(name, METHODS)}")
        return
    try:
        inspect.signature((METHODS | _STRING)[name]).bind(*range(count + 1))
    except TypeError:
        raise ConfigError(f"The method '{name}' does not take {count} argument(s).") from None


def member(value: Any, name: str, arguments: list[Any] | None) -> Any:
    """`.name(arguments)`, or `.name` if there are no parentheses."""
    if isinstance(value, bytes) and name != "length":
        value = to_text(value)
    for kind, methods in _BY_TYPE:
        method = methods.get(name) if isinstance(value, kind) else None
        if method and (arguments is not None or method.__code__.co_argcount == 1):
            return method(value, *(map(to_text, arguments or ()) if kind is str else arguments or ()))
    if isinstance(value, bytes):
        return len(value)
    if arguments is not None and (getter := _GETTER.fullmatch(name)):
        name, arguments = getter[1].lower() + getter[2], None
    if arguments is None and isinstance(value, Mapping | BaseException):
        return index(value, name)
    if arguments is None and name == "class":
        return _class_view(value)
    raise _no_such(value, f"'{name}'")
