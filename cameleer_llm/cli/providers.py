import os
from pathlib import Path

import click

from cameleer_llm.cli.options import config_option, json_option
from cameleer_llm.cli.output import print_json, print_table
from cameleer_llm.config import load_config
from cameleer_llm.core.messages import Json
from cameleer_llm.providers.credentials import key_variable
from cameleer_llm.providers.presets import Preset, Presets

_SHOWN = {"set": "set", "missing": "-", "optional": "not needed", "cloud": "cloud sign-in"}


@click.command()
@config_option
@json_option
def providers(config: Path | None, as_json: bool) -> None:
    """List the providers, and which have a key. Nothing is sent anywhere."""
    own = load_config(config).providers
    presets = Presets(own)
    listed = [
        {"name": name, "source": "config" if name in own else "built-in", **_facts(presets, name)}
        for name in sorted({*presets.names()} - ({"custom"} - own.keys()))
    ]
    if as_json:
        print_json(listed)
        return
    for row in listed:
        row.update(key=_SHOWN[row["key"]], variable=row["key_from"] or " or ".join(row["key_variables"]))
    print_table(listed, "name", "key", "variable", "api", "source", if_empty="There are no providers.")
    click.echo("\nName a model as PROVIDER/MODEL, as in: cameleer ask simulator/demo Hello")


def _facts(presets: Presets, name: str) -> Json:
    preset = presets.resolve(name, presets.resolve(name).api)
    variable = key_variable(preset)
    return {
        "api": preset.api,
        "key": "set" if variable else _without_a_key(preset),
        "key_from": variable,
        "key_variables": preset.key_variables,
    }


def _without_a_key(preset: Preset) -> str:
    # Whether a cloud's own sign-in works cannot be told without asking it.
    if preset.cloud and (preset.cloud != "azure" or os.environ.get("AZURE_CLIENT_ID")):
        return "cloud"
    return "optional" if preset.key_optional or preset.local or not preset.key_variables else "missing"
