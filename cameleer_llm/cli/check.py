import typer

from cameleer_llm.cli.common import (
    ConfigFile,
    Paths,
    Profile,
    PropertyList,
    fail,
    parse_properties,
    route_paths,
)


def check(
    paths: Paths = None, config: ConfigFile = None, profile: Profile = None, properties: PropertyList = None
) -> None:
    """Find the mistakes in route files, without running them."""
    from cameleer_llm.runtime import Runtime
    from cameleer_llm.server.gateway.catalog import Catalog

    runtime = Runtime(
        *route_paths(paths),
        config=config,
        store="memory:",
        profile=profile,
        properties=parse_properties(properties),
    )
    runtime.load()
    models = Catalog(runtime).named
    if not runtime.engine.routes and not models:
        fail("There are no routes to check. Name a route file or a folder.")
    also = f" and {len(models)} model(s)" if models else ""
    typer.secho(f"{len(runtime.engine.routes)} route(s){also}, no mistakes found.", fg="green")
