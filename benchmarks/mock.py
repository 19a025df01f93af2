"""A provider that costs as little as it can: canned replies in OpenAI's and Anthropic's formats.

The first part of the path says how to answer:

    /now       at once
    /wait-N    after N milliseconds
    /echo-N    likewise, with the call's number as the answer
    /paced     with a stream, one chunk every 5 ms
    /held      with the start of a stream, and the rest after GET /release
    /rounds-N  by calling a tool N times, and then answering
    /replay    with the bytes that were last PUT, whose path is their content type
    /shop      as a shop's back ends

GET /count says how many calls it has had.
"""

import asyncio
import json
import re
import sys

import httptools
import uvloop

from benchmarks.inputs import ANSWER, CHUNKS

PACE_SECONDS = 0.005
HELD_CHUNKS = 5
HEAD = {"id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG", "created": 1798848000, "model": "gpt-4.1"}
USAGE = {"prompt_tokens": 250, "completion_tokens": 40, "total_tokens": 290}
MESSAGE = {
    "id": "msg_013Zva2CMHLNnXjNJJKqJ2EF",
    "type": "message",
    "role": "assistant",
    "model": "claude-opus-5",
}


def whole(body: dict | bytes, content_type: str = "application/json") -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nContent-Length: {len(data)}\r\n\r\n"
    return head.encode() + data


def frame(*events: dict | str) -> bytes:
    data = "".join(
        (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
        for event in events
    ).encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def chat_chunk(delta: dict, finish: str | None = None) -> dict:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return HEAD | {"object": "chat.completion.chunk", "choices": [choice], "usage": None}


CHOICE = {"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
TOKENS = {"input_tokens": 250, "output_tokens": 40}
WHOLE = {
    "chat": whole(HEAD | {"object": "chat.completion", "choices": [CHOICE], "usage": USAGE}),
    "messages": whole(
        MESSAGE | {"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn", "usage": TOKENS}
    ),
}


def tool_turn(number: int) -> bytes:
    function = {"name": "get_order", "arguments": '{"order_id": "EU-4411"}'}
    message = {
        "role": "assistant",
        "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}],
    }
    choice = CHOICE | {"message": message | {"content": None}, "finish_reason": "tool_calls"}
    return whole(HEAD | {"object": "chat.completion", "choices": [choice], "usage": USAGE})


TOOL_TURNS = [tool_turn(number) for number in range(200)]
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAMS = {
    "chat": [
        STREAM_HEAD + frame(chat_chunk({"role": "assistant", "content": ""})),
        *(frame(chat_chunk({"content": f"w{n} "})) for n in range(CHUNKS)),
        frame(chat_chunk({}, "stop"), chat_chunk({}) | {"choices": [], "usage": USAGE}, "[DONE]")
        + b"0\r\n\r\n",
    ],
    "messages": [
        STREAM_HEAD
        + frame(
            {"type": "message_start", "message": MESSAGE | {"content": [], "usage": TOKENS}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        ),
        *(
            frame(
                {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": f"w{n} "}}
            )
            for n in range(CHUNKS)
        ),
        frame(
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": TOKENS},
            {"type": "message_stop"},
        )
        + b"0\r\n\r\n",
    ],
}
SHOP = {
    "orders": {"id": "EU-4411", "status": "delivered", "total": 129.9, "email": "ada@example.com"},
    "refunds": {"refundId": "r-1"},
    "labels": {"labelUrl": "https://labels.example/1"},
    "emails": {"sent": True},
}
MODELS = whole({"object": "list", "data": [{"id": "gpt-4.1", "object": "model"}]})


class Connection(asyncio.Protocol):
    calls = 0
    replay = b""
    released = asyncio.Event()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.path, self.body = "", []

    def on_url(self, url: bytes) -> None:
        self.path += url.decode()

    def on_body(self, data: bytes) -> None:
        self.body.append(data)

    def on_message_complete(self) -> None:
        if self.parser.get_method() == b"GET" and not self.path.startswith("/shop"):
            if self.path == "/release":
                self.released.set()
            self.transport.write(whole({"calls": self.calls}) if self.path == "/count" else MODELS)
            return
        if self.parser.get_method() == b"PUT":
            Connection.replay = whole(b"".join(self.body), self.path[1:])
            self.transport.write(whole({}))
            return
        Connection.calls += 1
        api = "messages" if "/messages" in self.path else "chat"
        match self.path.split("/")[1].split("-"):
            case ["now"]:
                self.transport.write(WHOLE[api])
            case ["wait", milliseconds]:
                self.task = asyncio.create_task(self.send([b"", WHOLE[api]], int(milliseconds) / 1000))
            case ["echo", milliseconds]:
                number = re.search(rb"\d{12}", b"".join(self.body))[0]
                reply = WHOLE[api].replace(ANSWER[:12].encode(), number)
                self.task = asyncio.create_task(self.send([b"", reply], int(milliseconds) / 1000))
            case ["replay"]:
                self.transport.write(self.replay)
            case ["shop"]:
                self.transport.write(whole(SHOP[self.path.split("/")[2]]))
            case ["paced"]:
                self.task = asyncio.create_task(self.send(STREAMS[api], PACE_SECONDS))
            case ["held"]:
                self.task = asyncio.create_task(self.hold(STREAMS[api]))
            case ["rounds", rounds]:
                made = b"".join(self.body).count(b'"tool_call_id"')
                self.transport.write(TOOL_TURNS[made] if made < int(rounds) else WHOLE[api])

    async def send(self, pieces: list[bytes], pause: float) -> None:
        for piece in pieces:
            if not self.transport.is_closing():
                self.transport.write(piece)
                await asyncio.sleep(pause)

    async def hold(self, pieces: list[bytes]) -> None:
        self.transport.write(b"".join(pieces[: HELD_CHUNKS + 1]))
        await self.released.wait()
        self.released.clear()
        await self.send(pieces[-1:], 0)


async def main(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
