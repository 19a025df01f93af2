"""The HTTP clients that the default transport was chosen from, each alone, with no JSON."""

import asyncio
import json
from functools import partial
from importlib import import_module

from benchmarks import inputs
from benchmarks.processes import start_mock
from benchmarks.rows import Row
from benchmarks.worker import in_worker, microseconds

BODY = json.dumps(inputs.small(0)).encode()

# Each gives two functions of a URL: the whole reply, and its pieces as they come.


def aiohttp():
    from aiohttp import ClientSession, TCPConnector

    session = ClientSession(connector=TCPConnector(limit=0))

    async def whole(url):
        async with session.post(url, data=BODY) as response:
            return await response.read()

    async def pieces(url):
        async with session.post(url, data=BODY) as response:
            return [data async for data in response.content.iter_any()]

    return whole, pieces


def httpx(name="httpx"):
    library = import_module(name)
    client = library.AsyncClient(
        limits=library.Limits(max_connections=None, max_keepalive_connections=20), timeout=60
    )

    async def whole(url):
        return (await client.post(url, content=BODY)).content

    async def pieces(url):
        async with client.stream("POST", url, content=BODY) as response:
            return [data async for data in response.aiter_raw()]

    return whole, pieces


def pyqwest():
    from pyqwest import Client

    client = Client()

    async def whole(url):
        return (await client.post(url, content=BODY)).content

    async def pieces(url):
        async with client.stream("POST", url, content=BODY) as response:
            return [data async for data in response.content]

    return whole, pieces


def pyreqwest():
    from pyreqwest.client import ClientBuilder

    client = ClientBuilder().build()

    async def whole(url):
        return bytes(await (await client.post(url).body_bytes(BODY).build().send()).bytes())

    async def pieces(url):
        read = []
        async with (
            client.post(url).body_bytes(BODY).streamed_read_buffer_limit(0).build_streamed() as response
        ):
            while (data := await response.body_reader.read_chunk()) is not None:
                read.append(data)
        return read

    return whole, pieces


LIBRARIES = {
    "aiohttp": aiohttp,
    "httpx": httpx,
    "httpx2": partial(httpx, "httpx2"),
    "pyqwest": pyqwest,
    "pyreqwest": pyreqwest,
}


async def costs(name, url):
    whole, pieces = LIBRARIES[name]()

    async def call(behaviour):
        assert inputs.ANSWER.encode() in await whole(f"{url}/{behaviour}")

    async def stream(behaviour):
        assert b"".join(await pieces(f"{url}/{behaviour}")).count(b'"content": "w') == inputs.CHUNKS

    async def at_once(job, behaviour, count):
        return await microseconds(lambda _: asyncio.gather(*(job(behaviour) for _ in range(count)))) / count

    await call("now")
    while True:
        yield {
            "one at a time": await microseconds(lambda _: call("now")),
            "64 at once": await at_once(call, "now", 64),
            "a paced chunk": await at_once(stream, "paced", 32) / inputs.CHUNKS,
            "1,000 one-second calls at once": await at_once(call, "wait-1000", 1000),
        }


def prepare(name, stack):
    return in_worker(stack, costs, name, f"http://127.0.0.1:{stack.once(start_mock)[1]}", peers="http")


ROWS = [Row("clients", "CPU µs for a 1 KB request", list(LIBRARIES), prepare, max_rounds=1)]
