"""The Simple language, parsed at load into closures. Message data is only ever a value here, never source."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.engine.errors import DATA_FAULTS, RouteError, data_fault
from cameleer_llm.engine.exchange import Exchange, Expression
from cameleer_llm.engine.languages import templates
from cameleer_llm.engine.languages.braces import NAMED, Braces
from cameleer_llm.engine.languages.operators import LOGICAL, OPERAND_CHECKS, OPERATOR, OPERATORS, is_test
from cameleer_llm.engine.languages.scanning import (
    FUNCTION_START,
    Compute,
    Follower,
    Parts,
    constant,
    followed,
    function_end,
    is_quoted,
    mask,
    split,
    unquoted,
)
from cameleer_llm.engine.lifecycle import Engine
from cameleer_llm.engine.values import as_number, crunch, is_true, to_number, unescape

MAX_DEPTH = 32

_KEYWORDS = {"null": None, "true": True, "false": False}
_AFTER_FUNCTION = re.compile(r"(\+\+|--)(?=\s|\Z)|\s+(\?:|\??~>)\s+")
_LITERAL = re.compile(r"""'[^']*'|"[^"]*"|\S+""")
_INIT_BLOCK = re.compile(r"\s*\$init\{(.*?)\}init\$\s*", re.DOTALL)
_INIT_STATEMENT = re.compile(r"\s*(?://.*|\$(\w+)\s+(~?:=)\s+((?s:.*?));[ \t]*$)\s*", re.MULTILINE)


class Simple:
    """Parses one expression."""

    def __init__(self, engine: Engine, join: Callable[[Parts], Compute] = templates.join) -> None:
        self.reads_body = False
        """Whether a streamed body has to be joined before what was parsed can run."""
        self.parses_body = False
        """Whether it works through all of the body, so that a large one is better done in a thread."""
        self.braces, self._join = Braces(self, engine), join
        self._depth = 0

    def evaluator(self, compute: Compute) -> Expression:
        """What a step calls, once all that `compute` is made of has been parsed here."""
        reads_body, parses_body = self.reads_body, self.parses_body

        async def evaluate(exchange: Exchange) -> Any:
            if reads_body:
                await exchange.read_body()
            try:
                if parses_body:
                    return await crunch(lambda _: compute(exchange), exchange.body)
                return compute(exchange)
            except DATA_FAULTS as error:
                raise data_fault(error) from error

        return evaluate

    def expression(self, text: str) -> Compute:
        return self._after_init_block(text, lambda rest: self._join(self.parts(rest)))

    def predicate(self, text: str) -> Compute:
        return self._after_init_block(text, self.condition)

    def template(self, text: str) -> Compute:
        return templates.join(self.parts(text))

    def parts(self, text: str) -> Parts:
        parts: Parts = []
        position = 0
        while start := FUNCTION_START.search(text, position):
            parts.append(text[position : start.start()])
            compute, position = self._function_at(text, start)
            followers = []
            while operator := _AFTER_FUNCTION.match(text, position):
                follower, position = self._follower(operator, text)
                followers.append(follower)
            parts.append(followed(compute, followers))
        parts.append(text[position:])
        return [
            unescape(part).replace("\\}", "}") if isinstance(part, str) else part for part in parts if part
        ]

    def _after_init_block(self, text: str, parse: Callable[[str], Compute]) -> Compute:
        block = _INIT_BLOCK.match(text)
        if not block:
            return parse(text)
        assignments: list[tuple[str, Compute]] = []
        names: set[str] = set()

        def spelled_out(source: str) -> str:
            return re.sub(r"\$(\w+)", lambda m: f"${{variable.{m[1]}}}" if m[1] in names else m[0], source)

        position, statements = 0, block[1].strip()
        while position < len(statements):
            statement = _INIT_STATEMENT.match(statements, position)
            if not statement:
                raise ConfigError("Each line of an $init block is `$name := value;` or `$name ~:= chain;`.")
            position = statement.end()
            if statement[2] == ":=":
                assignments.append((statement[1], self._value_or_test(spelled_out(statement[3]))))
                names.add(statement[1])
            elif statement[2]:
                self.braces.local[statement[1]] = self.template(spelled_out(statement[3]))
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
        compute = self.braces.function(text[start.end() : end - 1].strip())
        self._depth -= 1
        return compute, end

    def _follower(self, operator: re.Match[str], text: str) -> tuple[Follower, int]:
        """`++`, `--`, the Elvis operator and the chains, which all follow a function."""
        if operator[1]:
            change = 1 if operator[1] == "++" else -1
            return lambda value, _: to_number(value) + change, operator.end()
        if start := FUNCTION_START.match(text, operator.end()):
            end = function_end(text, start.end())
        elif literal := _LITERAL.match(text, operator.end()):
            end = literal.end()
        else:
            raise ConfigError(f"Nothing follows '{operator[2]}'.")
        source = text[operator.end() : end]
        right = self.operand(source if operator[2] == "?:" else source.replace("$param", "${body}"))

        def elvis(value: Any, exchange: Exchange) -> Any:
            return value if is_true(value) and value != 0 else right(exchange)

        def chain(value: Any, exchange: Exchange) -> Any:
            return None if value is None and operator[2] == "?~>" else right(exchange.with_body(value))

        return elvis if operator[2] == "?:" else chain, end

    def operand(self, text: str, *, in_braces: bool = False) -> Compute:
        """A quoted text, a number, a keyword or a template. Inside ${}, a bare word is a function."""
        text = text.strip()
        if is_quoted(text):
            return self.template(text[1:-1])
        if text in _KEYWORDS:
            return constant(_KEYWORDS[text])
        if (number := as_number(text)) is not None:
            is_exact = Decimal(str(number)) == Decimal(text)  # A float may have too few digits.
            return constant(text if re.match(r"0\d", text) else number if is_exact else Decimal(text))
        if in_braces and not FUNCTION_START.match(text):
            return self.braces.function(text)
        return self.template(text)

    def condition(self, text: str, *, in_braces: bool = False) -> Compute:
        first, *rest = split(text, LOGICAL)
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
        left_text, *rest = split(text, OPERATOR)
        if len(rest) > 2:
            raise ConfigError(f"`{text}` has two operators. Join comparisons with && or ||.")
        if not rest:
            plain = text.lstrip("!")
            negated = (len(text) - len(plain)) % 2 == 1
            value = self._side(plain.strip(), in_braces, is_left=True)
            return lambda exchange: is_true(value(exchange)) != negated
        left = self._side(left_text.strip(), in_braces, is_left=True)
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
        return self.operand(text, in_braces=in_braces and (is_left or bool(NAMED.match(mask(text)))))

    def _value_or_test(self, text: str) -> Compute:
        return self.condition(text) if is_test(mask(text)) else self.operand(text)
