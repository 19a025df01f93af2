"""The floor for a server: uvicorn, aiohttp and msgspec, with no features. bare_server.py PORT UPSTREAM

/echo              decodes a request, and answers with it
/effect            also commits it to disk, before and after
/read              relays a request, of which it reads only the outline, and decodes all of the reply
/translate?NAME    decodes the request and encodes it again, decodes the reply, and encodes the answer NAME
PUT /answer?NAME   takes that answer, which is our gateway's, so that the two send the same bytes
any other          relays a request, of which it reads only the outline, and none of the reply
"""

import gc
import re
import sys
from functools import cache

import msgspec
import uvicorn

from benchmarks import floors
from benchmarks.floors import decode, encode

PORT, UPSTREAM = sys.argv[1:]
EVENTS_IN_A_WRITE = 1000
outline = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
session, writer = cache(floors.session), cache(floors.synced_writer)
answers = {}


def keep(name: bytes, answer: bytes) -> None:
    """A whole reply is kept as its value, and a stream as each event's value with the bytes before it."""
    if answer.startswith(b"{"):
        answers[name] = decode(answer)
    else:
        *pieces, ending = re.split(rb"(?<=data: )(\{.*)", answer)
        answers[name] = list(zip(pieces[::2], map(decode, pieces[1::2]), strict=True)), ending
    gc.freeze()


async def send_whole(send, data: bytes) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(data))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": data})


async def send_stream(send, pieces) -> None:
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    async for data in pieces:
        await send({"type": "http.response.body", "body": data, "more_body": True})
    await send({"type": "http.response.body"})


async def encoded(events: list, ending: bytes):
    for first in range(0, len(events), EVENTS_IN_A_WRITE):
        yield b"".join([lead + encode(value) for lead, value in events[first : first + EVENTS_IN_A_WRITE]])
    yield ending


async def relay(send, path: str, body: bytes) -> None:
    async with session().post(UPSTREAM + path, data=encode(outline(body) | {"model": "gpt-4.1"})) as response:
        if response.content_type == "application/json":
            reply = await response.read()
            if path == "/read":
                decode(reply)
            await send_whole(send, reply)
        elif path == "/read":
            await send_stream(send, floors.decoding(response))
        else:
            await send_stream(send, response.content.iter_any())


async def translate(send, answer: dict | tuple, body: bytes) -> None:
    async with session().post(UPSTREAM, data=encode(decode(body))) as response:
        await floors.read_all(response)
    await (
        send_whole(send, encode(answer)) if isinstance(answer, dict) else send_stream(send, encoded(*answer))
    )


async def app(scope, receive, send) -> None:
    messages = [await receive()]
    while messages[-1].get("more_body"):
        messages.append(await receive())
    body = b"".join([message["body"] for message in messages])
    match scope["path"]:
        case "/echo":
            await send_whole(send, encode(decode(body)))
        case "/effect":
            writer("sqlite")(body.decode())
            reply = encode(decode(body))
            writer("sqlite")(reply.decode())
            await send_whole(send, reply)
        case "/answer":
            keep(scope["query_string"], body)
            await send_whole(send, b"{}")
        case "/translate":
            await translate(send, answers[scope["query_string"]], body)
        case path:
            await relay(send, path, body)


# The collector is spared as in `cameleer run`, or this would be the slower for a setting and not a feature.
gc.freeze()
gc.set_threshold(10_000, 2, 2)
OFF = dict.fromkeys(["access_log", "proxy_headers", "server_header"], False)
uvicorn.run(app, port=int(PORT), lifespan="off", ws="none", log_level="error", **OFF)
