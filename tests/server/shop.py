"""A server with a few tools, and the command line that operates it."""

import asyncio
import io
import json
from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import aiohttp

from cameleer_llm import Image, Runtime, ToolContext, ToolError, tool
from cameleer_llm.cli import main
from cameleer_llm.server import listening

SMALL, LARGE = {"order_id": "EU-1", "amount": 10}, {"order_id": "EU-1", "amount": 500}


def run_command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with patch("sys.argv", ["cameleer", *arguments]), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as ending:
            return SimpleNamespace(code=ending.code, out=out.getvalue(), err=err.getvalue())


async def cameleer(*arguments):
    """What a command that succeeds prints."""
    done = await asyncio.to_thread(run_command, *arguments)
    assert done.code == 0, done.err
    return done.out


async def refused(*arguments):
    done = await asyncio.to_thread(run_command, *arguments)
    assert (done.code, done.out) == (1, "")
    return done.err


async def listed(*arguments):
    return json.loads(await cameleer(*arguments, "--json"))


async def new_key(name, *options):
    """The headers that present it."""
    return {"Authorization": f"Bearer {(await cameleer('keys', 'create', name, *options)).strip()}"}


async def eventually(ask, expected, seconds=10):
    async with asyncio.timeout(seconds):
        while await ask() != expected:
            await asyncio.sleep(0.02)


def route(uri, *steps):
    return {"from": {"uri": uri, "steps": list(steps) or [{"setBody": {"constant": "ok"}}]}}


class Shop:
    """`faults` are raised, one a refund, after the money has moved. A refund ends only while `is_open` is set."""

    def __init__(self):
        self.refunds, self.faults, self.is_open = [], [], asyncio.Event()
        self.is_open.set()

        @tool(tags="shop", approval=lambda amount, **_: amount > 200)
        async def refund(order_id: str, amount: float, call: ToolContext) -> dict:
            """Pays money back."""
            if order_id == "closed":
                raise ToolError("The order is closed.")
            self.refunds.append(call.caller)
            await self.is_open.wait()
            if self.faults:
                raise self.faults.pop(0)
            return {"receipt": len(self.refunds)}

        @tool(tags="shop-front", read_only=True)
        def photo() -> Image:
            return Image(b"PNG", "image/png")

        @tool(tags="staff", read_only=True)
        def whoami(call: ToolContext) -> str:
            return call.caller

        @tool
        def untagged() -> str:
            return "Only for our own agents"

        self.tools = [refund, photo, whoami, untagged]

    def runtime(self, *routes, mocks=None, **settings):
        Path("routes.yaml").write_text(json.dumps([route("direct:unused"), *routes]))
        properties = {f"camel.server.{name}": value for name, value in ({"port": 0} | settings).items()}
        return Runtime("routes.yaml", tools=self.tools, properties=properties, mocks=mocks)

    @asynccontextmanager
    async def serving(self, *routes, **settings):
        async with (
            listening(self.runtime(*routes, **settings)) as self.url,
            aiohttp.ClientSession() as self.http,
        ):
            yield self

    async def ask(self, method, path, headers=None, **arguments):
        async with self.http.request(method, self.url + path, headers=headers, **arguments) as reply:
            body = await (reply.json() if reply.content_type == "application/json" else reply.text())
        return SimpleNamespace(status=reply.status, body=body, headers=reply.headers)

    async def get(self, path, headers=None):
        return await self.ask("GET", path, headers)

    async def post(self, path, body=None, headers=None):
        return await self.ask("POST", path, headers, **{"data" if isinstance(body, bytes) else "json": body})

    async def status_of(self, path, headers=None):
        return (await self.get(path, headers)).status

    async def tool_names(self, headers=None):
        return [each["name"] for each in (await self.get("/tools", headers)).body["tools"]]
