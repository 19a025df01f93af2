"""The arguments and the output that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from cameleer_llm.cli.output import as_text
from cameleer_llm.core.errors import ConfigError

Paths = Annotated[
    list[Path] | None, typer.Argument(help="Route files or folders; by default ./routes if there is one.")
]
Profile = Annotated[str | None, typer.Option(help="Also read application-PROFILE.properties (default: dev).")]
PropertyList = Annotated[
    list[str] | None, typer.Option("--property", "-p", metavar="NAME=VALUE", help="Set a property.")
]
ConfigFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="By default $CAMELEER_CONFIG, else ./cameleer.toml.")
]
StoreUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="sqlite:///FILE or postgresql://…; else $CAMELEER_STORE, else the config's, else .cameleer/state.db.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="How many of the latest to show.")]


def route_paths(paths: list[Path] | None) -> list[Path]:
    return paths or [folder for folder in [Path("routes")] if folder.is_dir()]


def parse_properties(written: list[str] | None) -> dict[str, object]:
    if any("=" not in each for each in written or ()):
        raise ConfigError("Write --property as NAME=VALUE.")
    return {name: value for name, _, value in (each.partition("=") for each in written or ())}


def fail(message: str, code: int = 1) -> NoReturn:
    typer.secho(as_text(message), fg="red", err=True)
    sys.exit(code)
