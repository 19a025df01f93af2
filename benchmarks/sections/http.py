"""The HTTP clients that the default transport was chosen from, each alone, with no JSON."""

import asyncio
import json
import ssl
import sys
import time
from functools import partial
from importlib import import_module

from benchmarks import inputs
from benchmarks.processes import LOAD_CORE, Process, free_port, scratch, start_mock
from benchmarks.rows import Row
from benchmarks.worker import in_worker, microseconds

SMALL, LARGE = (json.dumps(body(0)).encode() for body in (inputs.small, inputs.large))
CROWD, CANCELLED = 1000, 20

# Each takes a certificate to trust, and gives two functions of a URL: the whole reply, and its pieces as they come.


def aiohttp(authority=None):
    from aiohttp import ClientSession, ClientTimeout, DummyCookieJar, TCPConnector

    connector = TCPConnector(limit=0, ssl=ssl.create_default_context(cadata=authority))
    session = ClientSession(
        connector=connector, cookie_jar=DummyCookieJar(), timeout=ClientTimeout(total=None)
    )

    async def whole(url, body=SMALL):
        async with session.post(url, data=body) as response:
            return await response.read()

    async def pieces(url):
        async with session.post(url, data=SMALL) as response:
            return [data async for data in response.content.iter_any()]

    return whole, pieces


def httpx(name, authority=None):
    library = import_module(name)
    limits = library.Limits(max_connections=None, max_keepalive_connections=20)
    client = library.AsyncClient(
        limits=limits, timeout=None, verify=ssl.create_default_context(cadata=authority)
    )

    async def whole(url, body=SMALL):
        return (await client.post(url, content=body)).content

    async def pieces(url):
        async with client.stream("POST", url, content=SMALL) as response:
            return [data async for data in response.aiter_raw()]

    return whole, pieces


def pyqwest(authority=None, version=None):
    from pyqwest import Client, HTTPTransport, HTTPVersion

    transport = HTTPTransport(
        tls_ca_cert=authority and authority.encode(),
        http_version=version and getattr(HTTPVersion, version),
        pool_max_idle_per_host=CROWD,
        enable_otel=False,
    )
    client = Client(transport)

    async def whole(url, body=SMALL):
        return (await client.post(url, content=body)).content

    async def pieces(url):
        async with client.stream("POST", url, content=SMALL) as response:
            return [data async for data in response.content]

    return whole, pieces


def pyreqwest(authority=None):
    from pyreqwest.client import ClientBuilder

    builder = ClientBuilder()
    client = (builder.add_root_certificate_pem(authority.encode()) if authority else builder).build()

    async def whole(url, body=SMALL):
        return bytes(await (await client.post(url).body_bytes(body).build().send()).bytes())

    async def pieces(url):
        read, request = [], client.post(url).body_bytes(SMALL).streamed_read_buffer_limit(0)
        async with request.build_streamed() as response:
            while (data := await response.body_reader.read_chunk()) is not None:
                read.append(data)
        return read

    return whole, pieces


LIBRARIES = {
    "aiohttp": aiohttp,
    "httpx": partial(httpx, "httpx"),
    "httpx2": partial(httpx, "httpx2"),
    "pyqwest": pyqwest,
    "pyqwest, HTTP/1.1 only": partial(pyqwest, version="HTTP1"),
    "pyreqwest": pyreqwest,
}


async def costs(name, url):
    whole, pieces = LIBRARIES[name]()

    async def call(behaviour="now", body=SMALL):
        assert inputs.ANSWER.encode() in await whole(f"{url}/{behaviour}", body)

    async def stream():
        assert b"".join(await pieces(f"{url}/paced")).count(b'"content": "w') == inputs.CHUNKS

    async def at_once(count, job, *arguments):
        return await microseconds(lambda _: asyncio.gather(*(job(*arguments) for _ in range(count)))) / count

    await at_once(64, call)
    while True:
        yield {
            "1 KB": await microseconds(lambda _: call()),
            "1 KB, 64 at once": await at_once(64, call),
            "100 KB": await microseconds(lambda _: call(body=LARGE)),
            "100 KB, 64 at once": await at_once(64, call, "now", LARGE),
            "a paced chunk": await at_once(32, stream) / inputs.CHUNKS,
            "1,000 one-second calls at once": await at_once(CROWD, call, "wait-1000"),
        }


async def conduct(name, url, authority):
    whole, pieces = LIBRARIES[name](authority)
    ask, _ = aiohttp(authority)

    async def open_calls(awaited, seconds):
        deadline = time.monotonic() + seconds
        while (count := int(await ask(f"{url}/open"))) != awaited and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return count

    async def left_open(call, path):
        """Of those that are cancelled, how many the server still has a second later."""
        before = await open_calls(0, 0)
        tasks = [asyncio.create_task(call(f"{url}/{path}")) for _ in range(CANCELLED)]
        assert await open_calls(before + CANCELLED, 10) == before + CANCELLED
        await asyncio.sleep(0.1)  # For the start of an answer to arrive.
        for task in tasks:
            assert task.cancel()
        await asyncio.wait(tasks)
        tasks.clear()
        return await open_calls(before, 1) - before

    began = time.perf_counter()
    calls = (asyncio.wait_for(whole(f"{url}/wait"), 30) for _ in range(CROWD))
    versions = await asyncio.gather(*calls, return_exceptions=True)
    seconds = time.perf_counter() - began
    whole, pieces = LIBRARIES[name](authority)  # Afresh, so that those failures do not count twice.
    yield {
        "failed, of 1,000 cold calls": CROWD - versions.count(b"1.1") - versions.count(b"2"),
        "answered over HTTP/2": versions.count(b"2"),
        "s for them": seconds,
        f"left open, of {CANCELLED} cancelled before the reply": await left_open(whole, "silent"),
        f"of {CANCELLED} cancelled in a stream": await left_open(pieces, "stalled"),
    }


def against_mock(name, stack):
    return in_worker(stack, costs, name, f"http://127.0.0.1:{stack.once(start_mock)[1]}", peers="http")


def against_hypercorn(name, stack):
    folder, port = scratch(stack), free_port()
    Process(stack, [sys.executable, "-m", "benchmarks.tls_server", port], folder, LOAD_CORE).wait_for(port)
    authority = (folder / "ca.pem").read_text()
    return in_worker(stack, conduct, name, f"https://127.0.0.1:{port}", authority, peers="http")


ROWS = [
    Row(
        "clients",
        "CPU µs for a request",
        ["aiohttp", "httpx", "httpx2", "pyqwest", "pyreqwest"],
        against_mock,
        max_rounds=1,
    ),
    Row(
        "transport",
        "Over TLS",
        ["aiohttp", "pyqwest", "pyqwest, HTTP/1.1 only", "pyreqwest"],
        against_hypercorn,
        max_rounds=1,
    ),
]
