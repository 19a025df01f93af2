"""What crosses between a message and HTTP, in either direction."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar

from cameleer_llm.engine import Exchange
from cameleer_llm.engine.errors import RouteError
from cameleer_llm.engine.values import from_json, to_bytes, to_text

log = logging.getLogger("cameleer")

T = TypeVar("T")

_CHARSET = re.compile(r"charset=\"?([\w-]+)", re.IGNORECASE)
_TEXTUAL = re.compile(r"text/|[^;]*(json|xml|yaml|urlencoded)|\Z", re.IGNORECASE)
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_OURS = re.compile(r"\s*(org\.apache\.)?camel", re.IGNORECASE)
# These describe one connection or one encoding of the body, and are written afresh for each.
_HOP_BY_HOP = {
    "connection", "content-length", "content-type", "date", "expect", "host", "keep-alive",
    "proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade", "via",
}  # fmt: skip
CREDENTIAL = re.compile(
    r"(?!(x-)?idempotency-?key\Z).*"
    r"(auth(entication|orization)?|bearer|credentials?|jwt|key|pass(phrase|wd|word)|secret|token)([-_].*)?|cookie",
    re.IGNORECASE,
)
_PARSED_TO_BE_SURE = 64 * 2**10


def without_camels(pairs: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Camel's own headers steer endpoints, so no one outside may set one."""
    return (pair for pair in pairs if not _OURS.match(pair[0]))


def incoming(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Headers or query parameters by name, a repeated one as a list, and without any Camel* name."""
    grouped: dict[str, tuple[str, list[str]]] = {}
    for name, value in without_camels(pairs):
        grouped.setdefault(name.lower(), (str(name), []))[1].append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in grouped.values()}


def outgoing(exchange: Exchange, wanted: Callable[[str], bool]) -> list[tuple[str, str]]:
    """The wanted headers. One that cannot be a header line, such as a map or a paragraph, is left out."""
    lines = []
    for name in exchange.headers:
        if _OURS.match(name) or name.lower() in _HOP_BY_HOP or not wanted(name) or not _NAME.fullmatch(name):
            continue
        value = exchange.headers[name]
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, str | bytes | int | float | Decimal):
                continue
            if not _CONTROL.search(text := to_text(item).strip()):
                lines.append((name, text))
            else:  # Under any other name, a paragraph is just a route's working data.
                level = logging.WARNING if "-" in name or CREDENTIAL.fullmatch(name) else logging.DEBUG
                log.log(level, "The header %s is not sent: it holds a line break or control character", name)
    return lines


def encoded(body: Any, exchange: Exchange, default_type: str | None = None) -> bytes:
    """The body in the charset that the route's own Content-Type names. Bytes go as they are."""
    declared = exchange.headers["Content-Type"] if exchange.is_own("Content-Type") else default_type
    payload, charset = to_bytes(body), _CHARSET.search(to_text(declared))
    if isinstance(body, bytes) or not charset:
        return payload
    try:
        return payload.decode().encode(charset[1])
    except (LookupError, UnicodeError):
        raise RouteError("IOException", f"The body cannot be written in {charset[1]}.") from None


def content_type(exchange: Exchange, payload: bytes | None, default: str | None = None) -> str:
    """The route's own, else the one that these very bytes came with, else what they look like."""
    declared = to_text(exchange.headers.get("Content-Type")).strip()
    if _CONTROL.search(declared):
        declared = ""
    if declared and exchange.is_own("Content-Type"):
        return declared
    if default:
        return default
    if declared and payload and payload == exchange.received_body:
        return declared
    if payload and is_json(payload):
        return "application/json"
    return "application/octet-stream" if isinstance(exchange.body, bytes) else "text/plain; charset=utf-8"


def is_json(payload: bytes) -> bool:
    if payload[:64].lstrip()[:1] + payload[-64:].rstrip()[-1:] in (b"{}", b"[]"):
        with suppress(RouteError):
            return len(payload) > _PARSED_TO_BE_SURE or from_json(payload) is not None
    return False


def decoded(payload: bytes, media_type: str) -> str | bytes | None:
    """Text where the type says that it is, and bytes otherwise."""
    charset = _CHARSET.search(media_type)
    if charset or _TEXTUAL.match(media_type):
        with suppress(LookupError, UnicodeError):
            return payload.decode(charset[1] if charset else "utf-8") or None
    return payload or None
