"""How message data may stand in an address: as one piece of it, which leads nowhere else."""

import re
from typing import Any
from urllib.parse import quote, unquote

from cameleer_llm.engine.errors import refusal
from cameleer_llm.engine.exchange import Exchange

HTTP = re.compile(r"https?:(?://)?(?P<host>[^/]*)(?P<path>/.*)?", re.DOTALL)


def request_path(exchange: Exchange) -> Any:
    """${header.CamelHttpPath}. It is a path already, so an address takes it with its slashes."""
    return exchange.headers.get("CamelHttpPath")


def climbs(path: str) -> bool:
    """Whether it has a `..`, in any spelling that a server or a file system may take for one."""
    return re.search(r"(?:\A|[/\\:]) *\.\. *(?:[/\\;]|\Z)", unquote(path)) is not None


def quote_path(path: str) -> str:
    """Escapes what a URL's path cannot hold, and leaves what is escaped already."""
    if climbs(path):
        raise refusal("put .. in a path")
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", path), safe="/%:@!$&'()*+,;=")


def fit(value: str, before: str, *, is_path: bool = False) -> str:
    """The value as it may stand after that much of an address."""
    http = HTTP.fullmatch(before)
    if http and re.search("[?#]", before):
        return quote(value, safe="")
    if any(not segment.strip(". ") and "." in segment for segment in re.split(r"[/\\]", value)):
        raise refusal("put . or .. in a path")
    if http and http["path"]:
        return quote_path(value) if is_path else quote(value, safe="")
    if http and http["host"] and value[:1] in ("/", ""):
        return quote_path(value)
    if http and (http["host"][-1:].isalnum() or not re.fullmatch(r"[\w.:-]+", value)):
        raise refusal("change a URL's host, except as a whole name or after a dot, dash or colon")
    if "?" in value:
        raise refusal("add options to a URI")
    if not http and before.rstrip("/").endswith(":") and re.match(r"[/\\]|\w:|\Z", value):
        raise refusal("make a path absolute or empty")
    return value
