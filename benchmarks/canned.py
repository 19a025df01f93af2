"""A provider that costs as little as it can: canned replies in OpenAI's and Anthropic's formats.

The model `slow` waits a second, and `rounds-N` calls a tool N times. A stream is paced, one chunk every 5 ms.
"""

import asyncio
import json
import re

import uvloop

ANSWER = "The quick brown fox jumps over the lazy dog. " * 4
CHUNKS = 200
PACE_SECONDS = 0.005
HEAD = {"id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG", "created": 1798848000, "model": "gpt-4.1"}
USAGE = {"prompt_tokens": 250, "completion_tokens": 40, "total_tokens": 290}
MESSAGE = {
    "id": "msg_013Zva2CMHLNnXjNJJKqJ2EF",
    "type": "message",
    "role": "assistant",
    "model": "claude-opus-5",
}


def whole(body: dict) -> bytes:
    data = json.dumps(body).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        len(data),
        data,
    )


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


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
            api = "messages" if b"/messages" in head else "chat"
            if b'"stream":true' in body:
                for data in STREAMS[api]:
                    writer.write(data)
                    await asyncio.sleep(PACE_SECONDS)
                continue
            rounds = re.search(rb'"rounds-(\d+)"', body[:2000])
            if rounds and (made := body.count(b'"tool_call_id"')) < int(rounds[1]):
                writer.write(TOOL_TURNS[made])
                continue
            if b'"slow"' in body[:2000]:
                await asyncio.sleep(1)
            writer.write(WHOLE[api])
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096, limit=1 << 22)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
