"""Printing what models, tools and callers wrote, so that a terminal shows it and never obeys it."""

import json
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import NoReturn

import click
import msgspec

from cameleer_llm.core.messages import Json

# Controls, Unicode's line separators, and the marks that reorder text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def without_controls(prose: str) -> str:
    """Gentler than `as_text`: tabs, and the joiners that emoji and some scripts need, stay."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], prose.replace("\r\n", "\n"))


def as_text(value: object) -> str:
    """With every control and invisible character spelled out, apart from line breaks."""
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if not isinstance(value, str):
        value = "" if value is None else msgspec.json.encode(value).decode()
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in value)


def fail(message: str, code: int = 1) -> NoReturn:
    click.secho(as_text(message), fg="red", err=True)
    sys.exit(code)


def print_json(value: object) -> None:
    """On one line, and in ASCII, since some terminals obey control characters that JSON lets through."""
    click.echo(json.dumps(msgspec.to_builtins(value)))


def print_table(rows: Sequence[Json], *columns: str, if_empty: str) -> None:
    """The first column is for copying, so it is kept on one line."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    if not rows:
        click.echo(if_empty)
        return
    first, *others = (name.removesuffix("_at").capitalize() for name in columns)
    table = Table(Column(first, no_wrap=True), *(Column(name, overflow="fold") for name in others), box=None)
    for row in rows:
        table.add_row(*(Text(as_text(row[name])) for name in columns))
    console = Console()
    Console(width=console.width if console.is_terminal else 10_000).print(table)


def print_entry(label: str, value: object) -> None:
    """Later lines are indented, so that a value cannot pass for another entry."""
    if text := as_text(value).replace("\n", "\n" + " " * 12):
        click.echo(f"{click.style(f'{label:<11}', dim=True)} {text}")
