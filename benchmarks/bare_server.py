"""The floor for a server: uvicorn, aiohttp and msgspec, with no features. bare_server.py PORT UPSTREAM

/read       relays, and decodes all that passes
/rewrite    also encodes it all again, as a translation must
/echo       decodes a request, and answers with it
/effect     also commits it to disk, before and after
any other   relays, reading no more than the request's outline
"""

import sys
from functools import cache

import msgspec
import uvicorn

from benchmarks import floors
from benchmarks.floors import decode, encode

PORT, UPSTREAM = sys.argv[1:]
outline = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
session, writer = cache(floors.session), cache(floors.synced_writer)


def start(content_type: str, status: int = 200) -> dict:
    return {
        "type": "http.response.start",
        "status": status,
        "headers": [(b"content-type", content_type.encode())],
    }


def piece(data: bytes, more: bool = True) -> dict:
    return {"type": "http.response.body", "body": data, "more_body": more}


async def app(scope, receive, send) -> None:
    path, messages = scope["path"], [await receive()]
    while messages[-1].get("more_body"):
        messages.append(await receive())
    body = b"".join(message["body"] for message in messages)
    if path in ("/echo", "/effect"):
        reply = encode(decode(body))
        for data in (body, reply) if path == "/effect" else ():
            writer("sqlite")(data.decode())
        await send(start("application/json"))
        await send(piece(reply, more=False))
        return
    is_read = path in ("/read", "/rewrite")
    request = (decode if is_read else outline)(body) | {"model": "gpt-4.1"}
    async with session().post(UPSTREAM + path, data=encode(request)) as response:
        await send(start(response.content_type, response.status))
        if is_read:
            async for data, texts in floors.batches(response):
                if path == "/read":
                    assert all(map(decode, texts))
                await send(piece(data if path == "/read" else b"\n".join(map(encode, map(decode, texts)))))
        elif "stream" in request:
            async for data in response.content.iter_any():
                await send(piece(data))
        await send(piece(b"" if is_read else await response.read(), more=False))


uvicorn.run(app, port=int(PORT), lifespan="off", log_level="error", access_log=False, proxy_headers=False)
