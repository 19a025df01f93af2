"""JSONPath and jq. Each library is imported by the first route that uses it."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.values import JsonArray, as_json_node, from_json, to_json, to_text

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
_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_JAYWAY_FILTER = re.compile(
    rf"{_STRING}|(?P<path>[@$](?:\.[\w-]+|\[(?:{_STRING}|-?\d+)\])*)"
    r"(?:\.(?:length|size)\(\)|\s+size\s+(?P<size>\d+)|\s+empty\s+(?P<empty>true|false)"
    rf"""|\s+nin\s+(?P<nin>\[(?:{_STRING}|[^\]'"])*\]|[@$][\w.]*))"""
)
_JQ_USES_EXCHANGE = re.compile(r"\b(header|property|variable)\(")
_JQ_PRELUDE = """. as [$body, $headers, $properties, $variables] |
def or_else(value; default): value as $value | if $value == null then default else $value end;
def header(name; default): or_else($headers[name | ascii_downcase]; default);
def property(name; default): or_else($properties[name]; default);
def variable(name; default): or_else($variables[name]; default);
def header(name): header(name; null); def property(name): property(name; null);
def variable(name): variable(name; null);
$body | """


def _in_standard_form(test: re.Match[str]) -> str:
    if not test["path"]:
        return test[0]
    if test["nin"]:
        return f"!({test['path']} in {test['nin']})"
    length = f"length({test['path']})"
    if test["empty"]:
        return f"{length} {'==' if test['empty'] == 'true' else '>'} 0"
    return f"{length} == {test['size']}" if test["size"] else length


def _apply_tail(name: str, value: Any) -> Any:
    try:
        return _TAIL_FUNCTIONS[name](value)
    except (TypeError, ValueError, LookupError):
        message = f"JSONPath's {name}() has no result for {to_json(value).decode()[:40]}."
        raise RouteError("IllegalArgumentException", message, status=400) from None


@lru_cache(1000)
def jsonpath_query(path: str, *, missing_is_null: bool = False) -> Callable[[Any], Any]:
    """Jayway's dialect, as in Camel: a path to one place gives its value, and any other a list."""
    import jsonpath
    from jsonpath.segments import JSONPathChildSegment
    from jsonpath.selectors import Filter, NameSelector

    if easy := _EASY_PREDICATE.fullmatch(path):
        path = f"{easy[1] or '$..'}[?(@.{easy[2]})]"
    tail = _TAIL.search(path)
    try:
        compiled = jsonpath.compile(
            _JAYWAY_FILTER.sub(_in_standard_form, path[: tail.start()] if tail else path)
        )
    except (jsonpath.JSONPathError, re.error) as error:
        raise ConfigError(f"'{path}' is not a JSONPath: {str(error).splitlines()[0]}.") from None
    if not isinstance(compiled, jsonpath.JSONPath):
        raise ConfigError(f"'{path}' joins several JSONPaths, which is not supported.")

    names: list[str] = []
    if compiled.segments and isinstance(last := compiled.segments[-1], JSONPathChildSegment):
        names = [each.name for each in last.selectors if isinstance(each, NameSelector)]
    if picks_several := len(names) > 1:  # Jayway gives a map of them.
        compiled = jsonpath.JSONPath(env=compiled.env, segments=compiled.segments[:-1])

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
        if picks_several:
            result = [{n: each[n] for n in names if n in each} for each in result if isinstance(each, dict)]
        if compiled.singular_query():
            if not result and not missing_is_null:
                raise RouteError("PathNotFoundException", f"No results for path: {path}", status=400)
            result = result[0] if result else None
        return _apply_tail(tail[1], result) if tail and result is not None else result

    return query


class JqQuery(NamedTuple):
    results: Callable[[Any, Exchange], list[Any]]
    iterates: bool
    """It has a `[]` that no brackets collect, so one result is just the shortest run of several."""

    def value(self, body: Any, exchange: Exchange) -> Any:
        """One result is the value, and several are a list."""
        results = self.results(body, exchange)
        return results if len(results) > 1 else next(iter(results), None)

    def parts(self, body: Any, exchange: Exchange) -> list[Any]:
        """For `split`: the results, or the items of the one array that the program names."""
        results = self.results(body, exchange)
        if not self.iterates and len(results) == 1 and isinstance(results[0], list | None):
            return results[0] or []
        return results


def _iterates(program: str) -> bool:
    outline = re.sub(r'"(?:[^"\\]|\\.)*"|#.*', "_", program)
    outline, collected = re.sub(r"(?<=[\w.)\]?])\[\]", "\0", outline), 1
    while collected:
        outline, collected = re.subn(r"\[[^\[\]]*\]|\b(?:map|first|last|any|all|add)\([^()]*\)", "_", outline)
    return "\0" in outline


def jq_query(program: str) -> JqQuery:
    import jq

    uses_exchange = _JQ_USES_EXCHANGE.search(program)
    try:
        # Results come back as text, since the binding would round a large integer to a float.
        compiled = jq.compile(f"{_JQ_PRELUDE if uses_exchange else ''}({program}\n) | tojson")
    except ValueError as error:
        raise ConfigError(f"This is not a jq program: {str(error).splitlines()[0]}") from None

    def results(body: Any, exchange: Exchange) -> list[Any]:
        document = from_json(body)
        if uses_exchange:
            headers = {name.lower(): value for name, value in exchange.headers.items()}
            document = [document, headers, exchange.properties, exchange.variables]
        try:
            # Not by iterating: the binding crashes when a failed iterator that a traceback holds is collected.
            texts = compiled.input_text(to_text(to_json(document))).all()
        except ValueError as error:
            failure = f"The jq program failed: {str(error)[:200]}"
        else:
            return JsonArray(as_json_node(from_json(text)) for text in texts)
        raise RouteError("IllegalArgumentException", failure, status=400)

    return JqQuery(results, _iterates(program))
