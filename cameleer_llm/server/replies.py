"""JSON replies, and the one that each kind of failure gets."""

import logging
from collections.abc import Mapping

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from cameleer_llm.agent.run import NoSuchRun, RunError
from cameleer_llm.core.errors import ModelError
from cameleer_llm.store import StoreError
from cameleer_llm.store.calls import CallError, NoSuchCall

log = logging.getLogger("cameleer")

EXPECTED_FAILURES = (HTTPException, ClientDisconnect, CallError, RunError, StoreError)


def json_reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def refusal(failure: Exception) -> Response:
    error = for_the_caller(failure)
    return json_reply({"error": error.detail}, error.status_code, error.headers)


def for_the_caller(failure: Exception) -> HTTPException:
    """Text that was not written for the caller may hold anything, so it stays in the log."""
    match failure:
        case HTTPException():
            return failure
        case ClientDisconnect():
            return HTTPException(400, "The request was cut short.")
        case NoSuchCall() | NoSuchRun():
            return HTTPException(404, str(failure))
        case CallError() | RunError():
            return HTTPException(409, str(failure))
        case ModelError(kind="limit", status=429):
            return HTTPException(429, failure.message, {"retry-after": f"{failure.retry_after:.0f}"})
        case StoreError():
            log.error("%s", failure)
            return HTTPException(503, "The store failed. The server's log has the cause.")
    return HTTPException(500, f"The server failed with {type(failure).__name__}. Its log has the cause.")
