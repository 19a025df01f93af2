"""The `cameleer` command. Each subcommand has a module of its name, which is imported only when it is used."""

import pkgutil
from collections import UserDict
from typing import Any

import click

from cameleer_llm.agent import CallError, RunError
from cameleer_llm.cli.output import fail
from cameleer_llm.core.errors import ConfigError
from cameleer_llm.store import StoreError

COMMANDS = (
    "ask", "audit", "batch", "calls", "check", "init", "keys", "providers", "run", "runs", "sagas", "schema", "usage",
)  # fmt: skip


class _ImportedOnUse(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return pkgutil.resolve_name(self.data[name])


@click.group(
    commands=_ImportedOnUse({name: f"{__name__}.{name}:{name}" for name in COMMANDS}),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="cameleer-llm", message="%(version)s")
def app() -> None:
    """An LLM gateway and agent-step runtime with Camel-compatible routes."""


def main() -> None:
    try:
        app()
    except (CallError, ConfigError, RunError, StoreError) as error:
        fail(str(error))
    except UnicodeEncodeError as error:
        fail(f"An argument or the output is not valid text: {error}.")
