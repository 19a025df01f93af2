"""The errors that callers catch, and the wording that they share."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec

from cameleer_llm.core.usage import NO_USAGE, Usage

Kind = Literal[
    "invalid_request",
    "context_overflow",
    "content_filter",
    "authentication",
    "quota",
    "rate_limit",
    "provider",
    "timeout",
    "connection",
    "bad_reply",
    "invalid_output",
    "limit",
    "budget",
]
# What reading JSON of an unexpected shape raises.
MALFORMED = (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError)


class ConfigError(ValueError):
    """Something the user wrote cannot work: a URI, an option, a file."""


class Attempt(msgspec.Struct, frozen=True):
    """One failed try at one model."""

    model: str
    kind: Kind
    message: str
    status: int | None = None
    request_id: str | None = None
    usage: Usage = NO_USAGE
    """What was paid for an answer that could not be used."""
    cost: float | None = None

    def __str__(self) -> str:
        status = f" failed with {self.status}" if self.status else ""
        request_id = f" (request id {self.request_id})" if self.request_id else ""
        return f"{self.model}{status}: {self.message}{request_id}"


class ModelError(Exception):
    """A model call failed. The fields describe the last attempt, and `attempts` lists them all."""

    def __init__(
        self,
        message: str,
        kind: Kind = "provider",
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        request_id: str | None = None,
        body: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.kind = kind
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.request_id = request_id
        self.body = body
        self.usage = NO_USAGE
        self.cost: float | None = None
        self.attempts: tuple[Attempt, ...] = ()
        self.is_fit_to_log = False
        """Its message is known to quote no prompt or reply."""

    def record_attempt(self, model: str) -> None:
        facts = self.kind, self.message, self.status, self.request_id, self.usage, self.cost
        self.attempts = (Attempt(model, *facts),)

    def __str__(self) -> str:
        if len(self.attempts) < 2:
            return str(self.attempts[0]) if self.attempts else self.message
        lines = (f"  {number}. {attempt}" for number, attempt in enumerate(self.attempts, 1))
        return "\n".join([f"All {len(self.attempts)} attempts failed:", *lines])


def invalid_request(message: str, *, is_fit_to_log: bool = False) -> ModelError:
    """A request that is refused here, because the provider would refuse or misread it."""
    error = ModelError(message, "invalid_request", status=400)
    error.is_fit_to_log = is_fit_to_log
    return error


def bad_reply(message: str) -> ModelError:
    """A reply that is cut, empty or not in the provider's format. Another try may be whole."""
    return ModelError(message, "bad_reply", retryable=True)


def describe_malformed(error: Exception) -> str:
    """What is wrong with the JSON whose reading raised one of MALFORMED."""
    if isinstance(error, KeyError):
        return f"it has no {error}"
    if isinstance(error, AttributeError):
        return f"a value of type {type(error.obj).__name__} does not belong here"
    return str(error).rstrip(".")[:300]


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to append to "unknown X": the nearest known name, or all of them."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    longer = [candidate for candidate in by_lower if candidate.startswith(f"{name.lower()}-")]
    if nearest := difflib.get_close_matches(name.lower(), by_lower, n=1) or longer:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(by_lower.values()))}." if by_lower else "There are none."


def suggest_or(name: str, known: Iterable[str], advice: str) -> str:
    """The nearest known name, or the advice where a list of them all would not help."""
    nearest = suggest(name, known)
    return nearest if nearest.startswith("Did you mean") else advice


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the import of an optional library, so that its absence says how to install it."""
    try:
        yield
    except ImportError as error:
        from importlib.metadata import requires

        # Named one by one, since the checkout may be gone and no registry has this project.
        declared = (each.partition(";") for each in requires("cameleer-llm") or ())
        needed = (f'"{name.strip()}"' for name, _, marker in declared if extra in re.findall(r"\w+", marker))
        raise ConfigError(
            f"{purpose} needs the '{extra}' extra. Run: pip install {' '.join(needed)}"
        ) from error
