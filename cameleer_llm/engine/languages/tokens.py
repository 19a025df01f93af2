"""The tokenize language."""

import re
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from msgspec import Meta

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.engine.errors import refusal
from cameleer_llm.engine.exchange import Exchange
from cameleer_llm.engine.languages.common import Compiled, SourceOptions, subject_of
from cameleer_llm.engine.languages.scanning import FUNCTION_START, constant
from cameleer_llm.engine.languages.simple import Simple
from cameleer_llm.engine.values import to_text, unescape


class TokenizeOptions(SourceOptions, frozen=True):
    token: Annotated[str, "What separates the parts. It may hold `${...}`."] = ""
    end_token: Annotated[str | None, "Take what lies between `token` and this."] = None
    include_tokens: Annotated[bool, "Keep both tokens in each such part."] = False
    regex: Annotated[bool, "`token` is a regular expression."] = False
    group: Annotated[int, "Join this many parts into one.", Meta(ge=1)] = 1
    group_delimiter: Annotated[str | None, "What joins them; by default what parted them."] = None
    skip_first: Annotated[bool, "Drop the first part, such as a header line."] = False


def _separator(token: str, *, is_regex: bool) -> re.Pattern[str]:
    try:
        return re.compile(token if is_regex else r"\r?\n" if token == "\n" else re.escape(token))
    except re.error as error:
        raise ConfigError(f"'{token}' is not a regular expression: {error}.") from None


def _cut(text: str, separator: re.Pattern[str]) -> list[str]:
    return separator.split(text)[:: separator.groups + 1]


def _between(text: str, start: re.Pattern[str], end_token: str, *, with_tokens: bool) -> Iterator[str]:
    position = 0
    while (opening := start.search(text, position)) and (end := text.find(end_token, opening.end())) >= 0:
        position = end + len(end_token)
        yield text[opening.start() : position] if with_tokens else text[opening.end() : end]


def _tokenized(text: str, token: str, end_token: str, options: TokenizeOptions) -> list[str]:
    separator = _separator(token, is_regex=options.regex)
    if end_token:
        parts = list(_between(text, separator, end_token, with_tokens=options.include_tokens))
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
    subject, written = subject_of(options, parser), options.token or options.expression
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
        passed: list[str] = []  # The start of the next part, which need not be searched again.
        tail, overlap = "", len(written)
        async for chunk in chunks:
            *parts, rest = _cut(tail + chunk, separator)
            for part in parts:
                yield "".join(passed) + part
                passed.clear()
            passed.append(rest[:-overlap])
            tail = rest[-overlap:]
        if tail:
            yield "".join(passed) + tail

    needs_whole = is_computed or options.regex or options.end_token or options.group > 1 or options.skip_first
    return Compiled(compute, None if needs_whole or options.source != "body" else over_stream)
