import json

import typer


def schema() -> None:
    """Print the JSON Schema of route files, for an editor."""
    from cameleer_llm import route_schema

    typer.echo(json.dumps(route_schema(), indent=1))
