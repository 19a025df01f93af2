"""Notices clients that have gone."""

import asyncio
from collections.abc import Callable

from starlette.types import Receive

LOOK_EVERY_SECONDS = 0.05


class HangUps:
    """Cancels a request's task when its client leaves.

    Listening costs a task, which is a good part of a quick request. So only those that are still open at the
    next look are listened to.
    """

    def __init__(self) -> None:
        self._new: dict[asyncio.Task[object], tuple[Receive, Callable[[], bool]]] = {}
        self._listeners: dict[asyncio.Task[object], asyncio.Task[None]] = {}
        self._will_look = False

    def watch(self, task: asyncio.Task[object], receive: Receive, unless: Callable[[], bool] = bool) -> None:
        self._new[task] = receive, unless
        if not self._will_look:
            self._will_look = True
            asyncio.get_running_loop().call_later(LOOK_EVERY_SECONDS, self._look)

    def forget(self, task: asyncio.Task[object]) -> bool:
        """True if its client has been seen to leave."""
        if self._new.pop(task, None) is None and (listener := self._listeners.pop(task, None)):
            return not listener.cancel()
        return False

    def _look(self) -> None:
        self._will_look, new, self._new = False, self._new, {}
        for task, how in new.items():
            self._listeners[task] = asyncio.create_task(_cancel_when_gone(task, *how))


async def _cancel_when_gone(task: asyncio.Task[object], receive: Receive, unless: Callable[[], bool]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    if not unless():
        task.cancel()
