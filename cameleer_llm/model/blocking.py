"""One background loop for all sync callers. It keeps their connections, and works in a notebook."""

import asyncio
import atexit
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

# By process id: a forked child inherits the parent's loop, but not the thread that runs it.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result()
    except BaseException:
        future.cancel()  # After Ctrl-C, the call must not go on in the background.
        raise


def blocking(
    method: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[S, P], T]:
    """An async method's sync twin, with the same parameters. It follows a subclass's override."""

    @wraps(method)
    def twin(self: S, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        result: T = run_blocking(getattr(self, method.__name__)(*arguments, **keywords))
        return result

    return twin


class Closable(ABC):
    """For `async with` and for `with`."""

    @abstractmethod
    async def aclose(self) -> None: ...

    def close(self) -> None:
        run_blocking(self.aclose())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    """Awaits work on that loop, from any loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop()))


def background_loop() -> asyncio.AbstractEventLoop | None:
    return _loops.get(os.getpid())


def _loop() -> asyncio.AbstractEventLoop:
    if running := background_loop():
        return running
    new = asyncio.new_event_loop()
    loop = _loops.setdefault(os.getpid(), new)
    if loop is new:
        threading.Thread(target=loop.run_forever, name="cameleer-sync", daemon=True).start()
    else:
        new.close()  # Another thread was first.
    return loop


@atexit.register
def _close_connections() -> None:
    if loop := background_loop():
        run_blocking(loop.shutdown_asyncgens())
