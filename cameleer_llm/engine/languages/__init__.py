"""The expression languages. Each is one function, from its options to a closure."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages import queries
from cameleer_llm.engine.languages.common import Compiled, LanguageOptions, SourceOptions, subject_of
from cameleer_llm.engine.languages.functions import FUNCTIONS
from cameleer_llm.engine.languages.scanning import constant
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.languages.tokens import TokenizeOptions, tokenize
from cameleer_llm.engine.values import to_json, to_text, type_named

UNSUPPORTED = (
    "csimple", "datasonnet", "groovy", "hl7terser", "java", "joor", "js", "language", "method", "mvel",
    "ognl", "python", "ref", "spel", "wasm", "xpath", "xquery", "xtokenize",
)  # fmt: skip


class SimpleOptions(LanguageOptions, frozen=True):
    trim_result: Annotated[bool, "Trim the result."] = False
    pretty: Annotated[bool, "Indent a result that is JSON."] = False


class JsonPathOptions(SourceOptions, frozen=True):
    suppress_exceptions: Annotated[bool, "A path that is not there gives null."] = False
    write_as_string: Annotated[bool, "Give each result as JSON text."] = False
    unpack_array: Annotated[bool, "A list of one gives its item."] = False


def simple(options: SimpleOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """Text with `${...}` functions, or a predicate."""
    if is_predicate or (options.result_type and type_named(options.result_type) is bool):
        return Compiled(parser.predicate(options.expression))
    compute = parser.expression(options.expression)
    if options.pretty or options.trim_result:
        return Compiled(compute).then(
            FUNCTIONS["pretty"] if options.pretty else lambda value: to_text(value).strip()
        )
    return Compiled(compute, (lambda chunks: chunks) if options.expression == "${body}" else None)


def constant_text(options: LanguageOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """The text as written."""
    if is_predicate and options.expression.lower() not in ("true", "false"):
        raise ConfigError(f"'{options.expression}' is not a predicate. Write true or false.")
    return Compiled(constant(options.expression))


def _named(kind: str) -> Callable[[LanguageOptions, Simple, bool], Compiled]:
    def language(options: LanguageOptions, parser: Simple, is_predicate: bool) -> Compiled:
        read, name = parser.braces.reader(kind), options.expression
        if not name or "${" in name:
            raise ConfigError(f"'{kind}' takes a plain name. For ${{...}}, use 'simple'.")
        return Compiled(lambda exchange: read(exchange, name))

    language.__doc__ = f"The {kind} of that name."
    return language


def jsonpath(options: JsonPathOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """A JSONPath. It may hold `${...}`, and end in `.length()`, `.sum()`, `.min()`, `.max()` or `.avg()`."""
    subject = subject_of(options, parser)
    query = parser.braces.jsonpath(
        options.expression, missing_is_null=is_predicate or options.suppress_exceptions
    )
    wants_one = options.unpack_array or type_named(options.result_type or "List") not in (list, object)

    def compute(exchange: Exchange) -> Any:
        result = query(subject(exchange), exchange)
        if wants_one and isinstance(result, list) and len(result) == 1:
            result = result[0]
        if options.write_as_string:
            return [*map(_as_json_text, result)] if isinstance(result, list) else _as_json_text(result)
        return result

    return Compiled(compute)


def _as_json_text(value: Any, *, pretty: bool = False) -> Any:
    return to_text(to_json(value, pretty=pretty)) if isinstance(value, dict | list) else value


def jq(options: SourceOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """A jq program, which may call `header("name")`, `property("name")` and `variable("name")`."""
    subject, query = subject_of(options, parser), queries.jq_query(options.expression)
    wants_text = type_named(options.result_type or "Object") is str

    def compute(exchange: Exchange) -> Any:
        result = query.value(subject(exchange), exchange)
        return _as_json_text(result, pretty=True) if wants_text else result

    def parts(exchange: Exchange) -> list[Any]:
        results = query.parts(subject(exchange), exchange)
        return [_as_json_text(each, pretty=True) for each in results] if wants_text else results

    return Compiled(compute, parts=parts)


class Language(NamedTuple):
    options: type[LanguageOptions]
    build: Callable[[Any, Simple, bool], Compiled]
    """Its last argument says whether a predicate is wanted."""


LANGUAGES = {
    "simple": Language(SimpleOptions, simple),
    "constant": Language(LanguageOptions, constant_text),
    "header": Language(LanguageOptions, _named("header")),
    "exchangeProperty": Language(LanguageOptions, _named("exchangeProperty")),
    "variable": Language(LanguageOptions, _named("variable")),
    "tokenize": Language(TokenizeOptions, tokenize),
    "jsonpath": Language(JsonPathOptions, jsonpath),
    "jq": Language(SourceOptions, jq),
}
