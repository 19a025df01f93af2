"""JSON Schema in each provider's dialect. Answers are checked against the original, so nothing is lost."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from cameleer_llm.core.messages import Json
from cameleer_llm.providers.codec import OutputFormat

_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_STRUCTURE = {
    "type",
    "description",
    "title",
    "enum",
    "const",
    "items",
    "required",
    "$ref",
    "anyOf",
    *_SCHEMA_MAPS,
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_OPENAI_LIMITS = {
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
}
_OPEN_ENDED = ("allOf", "prefixItems", "patternProperties", "not", "if")


class _Inexpressible(Exception):
    """The schema allows values that a closed grammar would rule out."""


def openai_output(name: str, schema: Json) -> OutputFormat:
    def strict(node: Json) -> Json:
        node = _closed(node, also=_OPENAI_LIMITS)
        if properties := node.get("properties"):
            node["required"] = list(properties)
        return node

    try:
        _rewrite(schema, _require_fillable)
        return OutputFormat(name, _rewrite(schema, strict))
    except _Inexpressible:
        return OutputFormat(name, schema, strict=False)


def claude_output(name: str, schema: Json) -> OutputFormat | None:
    try:
        return None if _is_recursive(schema) else OutputFormat(name, _rewrite(schema, _closed))
    except _Inexpressible:
        return None


def gemini_output(name: str, schema: Json) -> OutputFormat:
    return OutputFormat(name, gemini_schema(schema))


def gemini_schema(schema: Json) -> Json:
    def fit(node: Json) -> Json:
        if "const" in node:
            node["enum"] = [node.pop("const")]
        node.pop("$schema", None)
        return _bare_reference(
            _described(node, [k for k in ("exclusiveMinimum", "exclusiveMaximum") if k in node])
        )

    return _rewrite(schema, fit)


def _rewrite(schema: Json, change: Callable[[Json], Json]) -> Json:
    """Applies `change` to a copy of every schema inside, but never to a property's name or an example."""

    def visit(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        node = dict(node)
        for key, value in node.items():
            if key in _SCHEMA_MAPS and isinstance(value, dict):
                node[key] = {name: visit(child) for name, child in value.items()}
            elif key in _SCHEMA_LISTS and isinstance(value, list):
                node[key] = [visit(child) for child in value]
            elif key in ("items", "additionalProperties"):
                node[key] = visit(value)
        return change(node)

    rewritten: Json = visit(schema)
    return rewritten


def _closed(node: Json, also: set[str] | None = None) -> Json:
    """One node as a constrained decoder needs it: no extra properties, and only the keywords it knows."""
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    types = node.get("type") or ("object" if "properties" in node else [])
    if (
        any(keyword in node for keyword in _OPEN_ENDED)
        or not (types or node.keys() & {"anyOf", "$ref", "enum", "const"})
        or ("array" in types and not isinstance(node.get("items"), dict))
    ):
        raise _Inexpressible
    extra = node.pop("additionalProperties", None)
    if "object" in types and (extra or ("properties" not in node and extra is None)):
        raise _Inexpressible
    for noise in ("$schema", "$id", "discriminator"):
        node.pop(noise, None)
    known = _STRUCTURE | (also or set()) | ({"format"} if node.get("format") in _FORMATS else set())
    if not re.search(r"\(\?|\\[bB1-9]", node.get("pattern", "")):  # Look-around and back-references.
        known |= {"pattern"}
    node = _described(node, [keyword for keyword in node if keyword not in known])
    if "object" in types:
        node = {"type": types, "properties": {}, "required": []} | node | {"additionalProperties": False}
    return _bare_reference(node)


def _require_fillable(node: Json) -> Json:
    """OpenAI's strict mode requires every property, which is honest only if the model can say "nothing"."""
    for name, child in node.get("properties", {}).items():
        if name not in node.get("required", ()) and isinstance(child, dict):
            options = [child, *child.get("anyOf", ())]
            if "default" not in child and not any("null" in option.get("type", "") for option in options):
                raise _Inexpressible
    return node


def _described(node: Json, keywords: list[str]) -> Json:
    """Moves keywords that the provider would refuse into the description, where the model still sees them."""
    if keywords:
        limits = msgspec.json.encode({keyword: node.pop(keyword) for keyword in keywords}).decode()
        node["description"] = f"{node.get('description', '')} {limits}".lstrip()
    return node


def _bare_reference(node: Json) -> Json:
    if "$ref" in node and len(node) > 1:
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _is_recursive(schema: Json) -> bool:
    from graphlib import CycleError, TopologicalSorter

    definitions = {
        f"#/{key}/{name}": node for key in _SCHEMA_MAPS[1:] for name, node in schema.get(key, {}).items()
    }
    graph = {name: set(_references(node)) for name, node in (definitions | {"#": schema}).items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("$ref"), str):
        yield value["$ref"]
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _references(child)
