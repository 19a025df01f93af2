"""A JSON Schema of route files, for editors, made from the declarations of steps, languages and components."""

import inspect
import pkgutil
import re
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

import msgspec

from cameleer_llm.components import BUILT_IN
from cameleer_llm.components.agents import step  # noqa: F401 (importing it registers the step)
from cameleer_llm.components.models.endpoint import RouteModelOptions
from cameleer_llm.core.messages import Json
from cameleer_llm.core.options import Duration, Option, Options, declared, format_duration
from cameleer_llm.engine import beans, loader, recovery, routes
from cameleer_llm.engine.compiler import EXPRESSION, STEPS, URI
from cameleer_llm.engine.dsl import rest_dsl
from cameleer_llm.engine.languages import LANGUAGES
from cameleer_llm.engine.steps import balance, breaker, formats, saga

_SCALAR = ["string", "number", "boolean", "null"]
_FILLED_IN_LATER = r"\{\{|\$\{|^RAW[({]"
_NUMBER = r"-?[0-9.]+([eE][-+]?[0-9]+)?"


def route_schema() -> Json:
    """In draft 7, which editors know best. It finds wrong names and types; `cameleer check` finds the rest."""
    shapes = _steps() | _expressions() | _endpoints() | _clauses() | _top_level()
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "cameleer-llm routes",
        **_list(_one_of({name: _ref(name) for name in loader.TOP_LEVEL})),
        "definitions": shapes,
    }


def _steps() -> Json:
    shapes: Json = {}
    for name, kind in STEPS.items():
        keys = [key for key in kind.children if key not in formats.UNSUPPORTED]
        shape = _block(kind.options, *keys, has_shorthand=bool(kind.shorthand))
        shapes[f"step.{name}"] = shape | {"description": inspect.getdoc(kind.build)}
    shapes["step.agent"]["properties"]["parameters"] = _ref("parameters.llm")
    for name, (options, _, children) in balance.BALANCERS.items():
        shapes[name] = shapes[name.removesuffix("LoadBalancer")] = _block(options, *children)
    shapes |= {name: _block(options) for name, (options, _) in formats.FORMATS.items()}
    among_steps = ("when", "otherwise", "doCatch", "doFinally", "onFallback", *routes.CLAUSES)
    item = _one_of(
        {name: _ref(f"step.{name}") for name in STEPS} | {name: _ref(name) for name in among_steps}
    )
    return shapes | {
        "steps": _list({"if": {"type": "string"}, "then": {"enum": [*STEPS]}, "else": item}),
        "headers": _list(_ref("step.setHeader")),
        "variables": _list(_ref("step.setVariable")),
        "option": _list(_block(saga.OptionEntry, *EXPRESSION)),
        "resilience4jConfiguration": _block(breaker.BreakerSettings, "recordException", "ignoreException"),
    }


def _expressions() -> Json:
    shapes = {
        name: _block(options, has_shorthand=True) | {"description": inspect.getdoc(build)}
        for name, (options, build) in LANGUAGES.items()
    }
    holders = (
        "onWhen", "retryWhile", "handled", "continued", "correlationExpression", "completionPredicate",
        "completionSizeExpression", "completionTimeoutExpression",
    )  # fmt: skip
    shapes |= {"expression": _one_of({name: _ref(name) for name in LANGUAGES})}
    shapes["expressionHolder"] = _block(Options, *EXPRESSION, has_shorthand=True)
    return shapes | dict.fromkeys(holders, _ref("expressionHolder"))


def _endpoints() -> Json:
    """The scheme in `uri` decides what `parameters` may hold."""
    shapes: Json = {}
    rules = []
    for scheme, path in BUILT_IN.items():
        component = pkgutil.resolve_name(path)
        name = f"parameters.{'llm' if component.options is RouteModelOptions else scheme}"
        shapes[name] = _options(component.options, dict.fromkeys(component.path.split(":"), _ref("text")))
        shapes[name]["additionalProperties"] = scheme in ("http", "https")  # There, they are the query.
        uri = {"properties": {"uri": {"type": "string", "pattern": f"^{scheme}(:|$)"}}, "required": ["uri"]}
        rules.append({"if": uri, "then": {"properties": {"parameters": _ref(name)}}})
    return shapes | {
        "byScheme": {"allOf": rules},
        "text": {"type": _SCALAR},
        "disabled": _value(bool) | {"description": "Leaves this out, as if it were not written."},
        "uri": {"type": "string", "examples": [f"{scheme}:" for scheme in BUILT_IN]},
        "parameters": {"type": ["object", "null"]},
        **dict.fromkeys(
            ["compensation", "completion", "deadLetterUri"], _block(Options, *URI, has_shorthand=True)
        ),
    }


def _clauses() -> Json:
    handlers = {
        "defaultErrorHandler": _block(recovery.HandlerOptions, "redeliveryPolicy"),
        "noErrorHandler": _block(recovery.HandlerOptions, "redeliveryPolicy"),
        "deadLetterChannel": _block(
            recovery.DeadLetterOptions, "redeliveryPolicy", "deadLetterUri", has_shorthand=True
        ),
    }
    on_exception = ("exception", "redeliveryPolicy", "steps", "onWhen", "retryWhile", "handled", "continued")
    clauses = {
        "when": _block(Options, "steps", *EXPRESSION),
        "doCatch": _block(Options, "exception", "onWhen", "steps"),
        **{name: _block(Options, "steps") for name in ("otherwise", "doFinally", "onFallback")},
        "errorHandler": _options(Options, handlers | {"id": _ref("text")}),
        "onException": _block(recovery.HandlerOptions, *on_exception),
        "onCompletion": _block(routes.CompletionOptions, "onWhen", "steps"),
    }
    shapes = {"redeliveryPolicy": _block(recovery.RedeliveryPolicy)}
    shapes |= {
        name: {"type": ["string", "array", "null"]}
        for name in ("exception", "recordException", "ignoreException")
    }
    for name, shape in clauses.items():
        # One, or a list of them. A routeConfiguration wraps each in its name again.
        shapes[name] = shape | {"type": ["object", "array", "null"], "items": _ref(name)}
        shape["properties"] |= {name: _ref(name)} if name in routes.CLAUSES else {}
    return shapes


def _top_level() -> Json:
    described: Json = {name: {} for name in rest_dsl.DESCRIPTIVE}
    operation: Json = {
        "to": _ref("step.to"),
        "routeId": _ref("text"),
        "param": _list(_block(rest_dsl.Parameter)),
    }
    return {
        "route": _block(routes.RouteOptions, "from", "steps", *routes.CLAUSES) | {"required": ["from"]},
        "from": _block(Options, "steps", *URI, has_shorthand=True) | {"required": ["uri"]},
        "rest": _block(rest_dsl.RestOptions, *rest_dsl.VERBS, **described),
        **dict.fromkeys(rest_dsl.VERBS, _ref("operations")),
        "operations": _list(_block(rest_dsl.RestOptions, **operation, **described) | {"required": ["to"]}),
        "restConfiguration": _block(rest_dsl.RestConfiguration),
        "routeConfiguration": _block(Options, *routes.CLAUSES),
        "beans": _list(_block(beans.Declaration, properties=_ref("parameters"))),
    }


def _block(options: type[Options], *children: str, has_shorthand: bool = False, **shaped: Json) -> Json:
    """What `Node.options` accepts. Each of the children has a definition under its own name."""
    refused = set(EXPRESSION) - {"expression", *LANGUAGES}
    others = {name: _ref("text") for name in ("id", "description", "note")}
    others["disabled"] = _ref("disabled")
    shape = _options(
        options, others | {name: _ref(name) for name in children if name not in refused} | shaped
    )
    required = [each for each in declared(options).values() if each.default is msgspec.NODEFAULT]
    rules = [{"anyOf": [{"required": [name]} for name in _spellings(each)]} for each in required]
    rules += [_ref("byScheme")] * ("uri" in children)
    shape["type"] = ["object", *_SCALAR] if has_shorthand else "object" if required else ["object", "null"]
    return shape | ({"allOf": rules} if rules else {})


def _options(options: type[Options], others: Json) -> Json:
    known = declared(options).values()
    # These are accepted, but not offered: max-retries and max_retries, and header.NAME for a map.
    patterns = [name for each in known for name in _spellings(each)[1:]]
    patterns += [
        rf"{name}\..+" for each in known if get_origin(each.type) is dict for name in _spellings(each)
    ]
    return {
        "type": ["object", "null"],
        "properties": others | {each.uri_name: _option(each) for each in known},
        "patternProperties": {f"^({'|'.join(patterns)})$": {}} if patterns else {},
        "additionalProperties": False,
    }


def _spellings(option: Option) -> list[str]:
    return [*dict.fromkeys([option.uri_name, option.name.replace("_", "-"), option.name])]


def _option(option: Option) -> Json:
    shape = _value(option.type) | {"description": option.doc}
    if isinstance(option.default, str | int | float) and option.default != "":
        shape["default"] = (
            format_duration(float(option.default)) if option.type is Duration else option.default
        )
    return shape


def _value(kind: Any) -> Json:
    """Every scalar is text to the loader, so a number may be in quotes, and anything may be a placeholder."""
    origin = get_origin(kind)
    if origin is Literal:
        return {"anyOf": [{"enum": [*get_args(kind)]}, _written_as(_in_any_case(get_args(kind)))]}
    if kind is bool:
        return _written_as(_in_any_case(["true", "false"]), "boolean")
    if kind in (int, float):
        return _written_as(_NUMBER, "integer" if kind is int else "number")
    if kind is Duration:
        return _written_as(r"([0-9.]+ ?([mM]?[sS]|[mhdMHD])? ?)+", "number")
    if origin in (tuple, dict):
        return {"type": ["array", *_SCALAR] if origin is tuple else ["object", "null"]}
    return {} if kind in (Any, object) else {"type": _SCALAR}


def _written_as(pattern: str, *types: str) -> Json:
    return {"type": [*types, "string", "null"], "pattern": f"^({pattern})$|{_FILLED_IN_LATER}"}


def _in_any_case(words: Iterable[str]) -> str:
    """JSON Schema's patterns have no flags."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words).lower())


def _one_of(choices: Json) -> Json:
    exactly_one = {"minProperties": 1, "maxProperties": 1, "additionalProperties": False}
    return {"type": "object", "properties": choices, **exactly_one}


def _list(item: Json) -> Json:
    return {"type": ["array", "null"], "items": item}


def _ref(name: str) -> Json:
    return {"$ref": f"#/definitions/{name}"}
