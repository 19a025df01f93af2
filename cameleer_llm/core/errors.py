"""The errors that callers catch, and the wording that they share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ConfigError(ValueError):
    """Something the user wrote cannot work: a URI, an option, a file."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to append to "unknown X": the nearest known name, or all of them."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(by_lower.values()))}." if by_lower else "There are none."


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the import of an optional library, so that its absence says how to install it."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs the '{extra}' extra. In the cameleer-llm checkout, run: pip install '.[{extra}]'"
        ) from error
