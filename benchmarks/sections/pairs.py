"""The gateway, from each client format to each provider format."""

from dataclasses import replace
from functools import partial

from benchmarks import gateways, load
from benchmarks.breadth import APIS, CASES, SECONDS, STEADY_HEAP, beside_floor, recording
from benchmarks.floors import decode
from benchmarks.processes import start_mock
from benchmarks.replies import said

# The simulator's name for each format, and the gateway's path.
CLIENTS = {
    "chat": ("openai-chat", "/v1/chat/completions"),
    "responses": ("openai-responses", "/v1/responses"),
    "messages": ("anthropic", "/v1/messages"),
}


def servers(stack, api):
    """Also gives the names of the answers that the floor has been given."""
    port = start_mock(stack)[1]
    upstream = f"http://127.0.0.1:{port}/replay"
    ours = gateways.Ours(stack, upstream, STEADY_HEAP, api=api)
    return port, ours, gateways.Bare(stack, upstream, STEADY_HEAP), set()


def measure(client, api, name, stack, size):
    (format_, path), case, answer = CLIENTS[client], CASES[name], f"{name}-{size}"
    port, ours, floor, given = stack.once(servers, api)
    recording(api, name, size).play(port)
    body, checked = decode(recording(format_, name, size).request), set()

    def check(reply):
        if reply in checked:  # Reading 100,000 events again would take longer than the sample.
            return
        text = said(reply, client, case.is_streamed)
        assert (decode(text)["id"] if case.is_argument else text) == case.text(size), reply[-300:]
        checked.add(reply)

    microseconds = ours.microseconds(path, body, check, SECONDS)
    if api == format_:
        return microseconds, floor.microseconds("/read", body, check, SECONDS)
    if answer not in given:
        given.add(answer)
        load.fetch(floor.port, f"/answer?{answer}", body=next(iter(checked)), method="PUT")
    return microseconds, floor.microseconds(f"/translate?{answer}", body, check, SECONDS)


ROWS = [
    replace(
        beside_floor(f"{client}-to-{api}", f"{client} to {api}", list(CASES), partial(measure, client, api)),
        max_rounds=2,  # There are many, and the whole run must stay under a quarter of an hour.
    )
    for client in CLIENTS
    for api in APIS
]
