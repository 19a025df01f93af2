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

    runtime = Runtime(
        *route_paths(paths),
        config=config,
        store="memory:",
        profile=profile,
        properties=parse_properties(properties),
    )
    runtime.load()
    if not runtime.engine.routes:
        fail("There are no routes to check. Name a route file or a folder.")
    typer.secho(f"{len(runtime.engine.routes)} route(s), no mistakes found.", fg="green")
