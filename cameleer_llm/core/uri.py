"""Endpoint URIs in Camel's form: `scheme:path?name=value&name=value`."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from cameleer_llm.core.errors import ConfigError

SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)(?::(?://)?|\Z)")
_RAW_END = {"RAW(": re.compile(r"\)(?=&|\Z)"), "RAW{": re.compile(r"\}(?=&|\Z)")}

FLAG = "\0"
"""The value of a name that stands alone in an HTTP query, as in ?wsdl."""

_USER_OR_QUERY = re.compile(r"^[^/?]*@|\?.*")


class EndpointUri(NamedTuple):
    scheme: str
    path: str
    options: dict[str, str]

    @property
    def address(self) -> str:
        """The URI without its options or a user and password, which makes it safe to show."""
        if self.scheme in ("http", "https"):
            return f"{self.scheme}://{_USER_OR_QUERY.sub('', self.path)}"
        return f"{self.scheme}:{self.path}"

    def __repr__(self) -> str:
        return self.address


def parse_uri(text: str) -> EndpointUri:
    address, _, query = text.strip().partition("?")
    scheme = SCHEME.match(address)
    if scheme is None:
        shown = address.partition("=")[0]
        short = re.fullmatch(r"([\w-]+)/(\S+)", shown)
        hint = f", or for a model llm:?provider={short[1]}&model={short[2]}" if short else "."
        raise ConfigError(f"'{shown}' is not an endpoint URI. Write scheme:path?option=value{hint}")
    options = parse_query(query, allows_flags=scheme[1] in ("http", "https"))
    return EndpointUri(scheme[1], address[scheme.end() :], options)


def parse_query(query: str, *, allows_flags: bool = False) -> dict[str, str]:
    """Values are percent-decoded unless wrapped in RAW(...). A plus sign stays one: keys contain them."""
    options: dict[str, str] = {}
    position = 0
    while position < len(query):
        end = query.find("&", position)
        end = len(query) if end < 0 else end
        written_name, equals, value = query[position:end].partition("=")
        name = unquote(written_name).strip()
        if raw_end := _RAW_END.get(value[:4]):
            start = end - len(value) + 4
            closing = raw_end.search(query, start)
            if closing is None:
                raise ConfigError(f"The {value[:4]} in option '{name}' is never closed.")
            value, end = query[start : closing.start()], closing.end()
        else:
            value = unquote(value)
        position = end + 1
        if not name and not equals:
            continue
        # After a credential, a lone name is more likely its tail.
        if not equals and allows_flags and not next(reversed(options), "").lower().startswith("auth"):
            value = FLAG
        elif not name or not equals:
            # The stray text is not shown: it may be the tail of a key.
            place = f"after '{next(reversed(options))}'" if options else "at the start of the query"
            raise ConfigError(f"The option {place} is not name=value. Write an & inside a value as %26.")
        if name in options:
            raise ConfigError(f"Option '{name}' is given twice. Write an & inside a value as %26.")
        options[name] = value
    return options
