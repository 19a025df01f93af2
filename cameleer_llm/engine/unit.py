"""Camel's unit of work: an exchange's life, with that of the copies that it waits for."""

import logging
import os
from collections.abc import Awaitable, Callable

from cameleer_llm.core.logs import logged_traceback

log = logging.getLogger("cameleer")

Ending = Callable[[BaseException | None], Awaitable[None]]


class Identified:
    """Most ids are never asked for, and making one takes longer than most steps."""

    __slots__ = ("_id",)
    _id: str

    @property
    def id(self) -> str:
        self._id = self._id or os.urandom(16).hex()
        return self._id


class Unit(Identified):
    """Each branch of a split or multicast has a unit of its own, under the same root."""

    __slots__ = (
        "_endings", "_has_effects", "_parent", "_root", "before_effect", "caller", "dead_lettered",
        "has_lasting_effects", "has_outside_data", "may_repeat", "request_key",
    )  # fmt: skip

    def __init__(self, parent: "Unit | None" = None) -> None:
        self._parent = parent
        self._root: Unit | None = parent and parent.root
        self._endings: list[Ending] = []
        self._has_effects = False
        self._id = ""
        self.dead_lettered = False
        # The rest count only on the root.
        self.has_outside_data = False
        """Once true, invalid data is no longer sure to be the caller's fault."""
        self.has_lasting_effects = False
        """Something may have changed that no saga has undone."""
        self.caller = ""
        """The name of the key that the request came with."""
        self.request_key: str | None = None
        """The request's Idempotency-Key."""
        self.may_repeat = False
        """A step may have been at one of its places before."""
        self.before_effect: Callable[[bool], Awaitable[None]] | None = None
        """For a sender who must not repeat effects. It is told whether a run's journal covers this one."""

    def repeat_of(self, work_id: str) -> None:
        """Makes it one of the tries at some work, whose places are then the same on every try."""
        self._id, self.may_repeat = work_id, True

    @property
    def root(self) -> "Unit":
        return self._root or self

    @property
    def has_effects(self) -> bool:
        """Once true, a caller who hangs up no longer cancels the exchange."""
        return self.root._has_effects

    @has_effects.setter
    def has_effects(self, value: bool) -> None:
        self.root._has_effects = value

    def lineage(self) -> list["Unit"]:
        """Itself, and those that wait for it."""
        return [self, *self._parent.lineage()] if self._parent else [self]

    def apart(self) -> "Unit":
        """For a copy with a life of its own, which still acts for the same caller."""
        unit = Unit()
        unit.caller = self.root.caller
        return unit

    def at_end(self, ending: Ending) -> None:
        """Calls `ending` with the failure or None, newest first."""
        self._endings.append(ending)

    async def end(self, failure: BaseException | None) -> None:
        self._has_effects = True  # Cleaning up must not be cut short.
        while self._endings:
            try:
                await self._endings.pop()(failure)
            except Exception as error:
                log.error("Cleaning up after an exchange failed", exc_info=logged_traceback(error))
