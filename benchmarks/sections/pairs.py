"""The gateway, from each client format to each provider format."""

from dataclasses import replace
from functools import partial

from benchmarks import gateways
from benchmarks.breadth import APIS, CASES, SECONDS, beside_floor, recording
from benchmarks.floors import decode
from benchmarks.processes import start_mock


def chat_said(value):
    for choice in value["choices"]:
        message = choice.get("delta") or choice.get("message") or {}
        yield message.get("content") or ""
        yield from (call["function"].get("arguments", "") for call in message.get("tool_calls") or ())


def responses_said(value):
    if value.get("object") == "response":
        yield from (part["text"] for item in value["output"] for part in item["content"])
    yield value.get("delta", "")


def messages_said(value):
    for block in [*value.get("content", ()), value.get("delta", {})]:
        yield block.get("text") or block.get("partial_json", "")


# The simulator's name for each format, the gateway's path, and how to read the text or arguments of a reply.
CLIENTS = {
    "chat": ("openai-chat", "/v1/chat/completions", chat_said),
    "responses": ("openai-responses", "/v1/responses", responses_said),
    "messages": ("anthropic", "/v1/messages", messages_said),
}


def servers(stack, api):
    port = start_mock(stack)[1]
    upstream = f"http://127.0.0.1:{port}/replay"
    return port, gateways.Ours(stack, upstream, api=api), gateways.Bare(stack, upstream)


def measure(client, api, name, stack, size):
    (format_, path, said), case = CLIENTS[client], CASES[name]
    port, ours, floor = stack.once(servers, api)
    recording(api, name, size).play(port)
    body = decode(recording(format_, name, size).request)

    def check(reply):
        lines = [line[6:] for line in reply.split(b"\n") if line.startswith(b"data: {")]
        text = "".join(
            piece for data in (lines if case.is_streamed else [reply]) for piece in said(decode(data))
        )
        assert (decode(text)["id"] if case.is_argument else text) == case.text(size), reply[-300:]

    return (
        ours.microseconds(path, body, check, SECONDS),
        floor.microseconds("/read" if api == format_ else "/rewrite", body, gateways.check_whole, SECONDS),
    )


ROWS = [
    replace(
        beside_floor(f"{client}-to-{api}", f"{client} to {api}", list(CASES), partial(measure, client, api)),
        max_rounds=2,  # There are many, and the whole run must stay under a quarter of an hour.
    )
    for client in CLIENTS
    for api in APIS
]
