from pathlib import Path
from typing import Any

import click

from cameleer_llm.cli.options import paths_argument, runtime_options
from cameleer_llm.cli.output import fail
from cameleer_llm.runtime import Runtime
from cameleer_llm.server.gateway.catalog import Catalog


@click.command()
@paths_argument
@runtime_options
def check(paths: list[Path], **settings: Any) -> None:
    """Find the mistakes in route files, without running them."""
    runtime = Runtime(*paths, store="memory:", **settings)
    runtime.load()
    models = Catalog(runtime).named
    if not runtime.engine.routes and not models:
        fail("There are no routes to check. Name a route file or a folder.")
    also = f" and {len(models)} model(s)" if models else ""
    click.secho(f"{len(runtime.engine.routes)} route(s){also}, no mistakes found.", fg="green")
