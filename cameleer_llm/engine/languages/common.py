"""What every language takes and gives."""

import re
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, NamedTuple

from cameleer_llm.core.options import Options
from cameleer_llm.engine.languages.scanning import Compute
from cameleer_llm.engine.languages.simple import Simple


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


class SourceOptions(LanguageOptions, frozen=True):
    source: Annotated[str, "Read header:NAME, property:NAME or variable:NAME instead."] = "body"


def subject_of(options: SourceOptions, parser: Simple) -> Compute:
    """What the language works on."""
    parser.parses_body = options.source == "body"
    source = re.sub(r"^property:", "exchangeProperty:", options.source)
    return parser.template(
        f"${{{source}}}" if ":" in source or source == "body" else f"${{variable:{source}}}"
    )
