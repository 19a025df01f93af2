import json

import typer


def schema() -> None:
    """Print the JSON Schema of route files, for an editor."""
    typer.echo(schema_text(), nl=False)


def schema_text() -> str:
    from cameleer_llm import route_schema

    return json.dumps(route_schema(), indent=1) + "\n"
