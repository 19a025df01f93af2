import subprocess

from typer.testing import CliRunner

from cameleer_llm.cli import app
from tests.models.common import CAMELEER


def invoke(*arguments):
    """In this process, which is quicker."""
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def cameleer(*arguments, **settings):
    return subprocess.run([CAMELEER, *arguments], capture_output=True, text=True, timeout=120, **settings)
