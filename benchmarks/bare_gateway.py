"""The floor for a gateway: uvicorn, aiohttp and msgspec, and no features. bare_gateway.py PORT UPSTREAM"""

import sys
from functools import cache

import aiohttp
import msgspec
import uvicorn

PORT, UPSTREAM = sys.argv[1:]
decode_request = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@cache
def session() -> aiohttp.ClientSession:
    headers = {"Authorization": "Bearer key", "Content-Type": "application/json"}
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers)


async def app(scope, receive, send) -> None:
    messages = [await receive()]
    while messages[-1].get("more_body"):
        messages.append(await receive())
    request = decode_request(b"".join(message["body"] for message in messages)) | {"model": "gpt-4.1"}
    async with session().post(UPSTREAM + scope["path"], data=msgspec.json.encode(request)) as response:
        headers = [(b"content-type", response.content_type.encode())]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        if "stream" in request:
            async for data in response.content.iter_any():
                await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body", "body": await response.read()})


uvicorn.run(app, port=int(PORT), lifespan="off", log_level="error", access_log=False, proxy_headers=False)
