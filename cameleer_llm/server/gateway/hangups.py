"""Notices clients that have gone."""

import asyncio

from starlette.types import Receive

LOOK_EVERY_SECONDS = 0.05


class HangUps:
    """Cancels a request's task when its client leaves.

    Listening costs a task, which is a good part of a quick request. So only those that are still open at the
    next look are listened to.
    """

    def __init__(self) -> None:
        self._new: dict[asyncio.Task[object], Receive] = {}
        self._listeners: dict[asyncio.Task[object], asyncio.Task[None]] = {}
        self._will_look = False

    def watch(self, task: asyncio.Task[object], receive: Receive) -> None:
        self._new[task] = receive
        if not self._will_look:
            self._will_look = True
            asyncio.get_running_loop().call_later(LOOK_EVERY_SECONDS, self._look)

    def forget(self, task: asyncio.Task[object]) -> bool:
        """True if the task has been cancelled from here."""
        if self._new.pop(task, None) is None and (listener := self._listeners.pop(task, None)):
            return not listener.cancel()
        return False

    def _look(self) -> None:
        self._will_look, new, self._new = False, self._new, {}
        for task, receive in new.items():
            self._listeners[task] = asyncio.create_task(_cancel_when_gone(task, receive))


async def _cancel_when_gone(task: asyncio.Task[object], receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    task.cancel()
