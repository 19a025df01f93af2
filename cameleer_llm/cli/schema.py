import json

import click

from cameleer_llm.components.route_schema import route_schema


@click.command()
def schema() -> None:
    """Print the JSON Schema of route files, for an editor."""
    click.echo(schema_text(), nl=False)


def schema_text() -> str:
    return json.dumps(route_schema(), indent=1) + "\n"
