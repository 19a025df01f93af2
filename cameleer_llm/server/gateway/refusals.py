"""A failure, as the status and the words that the client gets."""

import logging
import math
from contextlib import suppress

import msgspec
from starlette.exceptions import HTTPException

from cameleer_llm.core.errors import ModelError
from cameleer_llm.core.logs import logged, logged_traceback, request_id
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.server.replies import for_the_caller

log = logging.getLogger("cameleer")

_CODES = {
    "budget": "insufficient_quota",
    "quota": "insufficient_quota",
    "rate_limit": "rate_limit_exceeded",
    "context_overflow": "context_length_exceeded",
    "content_filter": "content_filter",
}


def refusal_for(failure: Exception) -> Refusal:
    if isinstance(failure, Refusal):
        return failure
    if isinstance(failure, ModelError):
        return _from_model(failure)
    error: HTTPException = for_the_caller(failure)
    if error.status_code == 500:
        log.error("Request %s failed", request_id.get(), exc_info=logged_traceback(failure))
    code = "invalid_api_key" if error.status_code == 401 else None
    return Refusal(error.status_code, error.detail, code=code, headers=error.headers)


def _from_model(error: ModelError) -> Refusal:
    kind, status = error.kind, error.status or 502
    message = error.message.partition(" (POST ")[0]  # A provider's address is not the client's business.
    headers = {"x-cameleer-attempts": str(len(error.attempts))}
    if kind not in ("limit", "budget", "invalid_request", "context_overflow", "content_filter"):
        log.warning("Request %s: %s", request_id.get(), logged(error))
    if kind == "authentication":  # A 401 would tell the client that its own key is wrong.
        status, message = (
            502,
            "The gateway has no key that this model's provider accepts. Its log has the cause.",
        )
    elif kind == "connection":
        status, message = 502, "The connection to the provider failed. The gateway's log has the cause."
    elif kind == "timeout":
        status = 504
    elif kind == "quota":
        status = 429
    elif status not in (400, 403, 404, 409, 413, 429, 503, 508, 529):
        status = 400 if kind == "invalid_request" and status >= 400 else 502
    if status == 429 or (status == 503 and error.retry_after):
        headers["retry-after"] = str(math.ceil(error.retry_after or (60 if kind == "quota" else 1)))
    if kind != "limit":
        headers["x-should-retry"] = "false"  # It has been retried here, or would be refused again.
    code = (
        "model_not_found"
        if status == 404
        else _CODES.get(kind, "rate_limit_exceeded" if status == 429 else None)
    )
    return Refusal(status, message, code=code, headers=headers)


def providers_own_words(failure: Exception, refusal: Refusal, api: str) -> bytes | None:
    """The provider's error body, if it is in the client's format. Some clients recover by its exact wording."""
    if not isinstance(failure, ModelError) or not failure.body or failure.status != refusal.status:
        return None
    with suppress(msgspec.DecodeError, RecursionError):
        match msgspec.json.decode(failure.body):
            case {"error": {"type": str(), "message": str()}} as body if (body.get("type") == "error") == (
                api == "anthropic"
            ):
                return failure.body.encode()
    return None
