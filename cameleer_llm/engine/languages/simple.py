"""The Simple language, parsed at load into closures. Message data is only ever a value here, never source."""

import inspect
import os
import re
import socket
from collections.abc import Callable
from typing import Any

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.engine.addresses import request_path
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages import dates, files, ognl, queries, templates
from cameleer_llm.engine.languages.functions import FUNCTIONS
from cameleer_llm.engine.languages.operators import OPERAND_CHECKS, OPERATORS
from cameleer_llm.engine.languages.scanning import (
    FUNCTION_START,
    Compute,
    Parts,
    function_end,
    is_quoted,
    mask,
    split,
    unquoted,
)
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.values import as_number, converter, is_true, to_list, to_number, to_text, unescape
from cameleer_llm.engine.variables import check_scope, get_variable

MAX_DEPTH = 32

_KEYWORDS = {"null": None, "true": True, "false": False}
_OPERATOR = rf"\s({'|'.join(map(re.escape, sorted(OPERATORS, key=len, reverse=True)))})\s"
_LOGICAL = r"\s(&&|\|\|)\s"
_AFTER_FUNCTION = re.compile(r"(\+\+|--)(?=\s|\Z)|\s+(\?:|\??~>)\s+")
_LITERAL = re.compile(r"""'[^']*'|"[^"]*"|\S+""")
_ACCESS = re.compile(r"(\?)?(?:\[(_*)\]|\.([\w-]+)(?:\((_*)\))?)")
_NAMED = re.compile(r"(?:in\.)?(header|exchangeProperty|variable)s?(?:[.:]([^.\[?(]+)|\[(_+)\])")
_INIT_BLOCK = re.compile(r"\s*\$init\{(.*?)\}init\$\s*", re.DOTALL)
_INIT_STATEMENT = re.compile(r"\s*(?://.*|\$(\w+)\s+(~?:=)\s+((?s:.*?));[ \t]*$)\s*", re.MULTILINE)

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


def constant(value: Any) -> Compute:
    return lambda _: value


def _with_body(compute: Compute, exchange: Exchange, body: Any) -> Any:
    view = exchange.snapshot()
    view.body = body
    return compute(view)


def _present(value: Any, function: str) -> Any:
    if value is None and function == "mandatoryBodyAs":
        raise RouteError("CamelExchangeException", "The message has no body.", status=400)
    return value


def _header(exchange: Exchange, name: str) -> Any:
    """It falls back on a property, which a header from outside must then not be able to hide."""
    if name in exchange.properties and not exchange.is_own(name):
        return exchange.properties[name]
    return exchange.headers.get(name)


class Simple:
    """Parses one expression."""

    def __init__(self, engine: Engine, join: Callable[[Parts], Compute] = templates.join) -> None:
        self.reads_body = False
        """Whether a streamed body has to be joined before what was parsed can run."""
        self._engine, self._join = engine, join
        self._local_functions: dict[str, Compute] = {}
        self._depth = 0

    def expression(self, text: str) -> Compute:
        return self._after_init_block(text, lambda rest: self._join(self.parts(rest)))

    def predicate(self, text: str) -> Compute:
        return self._after_init_block(text, self._condition)

    def template(self, text: str) -> Compute:
        return templates.join(self.parts(text))

    def parts(self, text: str) -> Parts:
        parts: Parts = []
        position = 0
        while start := FUNCTION_START.search(text, position):
            parts.append(text[position : start.start()])
            compute, position = self._function_at(text, start)
            while operator := _AFTER_FUNCTION.match(text, position):
                compute, position = self._apply(compute, operator, text)
            parts.append(compute)
        parts.append(text[position:])
        return [
            unescape(part).replace("\\}", "}") if isinstance(part, str) else part for part in parts if part
        ]

    def _after_init_block(self, text: str, parse: Callable[[str], Compute]) -> Compute:
        block = _INIT_BLOCK.match(text)
        if not block:
            return parse(text)
        assignments: list[tuple[str, Compute]] = []

        def spelled_out(source: str) -> str:
            names = {name for name, _ in assignments}
            return re.sub(r"\$(\w+)", lambda m: f"${{variable.{m[1]}}}" if m[1] in names else m[0], source)

        position, statements = 0, block[1].strip()
        while position < len(statements):
            statement = _INIT_STATEMENT.match(statements, position)
            if not statement:
                raise ConfigError("Each line of an $init block is `$name := value;` or `$name ~:= chain;`.")
            position = statement.end()
            if statement[2] == ":=":
                assignments.append((statement[1], self._value_or_test(spelled_out(statement[3]))))
            elif statement[2]:
                self._local_functions[statement[1]] = self.template(spelled_out(statement[3]))
        result = parse(spelled_out(text[block.end() :]))

        def evaluate(exchange: Exchange) -> Any:
            for name, compute in assignments:
                exchange.variables[name] = compute(exchange)
            return result(exchange)

        return evaluate

    def _function_at(self, text: str, start: re.Match[str]) -> tuple[Compute, int]:
        end = function_end(text, start.end())
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ConfigError(f"Functions are nested over {MAX_DEPTH} deep.")
        compute = self._function(text[start.end() : end - 1].strip())
        self._depth -= 1
        return compute, end

    def _apply(self, left: Compute, operator: re.Match[str], text: str) -> tuple[Compute, int]:
        """`++`, `--`, the Elvis operator and the chains, which all follow a function."""
        if operator[1]:
            change = 1 if operator[1] == "++" else -1
            return lambda exchange: to_number(left(exchange)) + change, operator.end()
        if start := FUNCTION_START.match(text, operator.end()):
            end = function_end(text, start.end())
        elif literal := _LITERAL.match(text, operator.end()):
            end = literal.end()
        else:
            raise ConfigError(f"Nothing follows '{operator[2]}'.")
        source = text[operator.end() : end]
        right = self._operand(source if operator[2] == "?:" else source.replace("$param", "${body}"))

        def elvis(exchange: Exchange) -> Any:
            value = left(exchange)
            return value if is_true(value) and value != 0 else right(exchange)

        def chain(exchange: Exchange) -> Any:
            value = left(exchange)
            return None if value is None and operator[2] == "?~>" else _with_body(right, exchange, value)

        return elvis if operator[2] == "?:" else chain, end

    def _operand(self, text: str, *, in_braces: bool = False) -> Compute:
        """A quoted text, a number, a keyword or a template. Inside ${}, a bare word is a function."""
        text = text.strip()
        if is_quoted(text):
            return self.template(text[1:-1])
        if text in _KEYWORDS:
            return constant(_KEYWORDS[text])
        if (number := as_number(text)) is not None:
            return constant(text if re.match(r"0\d", text) else number)
        return self._function(text) if in_braces and not FUNCTION_START.match(text) else self.template(text)

    def _condition(self, text: str, *, in_braces: bool = False) -> Compute:
        first, *rest = split(text, _LOGICAL)
        head = self._comparison(first.strip(), in_braces)
        tail = [
            (word == "&&", self._comparison(term.strip(), in_braces))
            for word, term in zip(rest[::2], rest[1::2], strict=True)
        ]

        def evaluate(exchange: Exchange) -> bool:
            result = head(exchange)
            for is_and, test in tail:
                if result == is_and:
                    result = test(exchange)
            return bool(result)

        return evaluate if tail else head

    def _comparison(self, text: str, in_braces: bool) -> Compute:
        left_text, *rest = split(text, _OPERATOR)
        if len(rest) > 2:
            raise ConfigError(f"`{text}` has two operators. Join comparisons with && or ||.")
        negated = not rest and text.startswith("!")
        left = self._side(left_text.removeprefix("!" * negated).strip(), in_braces, is_left=True)
        if not rest:
            return lambda exchange: is_true(left(exchange)) != negated
        name, right_text = rest[0], rest[1].strip()
        test, right = OPERATORS[name], self._side(right_text, in_braces, is_left=False)
        check = OPERAND_CHECKS.get(name.removeprefix("!").removeprefix("not "))
        if check and not FUNCTION_START.search(right_text):
            try:
                check(unquoted(right_text))
            except (re.error, RouteError, OverflowError) as error:
                raise ConfigError(f"The right side of '{name}' is wrong: {error}") from None
        return lambda exchange: test(left(exchange), right(exchange))

    def _side(self, text: str, in_braces: bool, *, is_left: bool) -> Compute:
        if text.startswith("("):
            raise ConfigError("Simple has no parentheses: && and || go from left to right.")
        words = split(text, r"\s+")
        if len(words) > 1 and words[1] not in ("?:", "~>", "?~>"):
            hint = suggest(words[1], [*OPERATORS, "&&", "||"]) if is_left else "Put the text in quotes."
            raise ConfigError(f"'{words[1]}' in `{text}` is not an operator. {hint}")
        stray = r"[=<>&|]" if is_left else r"[=<>]|&&|\|\|"
        if not text or (not is_quoted(text) and re.search(stray, mask(words[0]))):
            raise ConfigError(f"An operator needs a value and a space on each side: `{text}`.")
        is_bare = not (is_quoted(text) or text in _KEYWORDS or FUNCTION_START.search(text))
        if is_left and is_bare and not in_braces and as_number(text) is None:
            raise ConfigError(f"'{text}' is plain text here. Did you mean ${{{text}}}?")
        return self._operand(text, in_braces=in_braces and (is_left or bool(_NAMED.match(mask(text)))))

    def _value_or_test(self, text: str) -> Compute:
        is_test = re.search(f"{_OPERATOR}|{_LOGICAL}", mask(text))
        return self._condition(text) if is_test else self._operand(text)

    def _function(self, text: str) -> Compute:
        """What stands between ${ and }."""
        text = _SHORT_FOR.get(text, text)
        prefix, colon, rest = text.partition(":")
        if colon and prefix in ("date", "date-with-timezone"):
            return dates.date_function(rest, self._function, has_zone=prefix != "date")
        if colon and prefix == "properties":
            return self._property(*rest.split(":", 1))
        masked = mask(text)
        if ternary := re.search(r"\s\?\s(.*?)\s:\s", masked):
            test = self._condition(text[: ternary.start()], in_braces=True)
            yes = self._operand(text[slice(*ternary.span(1))], in_braces=True)
            no = self._operand(text[ternary.end() :], in_braces=True)
            return lambda exchange: yes(exchange) if test(exchange) else no(exchange)
        if re.search(f"{_OPERATOR}|{_LOGICAL}|^!", masked):
            return self._condition(text, in_braces=True)
        if colon and prefix == "file":
            return files.file_function(rest)
        if variable := re.fullmatch(r"(?:env|sysenv)[.:]([^:]+)(?::(.*))?", text):
            name, default = variable.groups()
            fallback = constant(None) if default is None else self.template(default)
            return lambda exchange: os.environ.get(name, os.environ.get(name.upper(), fallback(exchange)))
        named = _NAMED.match(masked)
        if named and not text.startswith("(", named.end()):  # Not ${headers.size()}.
            return self._named(text, named)
        word = re.match(r"(?:in\.)?(\w*)(?:\((_*)\))?", masked)
        assert word
        arguments = None if word[2] is None else text[slice(*word.span(2))]
        return self._navigate(self._root(word[1], arguments, text), text[word.end() :])

    def _root(self, name: str, arguments: str | None, text: str) -> Compute:
        if name in _VALUES and not arguments:
            self.reads_body |= name == "body"
            return _VALUES[name]
        if name == "originalBody":
            self._engine.keeps_originals = True
            return lambda exchange: exchange.original and exchange.original.body
        if name in ("jq", "jsonpath") and arguments:
            return self._query(name, arguments)
        written = [piece.strip() for piece in split(arguments, ",")] if arguments else []
        if name in self._local_functions:
            local, subject = self._local_functions[name], self._operand(arguments or "${body}")
            return lambda exchange: _with_body(local, exchange, subject(exchange))
        if name in _SPECIAL_FORMS:
            return self._special_form(name, written)
        if name in FUNCTIONS:
            return self._call(name, [self._operand(argument) for argument in written])
        known = [
            *_VALUES,
            *FUNCTIONS,
            *_SPECIAL_FORMS,
            "header",
            "variable",
            "exchangeProperty",
            "date",
            "file",
        ]
        raise ConfigError(
            f"The function '{name or text}' in ${{{text}}} is not supported. {suggest(name, known)}"
        )

    def _call(self, name: str, arguments: list[Compute]) -> Compute:
        function = FUNCTIONS[name]
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        required = sum(
            each.default is each.empty and each.kind is not each.VAR_POSITIONAL for each in parameters
        )
        if (
            "subject" in signature.parameters
            and len(arguments) < required
            and parameters[0].name == "subject"
        ):
            arguments.insert(0, self._function("body"))
        try:
            signature.bind(*arguments)
        except TypeError:
            usage = ", ".join(signature.parameters)
            raise ConfigError(f"The function '{name}' takes these arguments: {name}({usage}).") from None
        if len(arguments) < len(parameters) and parameters[-1].name == "subject":
            arguments += [
                *(constant(each.default) for each in parameters[len(arguments) : -1]),
                self._function("body"),
            ]
        return lambda exchange: function(*[argument(exchange) for argument in arguments])

    def _special_form(self, name: str, written: list[str]) -> Compute:
        """The functions whose arguments are not simply values."""
        match name, written:
            case "iif", [condition, first, second]:
                test, yes, no = self._condition(condition), self._operand(first), self._operand(second)
                return lambda exchange: yes(exchange) if test(exchange) else no(exchange)
            case "not", [] | [_]:
                test = self._condition(written[0] if written else "${body}")
                return lambda exchange: not test(exchange)
            case "filter", [source, condition]:
                items, test = self._operand(source), self._condition(condition)
                return lambda exchange: [i for i in to_list(items(exchange)) if _with_body(test, exchange, i)]
            case "forEach", [source, each]:
                items, change = self._operand(source), self._operand(each)
                return lambda exchange: [_with_body(change, exchange, i) for i in to_list(items(exchange))]
            case _, [*key, kind] if name in _CONVERTED and len(key) == (_CONVERTED[name] != "body"):
                value = self._function(_CONVERTED[name] + "".join(f"[{each}]" for each in key))
                convert = converter(unquoted(kind))
                return lambda exchange: convert(_present(value(exchange), name))
        raise ConfigError(f"The function '{name}' does not take {len(written)} argument(s).")

    def _query(self, language: str, text: str) -> Compute:
        source = re.match(r"((?:header|exchangeProperty|variable):[^,]+),", text)
        subject = self._function(source[1] if source else "body")
        text = text[source.end() :] if source else text
        if language == "jq":
            program = queries.jq_query(text)
            return lambda exchange: program.value(subject(exchange), exchange)
        path = self.jsonpath(text.strip())
        return lambda exchange: path(subject(exchange), exchange)

    def jsonpath(self, text: str, *, missing_is_null: bool = False) -> Callable[[Any, Exchange], Any]:
        parts = self.parts(text)
        # With a stand-in for each function, to find mistakes now: a name after a dot, and else a number.
        outline = "".join(part if isinstance(part, str) else "\0" for part in parts)
        queries.jsonpath_query(outline.replace(".\0", ".a").replace("\0", "1"))
        path = templates.join_jsonpath(parts)
        return lambda body, exchange: queries.jsonpath_query(path(exchange), missing_is_null=missing_is_null)(
            body
        )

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
        key, outline = self.template(unquoted(written)), mask(unquoted(written))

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
        accesses: list[tuple[bool, Callable[[Any, Exchange], Any]]] = []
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

    def _access(self, path: str, access: re.Match[str]) -> Callable[[Any, Exchange], Any]:
        if access[2] is not None:
            key = self.template(unquoted(path[slice(*access.span(2))].strip()))
            return lambda value, exchange: ognl.index(value, key(exchange))
        name = path[slice(*access.span(3))]
        if access[4] is None:
            return lambda value, _: ognl.member(value, name, None)
        written = path[slice(*access.span(4))].strip()
        arguments = [self._operand(argument) for argument in split(written, ",")] if written else []
        ognl.check_call(name, len(arguments))
        return lambda value, exchange: ognl.member(value, name, [each(exchange) for each in arguments])

    def _property(self, key: str, default: str | None = None) -> Compute:
        if FUNCTION_START.search(key):
            raise ConfigError(
                "A property's name cannot come from the message, which could then read any of them."
            )
        value = self._engine.properties.expand("{{" + key + ("" if default is None else f":{default}") + "}}")
        return constant(value)
