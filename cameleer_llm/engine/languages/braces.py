"""What stands between ${ and } in Simple: a name, a call, and the path that follows it."""

import inspect
import os
import re
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.engine.addresses import request_path
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages import dates, files, ognl, queries, templates
from cameleer_llm.engine.languages.functions import FUNCTIONS
from cameleer_llm.engine.languages.operators import is_test
from cameleer_llm.engine.languages.scanning import (
    FUNCTION_START,
    Compute,
    Follower,
    constant,
    mask,
    split,
    unquoted,
)
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.values import converter, to_list, to_text
from cameleer_llm.engine.variables import check_scope, get_variable

if TYPE_CHECKING:
    from cameleer_llm.engine.languages.simple import Simple

_ACCESS = re.compile(r"(\?)?(?:\[(_*)\]|\.([\w-]+)(?:\((_*)\))?)")
_TERNARY = re.compile(r"\s\?\s(.*?)\s:\s")
NAMED = re.compile(r"(?:in\.)?(header|exchangeProperty|variable)s?(?:[.:]([^.\[?(]+)|\[(_+)\])")

_VALUES: dict[str, Compute] = {
    "body": lambda exchange: exchange.body,
    "headers": lambda exchange: {str(name): value for name, value in exchange.headers.items()},
    "variables": lambda exchange: dict(exchange.variables),
    "exchangeProperties": lambda exchange: dict(exchange.properties),
    "exception": lambda exchange: exchange.exception,
    "exchangeId": lambda exchange: exchange.id,
    "id": lambda exchange: exchange.id,
    "routeId": lambda exchange: exchange.route_id,
    "hostname": lambda _: socket.gethostname(),
    "null": lambda _: None,
}
_CONVERTED = {
    "bodyAs": "body",
    "mandatoryBodyAs": "body",
    "headerAs": "header",
    "exchangePropertyAs": "exchangeProperty",
    "variableAs": "variable",
}
_SHORT_FOR = {
    "split()": "split(',')",
    "sort(true)": "sort(${body},true)",
    "sort(false)": "sort()",
    "headers.size": "headers.size()",
    "variables.size": "variables.size()",
    "prettyBody": "pretty()",
    "toJsonBody": "toJson()",
    "bodyType": "body.getClass()[name]",
    "bodyOneLine": r"bodyAs(String).replaceAll('[\r\n]', '')",
}
_SPECIAL_FORMS = ["iif", "not", "filter", "forEach", "jq", "jsonpath", *_CONVERTED]
_PREFIXES = ["header", "variable", "exchangeProperty", "date", "file"]


def _first_match(cases: list[tuple[Compute, Compute]], otherwise: Compute) -> Compute:
    def compute(exchange: Exchange) -> Any:
        for test, value in cases:
            if test(exchange):
                return value(exchange)
        return otherwise(exchange)

    return compute


def _present(value: Any, function: str) -> Any:
    if value is None and function == "mandatoryBodyAs":
        raise RouteError("CamelExchangeException", "The message has no body.", status=400)
    return value


def _header(exchange: Exchange, name: str) -> Any:
    """It falls back on a property, which a header from outside must then not be able to hide."""
    if name in exchange.properties and not exchange.is_own(name):
        return exchange.properties[name]
    return exchange.headers.get(name)


class Braces:
    def __init__(self, simple: "Simple", engine: Engine) -> None:
        self.local: dict[str, Compute] = {}
        """The functions of an $init block."""
        self._simple, self._engine = simple, engine

    def function(self, text: str) -> Compute:
        text = _SHORT_FOR.get(text, text)
        prefix, colon, rest = text.partition(":")
        if colon and prefix in ("date", "date-with-timezone"):
            return dates.date_function(rest, self.function, has_zone=prefix != "date")
        if colon and prefix == "properties":
            return self._property(*rest.split(":", 1))
        masked = mask(text)
        if ternaries := list(_TERNARY.finditer(masked)):
            return self._choice(text, ternaries)
        if masked.startswith("!") or is_test(masked):
            return self._simple.condition(text, in_braces=True)
        if colon and prefix == "file":
            return files.file_function(rest)
        if variable := re.fullmatch(r"(?:env|sysenv)[.:]([^:]+)(?::(.*))?", text):
            name, default = variable.groups()
            fallback = constant(None) if default is None else self._simple.template(default)
            return lambda exchange: os.environ.get(name, os.environ.get(name.upper(), fallback(exchange)))
        named = NAMED.match(masked)
        if named and not text.startswith("(", named.end()):  # Not ${headers.size()}.
            return self._named(text, named)
        word = re.match(r"(?:in\.)?(\w*)(?:\((_*)\))?", masked)
        assert word
        arguments = None if word[2] is None else text[slice(*word.span(2))]
        return self._navigate(self._root(word[1], arguments, text), text[word.end() :])

    def _choice(self, text: str, ternaries: list[re.Match[str]]) -> Compute:
        """`a ? b : c`, where `c` may be another."""
        cases, position = [], 0
        for ternary in ternaries:
            test = self._simple.condition(text[position : ternary.start()], in_braces=True)
            cases.append((test, self._simple.operand(text[slice(*ternary.span(1))], in_braces=True)))
            position = ternary.end()
        return _first_match(cases, self._simple.operand(text[position:], in_braces=True))

    def _root(self, name: str, arguments: str | None, text: str) -> Compute:
        if name in _VALUES and not arguments:
            self._simple.reads_body |= name == "body"
            return _VALUES[name]
        if name == "originalBody":
            self._engine.keeps_originals = True
            return lambda exchange: exchange.original and exchange.original.body
        if name in ("jq", "jsonpath") and arguments:
            return self._query(name, arguments)
        written = [piece.strip() for piece in split(arguments, ",")] if arguments else []
        if name in self.local:
            local, subject = self.local[name], self._simple.operand(arguments or "${body}")
            return lambda exchange: local(exchange.with_body(subject(exchange)))
        if name in _SPECIAL_FORMS:
            return self._special_form(name, written)
        if name in FUNCTIONS:
            return self._call(name, [self._simple.operand(argument) for argument in written])
        hint = suggest(name, [*_VALUES, *FUNCTIONS, *_SPECIAL_FORMS, *_PREFIXES])
        raise ConfigError(f"The function '{name or text}' in ${{{text}}} is not supported. {hint}")

    def _call(self, name: str, arguments: list[Compute]) -> Compute:
        function = FUNCTIONS[name]
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        required = sum(
            each.default is each.empty and each.kind is not each.VAR_POSITIONAL for each in parameters
        )
        if len(arguments) < required and parameters[0].name == "subject":
            arguments.insert(0, self.function("body"))
        try:
            signature.bind(*arguments)
        except TypeError:
            usage = ", ".join(signature.parameters)
            raise ConfigError(f"The function '{name}' takes these arguments: {name}({usage}).") from None
        if len(arguments) < len(parameters) and parameters[-1].name == "subject":
            arguments += [constant(each.default) for each in parameters[len(arguments) : -1]]
            arguments.append(self.function("body"))
        return lambda exchange: function(*[argument(exchange) for argument in arguments])

    def _special_form(self, name: str, written: list[str]) -> Compute:
        """The functions whose arguments are not simply values."""
        match name, written:
            case "iif", [condition, first, second]:
                case = self._simple.condition(condition), self._simple.operand(first)
                return _first_match([case], self._simple.operand(second))
            case "not", [] | [_]:
                test = self._simple.condition(written[0] if written else "${body}")
                return lambda exchange: not test(exchange)
            case "filter", [source, condition]:
                items, test = self._simple.operand(source), self._simple.condition(condition)
                return lambda exchange: [i for i in to_list(items(exchange)) if test(exchange.with_body(i))]
            case "forEach", [source, each]:
                items, change = self._simple.operand(source), self._simple.operand(each)
                return lambda exchange: [change(exchange.with_body(i)) for i in to_list(items(exchange))]
            case _, [*key, kind] if name in _CONVERTED and len(key) == (_CONVERTED[name] != "body"):
                value = self.function(_CONVERTED[name] + "".join(f"[{each}]" for each in key))
                convert = converter(unquoted(kind))
                return lambda exchange: convert(_present(value(exchange), name))
        raise ConfigError(f"The function '{name}' does not take {len(written)} argument(s).")

    def _query(self, language: str, text: str) -> Compute:
        source = re.match(r"((?:header|exchangeProperty|variable):[^,]+),", text)
        subject = self.function(source[1] if source else "body")
        text = text[source.end() :] if source else text
        self._simple.parses_body |= not source
        if language == "jq":
            program = queries.jq_query(text)
            return lambda exchange: program.value(subject(exchange), exchange)
        path = self.jsonpath(text.strip())
        return lambda exchange: path(subject(exchange), exchange)

    def jsonpath(self, text: str, *, missing_is_null: bool = False) -> Follower:
        parts = self._simple.parts(text)
        # With a stand-in for each function, to find mistakes now: a name after a dot, and else a number.
        outline = "".join(part if isinstance(part, str) else "\0" for part in parts)
        queries.jsonpath_query(outline.replace(".\0", ".a").replace("\0", "1"))
        path, query = templates.join_jsonpath(parts), queries.jsonpath_query
        return lambda body, exchange: query(path(exchange), missing_is_null=missing_is_null)(body)

    def reader(self, kind: str) -> Callable[[Exchange, str], Any]:
        """Reads a header, property or variable by name."""
        if kind == "variable":
            return lambda exchange, name: get_variable(self._engine, exchange, name)
        if kind == "header":
            return _header
        return lambda exchange, name: exchange.properties.get(name)

    def _named(self, text: str, match: re.Match[str]) -> Compute:
        read, path = self.reader(match[1]), text[match.end() :]
        written = text[slice(*match.span(2 if match[2] else 3))]
        if not path and not FUNCTION_START.search(written):
            name = unquoted(written)
            if match[1] == "header" and name.lower() == "camelhttppath":
                return request_path
            return lambda exchange: read(exchange, name)
        key, outline = self._simple.template(unquoted(written)), mask(unquoted(written))

        def root(exchange: Exchange) -> Any:
            name = to_text(key(exchange))
            return read(exchange, check_scope(name, outline) if match[1] == "variable" else name)

        navigated = self._navigate(root, path)
        if not re.fullmatch(r"[\w.-]+", path):
            return navigated

        def dotted(exchange: Exchange) -> Any:
            value = read(exchange, written + path)  # The name itself may have dots in it.
            return navigated(exchange) if value is None else value

        return dotted

    def _navigate(self, root: Compute, path: str) -> Compute:
        accesses: list[tuple[bool, Follower]] = []
        masked, position = mask(path), 0
        while position < len(path):
            access = _ACCESS.match(masked, position)
            if not access:
                raise ConfigError(f"`{path[position:]}` is not [index], .name or .method(). Is a }} missing?")
            accesses.append((bool(access[1]) or not accesses, self._access(path, access)))
            position = access.end()

        def navigate(exchange: Exchange) -> Any:
            value = root(exchange)
            for null_safe, access in accesses:
                if value is None:
                    if null_safe:
                        return None
                    raise RouteError(
                        "NullPointerException", f"`{path}` meets a null. Write ?. to allow that.", status=400
                    )
                value = access(value, exchange)
            return value

        return navigate if accesses else root

    def _access(self, path: str, access: re.Match[str]) -> Follower:
        if access[2] is not None:
            key = self._simple.template(unquoted(path[slice(*access.span(2))].strip()))
            return lambda value, exchange: ognl.index(value, key(exchange))
        name = path[slice(*access.span(3))]
        if access[4] is None:
            return lambda value, _: ognl.member(value, name, None)
        written = path[slice(*access.span(4))].strip()
        arguments = [self._simple.operand(argument) for argument in split(written, ",")] if written else []
        ognl.check_call(name, len(arguments))
        return lambda value, exchange: ognl.member(value, name, [each(exchange) for each in arguments])

    def _property(self, key: str, default: str | None = None) -> Compute:
        if FUNCTION_START.search(key):
            raise ConfigError(
                "A property's name cannot come from the message, which could then read any of them."
            )
        value = self._engine.properties.expand("{{" + key + ("" if default is None else f":{default}") + "}}")
        return constant(value)
