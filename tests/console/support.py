"""A shop's server with an agent at /support, whose model has a fallback."""

from contextlib import asynccontextmanager

import aiohttp

from cameleer_llm.server import listening
from cameleer_llm.server.console.sign_in import SignIn
from tests.server.shop import route


@asynccontextmanager
async def serving(shop, sim, **settings):
    """Sets `shop.link`, as the server would print it."""
    agent = {
        "model": sim.endpoint("anthropic", "main", max_retries=1, retry_delay=1),
        "tags": "shop",
        "runId": "${header.ticket}",
        "parameters": {"fallbackModels": sim.endpoint("gemini", "spare")},
    }
    runtime = shop.runtime(route("rest:post:/support", {"agent": agent}), mcp_tags="shop", **settings)
    async with listening(runtime) as shop.url, aiohttp.ClientSession() as shop.http:
        shop.link = await SignIn(runtime.engine).address(shop.url, on_a_terminal=True)
        shop.store = runtime.engine.store
        yield shop


def bearing(token):
    return {"authorization": f"Bearer {token}"}


async def signed_in(shop):
    traded = await shop.post("/console/api/pass", None, bearing(shop.link.partition("#link=")[2]))
    return bearing(traded.body["pass"])
