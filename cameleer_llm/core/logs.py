"""What a log or a span may say of a failure. An error's text often quotes a prompt, a reply or an argument."""

import os
from contextvars import ContextVar
from functools import lru_cache
from typing import Protocol, runtime_checkable

from cameleer_llm.core.errors import Attempt, ModelError

WITHHELD = "[text withheld; CAMELEER_LOG_CONTENT=true shows it]"
MAX_CAUSES_SHOWN = 8

request_id: ContextVar[str] = ContextVar("request_id", default="")
"""The id that the HTTP caller is given: the gateway's x-request-id, or a route's exchangeId."""


@runtime_checkable
class Loggable(Protocol):
    """An error that knows how much of its text is free of users' data."""

    def for_the_log(self) -> str: ...


def logged(failure: BaseException | Attempt) -> str:
    """Its class and as much of its text as is safe."""
    if isinstance(failure, Attempt):
        return str(failure) if _shows_content() else _of_attempt(failure)
    name = getattr(failure, "java_class", type(failure).__name__)
    return f"{name}: {_text_of(failure)}".removesuffix(": ")


def logged_traceback(error: BaseException, depth: int = 0) -> BaseException:
    """For `exc_info`: a stand-in with the same class name, frames and causes, and the safe text."""
    if _shows_content() or isinstance(error, _StandIn):
        return error
    stand_in = _named_like(type(error).__module__, type(error).__name__)(_text_of(error)).with_traceback(
        error.__traceback__
    )
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if isinstance(error, BaseExceptionGroup):
        cause = error.exceptions[0]
    if cause and depth < MAX_CAUSES_SHOWN:
        stand_in.__cause__ = logged_traceback(cause, depth + 1)
    return stand_in


class _StandIn(Exception):
    pass


@lru_cache(maxsize=256)
def _named_like(module: str, name: str) -> type[_StandIn]:
    return type(name, (_StandIn,), {"__module__": module})


def _shows_content() -> bool:
    return os.environ.get("CAMELEER_LOG_CONTENT", "").lower() in ("true", "1")


def _text_of(error: BaseException) -> str:
    if _shows_content():
        return str(error)
    match error:
        case Loggable():
            return error.for_the_log()
        case ModelError(is_fit_to_log=True):
            return error.message
        case ModelError():
            attempts = error.attempts or [Attempt("The call", error.kind, error.message, error.status)]
            return "; ".join(map(_of_attempt, attempts))
        case OSError(errno=int(number)) if number > 0:
            return os.strerror(number)  # Without the file's name.
    return WITHHELD if error.args else ""


def _of_attempt(attempt: Attempt) -> str:
    # These are worded here. Any other may be in a provider's words, or be about the reply.
    if attempt.kind in ("connection", "limit", "budget") or (
        attempt.kind in ("timeout", "authentication") and attempt.status is None
    ):
        return str(attempt)
    hint = "Check the model's name and the base URL. " if attempt.status == 404 else ""
    said = f"{hint}kind={attempt.kind} {WITHHELD}"
    return str(Attempt(attempt.model, attempt.kind, said, attempt.status, attempt.request_id))
