"""Reads any provider's error: what it says, and whether trying again can help."""

import html
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from cameleer_llm.core.errors import Kind, ModelError
from cameleer_llm.core.messages import Json

MAX_MESSAGE_CHARS = 2000

_RETRIED = {408, 409, 425, 429}
_REQUEST_ID_HEADERS = (
    "x-request-id",
    "request-id",
    "x-amzn-requestid",
    "apim-request-id",
    "x-goog-request-id",
)
# Errors that arrive under HTTP 200 carry only a name.
_STATUS_BY_NAME = {
    name: status
    for status, names in {
        400: "invalid_request_error invalid_prompt context_length_exceeded validationexception",
        401: "authentication_error",
        402: "billing_error",
        403: "permission_error accessdeniedexception",
        404: "not_found_error",
        413: "request_too_large",
        429: "rate_limit_error rate_limit_exceeded insufficient_quota throttlingexception resource_exhausted",
        503: "serviceunavailableexception unavailable",
        504: "timeout_error modeltimeoutexception",
        529: "overloaded_error",
    }.items()
    for name in names.split()
}
_EXHAUSTED = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|billing_hard_limit_reached"
    r"|spend_limit_(exceeded|reached)|usage_limit_(exceeded|reached)|exceeded_current_quota_error"
    r'|credit balance is too low|api usage limits|"quotaid":\s*"[^"]{0,200}perday'
)
_OVERFLOWED = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|reduce the length of the messages"
    r"|exceeded max context length|(prompt|input) is too long|input token count|number of tokens allowed"
    r"|input tokens exceeded|exceeds the context length"
)


def http_error(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    text = body.decode(errors="replace")
    try:
        parsed = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        parsed = readable(text)
    error = _classified(status, parsed, text)
    if 300 <= status < 400:
        error.message = "The server redirected the call, and a key never follows a redirect. Check baseUrl."
    if name := headers.get("x-amzn-errortype"):
        error.message = f"{name.partition(':')[0]}: {error.message}"
    error.retry_after = _retry_after(headers) or error.retry_after
    if (advice := headers.get("x-should-retry")) in ("true", "false") and error.kind != "quota":
        error.retryable = advice == "true"
    return error


def reported_error(body: Json) -> ModelError:
    """An error inside a 200 answer or a stream. It gets the status that it would have had alone."""
    details = _innermost(body)
    labels = [str(details.get(field)).lower() for field in ("status_code", "code", "status", "type")]
    statuses = (
        int(label) if re.fullmatch(r"[45]\d\d", label) else _STATUS_BY_NAME.get(label) for label in labels
    )
    text = msgspec.json.encode(body).decode()
    is_invalid = any(label.startswith(("invalid_", "image_", "unsupported_")) for label in labels)
    unnamed = 429 if _EXHAUSTED.search(text.lower()) else 400 if is_invalid else 500
    return _classified(next(filter(None, statuses), unnamed), body, text)


def request_id_in(headers: Mapping[str, str]) -> str | None:
    for name in _REQUEST_ID_HEADERS:
        if found := headers.get(name):
            return found
    return None


def readable(text: str) -> str:
    """The words of a page that a proxy or a firewall sent in place of JSON."""
    text = text[: 10 * MAX_MESSAGE_CHARS]
    if text.lstrip().startswith("<"):
        text = html.unescape(re.sub(r"(?is)<(script|style)\b.*?(</\1>|\Z)|<[^<>]*>", " ", text))
    return " ".join(text.split())


def _classified(status: int, parsed: Any, text: str) -> ModelError:
    if isinstance(parsed, list) and parsed:  # Google wraps its error in a list on some paths.
        parsed = parsed[0]
    kind = _kind(status, text.lower())
    delay = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', text)
    request_id = parsed.get("request_id") if isinstance(parsed, dict) else None
    return ModelError(
        _message(parsed) or "The provider gave no reason.",
        kind,
        status=status,
        retryable=kind != "quota" and (status in _RETRIED or status >= 500),
        retry_after=float(delay[1]) if delay else None,
        request_id=request_id if isinstance(request_id, str) else None,
        body=text,
    )


def _kind(status: int, text: str) -> Kind:
    if status == 402 or (status in (400, 403, 429) and _EXHAUSTED.search(text)):
        return "quota"
    if status in (401, 403) or "api_key_invalid" in text:
        return "authentication"
    if status == 429:
        return "rate_limit"
    if status in (408, 504):
        return "timeout"
    if status >= 500 or status in _RETRIED:
        return "provider"
    if _OVERFLOWED.search(text):
        return "context_overflow"
    return "content_filter" if '"content_filter"' in text else "invalid_request"


def _innermost(body: Json) -> Json:
    while isinstance(body.get("error"), dict):
        body = body["error"]
    return body


def _message(parsed: Any) -> str:
    if not isinstance(parsed, dict):
        return str(parsed or "")
    details = _innermost(parsed)
    said = next(filter(None, map(details.get, ("message", "Message", "error", "detail"))), details)
    message = said if isinstance(said, str) else msgspec.json.encode(said).decode()
    match details:
        case {"metadata": {"raw": str(upstream)}}:  # OpenRouter's own message says only that another failed.
            return f"{message}: {upstream}"
    return message


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return None
