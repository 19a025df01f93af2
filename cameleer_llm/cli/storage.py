"""Reaching the store from a command."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from cameleer_llm.config import load_config
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store import Store, Transaction

T = TypeVar("T")


def store_url(given: str | None, config: Path | None) -> str | None:
    """--store, else CAMELEER_STORE, else the config's. None is the default."""
    return given or load_config(config).store_url


@contextmanager
def opened(url: str | None, config: Path | None) -> Iterator[Store]:
    store = Store(store_url(url, config))
    try:
        yield store
    finally:
        asyncio.run(store.close())


def rows(url: str | None, config: Path | None, query: Callable[[Transaction], list[T]]) -> list[T]:
    """There are none if there is no store yet. Looking does not make one."""
    with opened(url, config) as store:
        return asyncio.run(store.run(query)) if store.exists else []


def transact(url: str | None, config: Path | None, query: Callable[[Transaction], T]) -> T:
    """For something that has to be in the store already."""
    with opened(url, config) as store:
        require(store)
        return asyncio.run(store.run(query))


def require(store: Store) -> None:
    if not store.exists:
        where = f"at {store.file}" if store.file else "in this command's memory"
        raise ConfigError(f"There is no store {where}. Name the right one with --store.")
