"""Reaching the store from a command."""

import asyncio
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from cameleer_llm.cli.options import Command, config_option, store_option
from cameleer_llm.config import load_config
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store import Store, Transaction

T = TypeVar("T")


def with_store(command: Command) -> Command:
    """Adds --store and --config, and passes the command the `store` that they name."""

    @store_option
    @config_option
    @wraps(command)
    def opening(store: str | None, config: Path | None, **others: Any) -> None:
        opened = Store(store or load_config(config).store_url)
        try:
            command(store=opened, **others)
        finally:
            asyncio.run(opened.close())

    return opening


def rows(store: Store, query: Callable[[Transaction], list[T]]) -> list[T]:
    """There are none if there is no store yet. Looking does not make one."""
    if store.exists:
        return asyncio.run(store.run(query))
    if store.file:  # An empty list alone would hide a mistyped name, or the wrong folder.
        click.echo(f"There is no store at {store.file} yet.", err=True)
    return []


def transact(store: Store, query: Callable[[Transaction], T]) -> T:
    """For something that has to be in the store already."""
    require(store)
    return asyncio.run(store.run(query))


def require(store: Store) -> None:
    if not store.exists:
        where = f"at {store.file}" if store.file else "in this command's memory"
        raise ConfigError(f"There is no store {where}. Name the right one with --store.")
