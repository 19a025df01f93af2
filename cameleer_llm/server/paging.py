"""Lists a page at a time. A page starts after a row and not at a number, so rows that come and go shift nothing."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from starlette.exceptions import HTTPException

from cameleer_llm.store.calls import CallRow
from cameleer_llm.store.runs import RunRow

T = TypeVar("T")


def page_of(found: Sequence[T], size: int, place: Callable[[T], str]) -> tuple[Sequence[T], str | None]:
    """Ask for one row more than `size`. Gives the page, and the next one's `after` if there is one."""
    return found[:size], place(found[size - 1]) if len(found) > size else None


def place_of_call(call: CallRow) -> str:
    return f"{call.asked_at}~{call.id}"


def place_of_run(run: RunRow) -> str:
    return f"{run.started_at}~{run.id}"


def place_in(query: Mapping[str, str]) -> tuple[float, str] | None:
    """For lists in order of time, whose places are written `time~id`."""
    if "after" not in query:
        return None
    moment, tilde, name = query["after"].partition("~")
    with suppress(ValueError):
        if tilde and math.isfinite(float(moment)):
            return float(moment), name
    raise HTTPException(400, "'after' must be the 'next' of an earlier page.")
