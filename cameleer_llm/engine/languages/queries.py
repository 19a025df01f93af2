"""JSONPath and jq. Each library is imported by the first route that uses it."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from statistics import fmean
from typing import Any

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.values import from_json, to_json, to_text

_TAIL_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "length": len,
    "size": len,
    "sum": sum,
    "min": min,
    "max": max,
    "avg": fmean,
    "keys": list,
    "first": lambda items: items[0],
    "last": lambda items: items[-1],
}
_TAIL = re.compile(rf"\.({'|'.join(_TAIL_FUNCTIONS)})\(\)\Z")
_EASY_PREDICATE = re.compile(r"(?:(\$[^\s?]*)\.)?([\w-]+ (?:[=!<>]=|[<>]|=~|in) .+)")
"""Camel's shorthand: `$.order.total > 5` for `$.order[?(@.total > 5)]`."""
_JQ_USES_EXCHANGE = re.compile(r"\b(header|property|variable)\(")
_JQ_PRELUDE = """. as [$body, $headers, $properties, $variables] |
def header(name; default): $headers[name | ascii_downcase] // default; def header(name): header(name; null);
def property(name; default): $properties[name] // default; def property(name): property(name; null);
def variable(name; default): $variables[name] // default; def variable(name): variable(name; null);
$body | """


@lru_cache(1000)
def jsonpath_query(path: str, *, missing_is_null: bool = False) -> Callable[[Any], Any]:
    """Jayway's dialect, as in Camel: a path to one place gives its value, and any other a list."""
    import jsonpath
    from jsonpath.segments import JSONPathChildSegment
    from jsonpath.selectors import Filter

    if easy := _EASY_PREDICATE.fullmatch(path):
        path = f"{easy[1] or '$..'}[?(@.{easy[2]})]"
    tail = _TAIL.search(path)
    try:
        compiled = jsonpath.compile(path[: tail.start()] if tail else path)
    except (jsonpath.JSONPathError, re.error) as error:
        raise ConfigError(f"'{path}' is not a JSONPath: {str(error).splitlines()[0]}.") from None
    if not isinstance(compiled, jsonpath.JSONPath):
        raise ConfigError(f"'{path}' joins several JSONPaths, which is not supported.")

    def match(value: Any, root: Any) -> jsonpath.JSONPathMatch:
        return jsonpath.JSONPathMatch(
            filter_context={}, obj=value, parent=None, path="$", parts=(), root=root
        )

    def query(body: Any) -> Any:
        root = from_json(body)
        found: Iterable[jsonpath.JSONPathMatch] = [match(root, root)]
        for segment in compiled.segments:
            if isinstance(segment, JSONPathChildSegment) and isinstance(segment.selectors[0], Filter):
                # Jayway tests an object itself against a filter, where the standard tests its members.
                found = [match([each.obj], root) if isinstance(each.obj, dict) else each for each in found]
            found = segment.resolve(found)
        result: Any = [each.obj for each in found]
        if compiled.singular_query():
            if not result and not missing_is_null:
                raise RouteError("PathNotFoundException", f"No results for path: {path}", status=400)
            result = result[0] if result else None
        return _TAIL_FUNCTIONS[tail[1]](result) if tail and result is not None else result

    return query


def jq_query(program: str) -> Callable[[Any, Exchange], Any]:
    """One result is the value, and several are a list."""
    import jq

    uses_exchange = _JQ_USES_EXCHANGE.search(program)
    try:
        # Results come back as text, since the binding would round a large integer to a float.
        compiled = jq.compile(f"{_JQ_PRELUDE if uses_exchange else ''}({program}\n) | tojson")
    except ValueError as error:
        raise ConfigError(f"This is not a jq program: {str(error).splitlines()[0]}") from None

    def query(body: Any, exchange: Exchange) -> Any:
        document = from_json(body)
        if uses_exchange:
            headers = {name.lower(): value for name, value in exchange.headers.items()}
            document = [document, headers, exchange.properties, exchange.variables]
        results = [from_json(text) for text in compiled.input_text(to_text(to_json(document)))]
        return results if len(results) > 1 else next(iter(results), None)

    return query
