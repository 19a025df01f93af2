"""The arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click

Command = Callable[..., None]

PATH = click.Path(path_type=Path)


def route_paths(_context: click.Context, _parameter: click.Parameter, given: tuple[Path, ...]) -> list[Path]:
    return list(given) or [folder for folder in [Path("routes")] if folder.is_dir()]


def _properties(
    _context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    if any("=" not in each for each in given):
        raise click.BadParameter("Write it as NAME=VALUE.")
    return dict(each.split("=", 1) for each in given)


paths_argument = click.argument(
    "paths", nargs=-1, type=PATH, callback=route_paths, help="Route files or folders; by default ./routes."
)
config_option = click.option(
    "--config", type=PATH, metavar="FILE", help="By default $CAMELEER_CONFIG, else ./cameleer.toml."
)
store_option = click.option(
    "--store",
    metavar="URL",
    help="sqlite:///FILE or postgresql://…; else $CAMELEER_STORE, else the config's, else .cameleer/state.db.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    default=50,
    metavar="N",
    help="How many of the latest (default: 50).",
)


def runtime_options(command: Command) -> Command:
    """They are named as `Runtime` takes them."""
    profile = click.option("--profile", help="Also read application-PROFILE.properties (default: dev).")
    properties = click.option(
        "--property",
        "-p",
        "properties",
        multiple=True,
        callback=_properties,
        metavar="NAME=VALUE",
        help="Set a property.",
    )
    return config_option(profile(properties(command)))
