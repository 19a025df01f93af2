"""A gateway with a store and keys, and a model whose output costs a dollar for 1,000 tokens."""

import asyncio
import json
import re
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from click.testing import CliRunner

from cameleer_llm import Runtime
from cameleer_llm.cli import app
from cameleer_llm.server import listening
from tests.gateway.sdks import Gateway

STORE = "sqlite:///state.db"


def command(*words):
    result = CliRunner().invoke(app, [*words, "--store", STORE])
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


async def cli(*words):
    return await asyncio.to_thread(command, *words)


async def key(name, *options):
    return {"authorization": f"Bearer {await cli('keys', 'create', name, *options)}"}


async def usage():
    return json.loads(await cli("usage", "--json"))


def endpoint(sim, model="priced", **options):
    written = sim.endpoint("openai-chat", model=model)
    return written + "".join(f"&{name}={value}" for name, value in options.items())


def configure(models):
    Path("gateway.toml").write_text(f"[prices]\npriced = {{ input = 0, output = 1000 }}\n[models]\n{models}")


@asynccontextmanager
async def serving(*routes, port=0):
    runtime = Runtime(*routes, config="gateway.toml", store=STORE, properties={"camel.server.port": port})
    async with listening(runtime) as url, aiohttp.ClientSession(url) as http:
        yield Gateway(url, http, {})


@asynccontextmanager
async def serving_in_a_process():
    program = Path(sys.executable).with_name("cameleer")
    arguments = ["run", "--config", "gateway.toml", "--store", STORE, "--port", "0"]
    process = await asyncio.create_subprocess_exec(program, *arguments, stderr=-1)
    try:
        line = (await asyncio.wait_for(process.stderr.readline(), 30)).decode()
        url = re.search(r"http://\S+", line)
        assert url, line
        async with aiohttp.ClientSession(url[0]) as http:
            gateway = Gateway(url[0], http, {})
            gateway.process = process
            yield gateway
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def until(condition):
    async with asyncio.timeout(5):
        while not condition():
            await asyncio.sleep(0.01)
