"""The expression languages. Each is one function, from its options to a closure."""

import re
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages import queries
from cameleer_llm.engine.languages.scanning import Compute
from cameleer_llm.engine.languages.simple import Simple, constant
from cameleer_llm.engine.values import from_json, to_json, to_text, type_named, unescape

UNSUPPORTED = (
    "csimple", "datasonnet", "groovy", "hl7terser", "java", "joor", "js", "language", "method", "mvel",
    "ognl", "python", "ref", "spel", "wasm", "xpath", "xquery", "xtokenize",
)  # fmt: skip


class Compiled(NamedTuple):
    compute: Compute
    over_stream: Callable[[AsyncIterator[str]], AsyncIterator[str]] | None = None
    """Gives `split` the parts of a streamed body as they arrive."""
    parses_body: bool = False


class LanguageOptions(Options, frozen=True):
    expression: Annotated[str, "The text, or resource:file:PATH."] = ""
    result_type: Annotated[str | None, "A type to convert the result to."] = None
    trim: Annotated[bool, "Trim the text as written, apart from a final \\n in quotes."] = True


class SimpleOptions(LanguageOptions, frozen=True):
    trim_result: Annotated[bool, "Trim the result."] = False
    pretty: Annotated[bool, "Indent a result that is JSON."] = False


class SourceOptions(LanguageOptions, frozen=True):
    source: Annotated[str, "Read header:NAME, property:NAME or variable:NAME instead."] = "body"


class JsonPathOptions(SourceOptions, frozen=True):
    suppress_exceptions: Annotated[bool, "A path that is not there gives null."] = False
    write_as_string: Annotated[bool, "Give each result as JSON text."] = False
    unpack_array: Annotated[bool, "A list of one gives its item."] = False


class TokenizeOptions(SourceOptions, frozen=True):
    token: Annotated[str, "What separates the parts."] = ""
    end_token: Annotated[str | None, "Take what lies between `token` and this."] = None
    include_tokens: Annotated[bool, "Keep both tokens in each such part."] = False
    regex: Annotated[bool, "`token` is a regular expression."] = False
    group: Annotated[int, "Join this many parts into one.", Meta(ge=1)] = 1
    group_delimiter: Annotated[str | None, "What joins them; by default the token."] = None
    skip_first: Annotated[bool, "Drop the first part, such as a header line."] = False


def simple(options: SimpleOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """Text with `${...}` functions, or a predicate."""
    if is_predicate or (options.result_type and type_named(options.result_type) is bool):
        return Compiled(parser.predicate(options.expression))
    compute = parser.expression(options.expression)
    if options.pretty:
        return Compiled(lambda exchange: to_text(to_json(from_json(compute(exchange)), pretty=True)))
    if options.trim_result:
        return Compiled(lambda exchange: to_text(compute(exchange)).strip())
    return Compiled(compute, (lambda chunks: chunks) if options.expression == "${body}" else None)


def constant_text(options: LanguageOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """The text as written."""
    return Compiled(constant(options.expression))


def _named(kind: str) -> Callable[[LanguageOptions, Simple, bool], Compiled]:
    def language(options: LanguageOptions, parser: Simple, is_predicate: bool) -> Compiled:
        read, name = parser.reader(kind), options.expression
        if not name or "${" in name:
            raise ConfigError(f"'{kind}' takes a plain name. For ${{...}}, use 'simple'.")
        return Compiled(lambda exchange: read(exchange, name))

    language.__doc__ = f"The {kind} of that name."
    return language


def _subject(options: SourceOptions, parser: Simple) -> Compute:
    source = re.sub(r"^property:", "exchangeProperty:", options.source)
    return parser.template(
        f"${{{source}}}" if ":" in source or source == "body" else f"${{variable:{source}}}"
    )


def jsonpath(options: JsonPathOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """A JSONPath. It may hold `${...}`, and end in `.length()`, `.sum()`, `.min()`, `.max()` or `.avg()`."""
    subject = _subject(options, parser)
    query = parser.jsonpath(options.expression, missing_is_null=is_predicate or options.suppress_exceptions)
    wants_one = options.unpack_array or type_named(options.result_type or "List") not in (list, object)

    def compute(exchange: Exchange) -> Any:
        result = query(subject(exchange), exchange)
        if wants_one and isinstance(result, list) and len(result) == 1:
            result = result[0]
        if options.write_as_string:
            return [*map(_as_json_text, result)] if isinstance(result, list) else _as_json_text(result)
        return result

    return Compiled(compute, parses_body=True)


def _as_json_text(value: Any, *, pretty: bool = False) -> Any:
    return to_text(to_json(value, pretty=pretty)) if isinstance(value, dict | list) else value


def jq(options: SourceOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """A jq program, which may call `header("name")`, `property("name")` and `variable("name")`."""
    subject, query = _subject(options, parser), queries.jq_query(options.expression)
    wants_text = type_named(options.result_type or "Object") is str

    def compute(exchange: Exchange) -> Any:
        result = query(subject(exchange), exchange)
        return _as_json_text(result, pretty=True) if wants_text else result

    return Compiled(compute, parses_body=True)


def tokenize(options: TokenizeOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """The pieces of a text, for `split`."""
    subject = _subject(options, parser)
    token = unescape(options.token or options.expression)
    if not token:
        raise ConfigError("'tokenize' needs a 'token'.")
    pattern = token if options.regex else r"\r?\n" if token == "\n" else re.escape(token)
    try:
        separator = re.compile(pattern)
        pair = re.compile(f"(?s:{pattern})(?P<inside>(?s:.*?)){re.escape(options.end_token or '')}")
    except re.error as error:
        raise ConfigError(f"'{token}' is not a regular expression: {error}.") from None
    joiner = token if options.group_delimiter is None else options.group_delimiter

    def cut(text: str) -> list[str]:
        return separator.split(text)[:: separator.groups + 1]

    def compute(exchange: Exchange) -> list[str]:
        text = to_text(subject(exchange))
        if options.end_token:
            parts = [match[0 if options.include_tokens else "inside"] for match in pair.finditer(text)]
        elif not (parts := cut(text))[-1]:
            parts.pop()
        starts = range(options.skip_first, len(parts), options.group)
        return [joiner.join(parts[start : start + options.group]) for start in starts]

    async def over_stream(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        pending = ""
        async for chunk in chunks:
            *parts, pending = cut(pending + chunk)
            for part in parts:
                yield part
        if pending:
            yield pending

    needs_whole = options.regex or options.end_token or options.group > 1 or options.skip_first
    return Compiled(
        compute, None if needs_whole or options.source != "body" else over_stream, parses_body=True
    )


LANGUAGES: dict[str, tuple[type[LanguageOptions], Callable[[Any, Simple, bool], Compiled]]] = {
    "simple": (SimpleOptions, simple),
    "constant": (LanguageOptions, constant_text),
    "header": (LanguageOptions, _named("header")),
    "exchangeProperty": (LanguageOptions, _named("exchangeProperty")),
    "variable": (LanguageOptions, _named("variable")),
    "tokenize": (TokenizeOptions, tokenize),
    "jsonpath": (JsonPathOptions, jsonpath),
    "jq": (SourceOptions, jq),
}
