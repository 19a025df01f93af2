import logging
import textwrap
from pathlib import Path

import pytest
from aiohttp import web

from cameleer_llm import ConfigError
from tests.engine.support import Backend


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CAMEL_SERVER_PORT", "0")
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "cameleer")


@pytest.fixture
def start(routes):
    """A Runtime for some YAML. A list of steps becomes a route from direct:in; `others` go beside it."""

    def start(yaml, others="", **settings):
        yaml = textwrap.dedent(yaml).strip("\n")
        if not yaml.startswith(("- route", "- from", "- rest", "- beans", "- errorHandler")):
            yaml = "- from:\n    uri: direct:in\n    steps:\n" + textwrap.indent(yaml, "      ")
        Path("test.yaml").write_text(f"{yaml}\n{textwrap.dedent(others)}")
        return routes.run("test.yaml", **settings)

    return start


@pytest.fixture
def send(start):
    """Starts the routes, sends one message to direct:in, drains, and gives the reply."""

    async def send(yaml, body=None, headers=None, others="", **settings):
        async with start(yaml, others, **settings) as runtime:
            return await runtime.send("direct:in", body, headers)

    return send


@pytest.fixture
def mistakes(start):
    def mistakes(yaml, others="", **settings):
        with pytest.raises(ConfigError) as caught:
            start(yaml, others, **settings).load()
        return str(caught.value)

    return mistakes


@pytest.fixture
async def backend():
    backend = Backend()
    runner = web.ServerRunner(web.Server(backend.handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    backend.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield backend
    await runner.cleanup()
