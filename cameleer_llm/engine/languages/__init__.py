"""The expression languages. Each is one function, from its options to a closure."""

import re
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import Options
from cameleer_llm.engine.errors import refusal
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages import queries
from cameleer_llm.engine.languages.functions import FUNCTIONS
from cameleer_llm.engine.languages.scanning import FUNCTION_START, Compute, constant
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.values import to_json, to_text, type_named, unescape

UNSUPPORTED = (
    "csimple", "datasonnet", "groovy", "hl7terser", "java", "joor", "js", "language", "method", "mvel",
    "ognl", "python", "ref", "spel", "wasm", "xpath", "xquery", "xtokenize",
)  # fmt: skip


class Compiled(NamedTuple):
    compute: Compute
    over_stream: Callable[[AsyncIterator[str]], AsyncIterator[str]] | None = None
    """Gives `split` the parts of a streamed body as they arrive."""
    parts: Compute | None = None
    """Gives `split` its parts, where the value alone would not tell one part from several."""

    def then(self, convert: Callable[[Any], Any]) -> "Compiled":
        compute = self.compute
        return self._replace(compute=lambda exchange: convert(compute(exchange)))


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
    token: Annotated[str, "What separates the parts. It may hold `${...}`."] = ""
    end_token: Annotated[str | None, "Take what lies between `token` and this."] = None
    include_tokens: Annotated[bool, "Keep both tokens in each such part."] = False
    regex: Annotated[bool, "`token` is a regular expression."] = False
    group: Annotated[int, "Join this many parts into one.", Meta(ge=1)] = 1
    group_delimiter: Annotated[str | None, "What joins them; by default what parted them."] = None
    skip_first: Annotated[bool, "Drop the first part, such as a header line."] = False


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


def _subject(options: SourceOptions, parser: Simple) -> Compute:
    parser.parses_body = options.source == "body"
    source = re.sub(r"^property:", "exchangeProperty:", options.source)
    return parser.template(
        f"${{{source}}}" if ":" in source or source == "body" else f"${{variable:{source}}}"
    )


def jsonpath(options: JsonPathOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """A JSONPath. It may hold `${...}`, and end in `.length()`, `.sum()`, `.min()`, `.max()` or `.avg()`."""
    subject = _subject(options, parser)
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
    subject, query = _subject(options, parser), queries.jq_query(options.expression)
    wants_text = type_named(options.result_type or "Object") is str

    def compute(exchange: Exchange) -> Any:
        result = query.value(subject(exchange), exchange)
        return _as_json_text(result, pretty=True) if wants_text else result

    def parts(exchange: Exchange) -> list[Any]:
        results = query.parts(subject(exchange), exchange)
        return [_as_json_text(each, pretty=True) for each in results] if wants_text else results

    return Compiled(compute, parts=parts)


def _separator(token: str, *, is_regex: bool) -> re.Pattern[str]:
    try:
        return re.compile(token if is_regex else r"\r?\n" if token == "\n" else re.escape(token))
    except re.error as error:
        raise ConfigError(f"'{token}' is not a regular expression: {error}.") from None


def _cut(text: str, separator: re.Pattern[str]) -> list[str]:
    return separator.split(text)[:: separator.groups + 1]


def _tokenized(text: str, token: str, end_token: str, options: TokenizeOptions) -> list[str]:
    separator = _separator(token, is_regex=options.regex)
    if end_token:
        pairs = re.finditer(f"(?s:{separator.pattern})(?P<inside>(?s:.*?)){re.escape(end_token)}", text)
        parts = [match[0 if options.include_tokens else "inside"] for match in pairs]
    elif not (parts := _cut(text, separator))[-1]:
        parts.pop()
    if options.group == 1:
        return parts[options.skip_first :]
    if options.group_delimiter is not None:
        joints = [unescape(options.group_delimiter)] * len(parts)
    elif options.regex:
        joints = [match[0] for match in separator.finditer(text)]
    else:
        joints = [token] * len(parts)
    return [
        parts[start]
        + "".join(
            joints[at - 1] + parts[at] for at in range(start + 1, min(start + options.group, len(parts)))
        )
        for start in range(options.skip_first, len(parts), options.group)
    ]


def tokenize(options: TokenizeOptions, parser: Simple, is_predicate: bool) -> Compiled:
    """The pieces of a text, for `split`."""
    subject, written = _subject(options, parser), options.token or options.expression
    if not written:
        raise ConfigError("'tokenize' needs a 'token'.")
    is_computed = FUNCTION_START.search(written)
    if is_computed and options.regex:
        raise ConfigError("Message data cannot be a regular expression. Leave out 'regex', or the ${...}.")
    separator = _separator(unescape(written), is_regex=options.regex)
    token_of, end_token_of = (
        parser.template(text) if FUNCTION_START.search(text) else constant(unescape(text))
        for text in (written, options.end_token or "")
    )

    def compute(exchange: Exchange) -> list[str]:
        if not (token := to_text(token_of(exchange))):
            raise refusal("leave tokenize without a token")
        return _tokenized(to_text(subject(exchange)), token, to_text(end_token_of(exchange)), options)

    async def over_stream(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        pending = ""
        async for chunk in chunks:
            *parts, pending = _cut(pending + chunk, separator)
            for part in parts:
                yield part
        if pending:
            yield pending

    needs_whole = is_computed or options.regex or options.end_token or options.group > 1 or options.skip_first
    return Compiled(compute, None if needs_whole or options.source != "body" else over_stream)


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
