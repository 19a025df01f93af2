"""Streams that are bent, cut or split, whether they are relayed or translated."""

import asyncio
import json

import pytest

from cameleer_llm import Model, ModelError
from cameleer_llm.core.stream import ToolCallDelta, ToolCallStart
from cameleer_llm.providers import anthropic, openai_chat, openai_responses
from cameleer_llm.providers.relay import Relay
from cameleer_llm.server.gateway.clients import writing
from cameleer_llm.server.gateway.clients.chat import ChatAsked
from cameleer_llm.testing import Answer, Fault, Simulator, Verbatim
from tests.gateway.sdks import FORMATS, HI, OWN_API, SDK_ERRORS, gateway

SSE = {"content-type": "text/event-stream"}
CALL = [("weather", {"city": "Oslo"})]
every_format = pytest.mark.parametrize("form", FORMATS)
own_and_foreign = pytest.mark.parametrize(
    ("form", "api"), [(form, api) for form in FORMATS for api in (OWN_API[form], "gemini")]
)


def chunk(delta, finish=None, **fields):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(body | fields, ensure_ascii=False)}\n\n".encode()


def fragment(arguments, name=None, **fields):
    return chunk({"tool_calls": [fields | {"function": {"arguments": arguments, "name": name}}]})


def more(arguments, index):
    return [chunk({"tool_calls": [{"index": index, "function": {"arguments": each}}]}) for each in arguments]


END = [chunk({}, "stop"), b"data: [DONE]\n\n"]
A, B = '{"path":"a"}', '{"path":"b"}'
BENT_CALLS = {
    "one index": [fragment(A, "read", index=0, id="x"), fragment(B, "read", index=0, id="y"), *END],
    "one id": [fragment(A, "read", index=0, id="x"), fragment(B, "read", index=1, id="x"), *END],
    "neither": [fragment(A, "read"), fragment(B, "read"), *END],
    "no finish": [fragment(A, "read", index=1, id="x"), fragment(B, "read", index=2, id="y"), END[1]],
    "objects": [fragment({"path": path}, "read", index=n, id=path) for n, path in enumerate("ab")] + END,
    "a character at a time": [
        fragment("", "read", index=0, id="x"),
        fragment("", "read", index=1, id="y"),
        *(more(A[:5], 0) + more(B, 1) + more(A[5:], 0)),
        *END,
    ],
    "places swapped": [
        fragment("", "read", index=1, id="x"),
        fragment("", "read", index=0, id="y"),
        *(more(A[:5], 1) + more(B, 0) + more(A[5:], 1)),
        *END,
    ],
    "interleaved, with repeats": [
        fragment(A[:4], "read", index=0, id="x"),
        fragment(B[:4], "read", index=1, id="y"),
        fragment(A[4:], "read", index=0, id="x"),
        fragment(B[4:], index=1),
        *END,
    ],
}


@every_format
async def test_bent_tool_calls_come_out_as_two(sim, form):
    async with gateway(m=sim.endpoint("openai-chat")) as served:
        for bend, frames in BENT_CALLS.items():
            sim.script(Verbatim(frames, headers=SSE))
            turn = await served.sdks[form].ask("m", HI, True)
            assert [call[1:] for call in turn.calls] == [("read", {"path": "a"}), ("read", {"path": "b"})], (
                bend
            )
            assert len({call[0] for call in turn.calls if call[0]}) == 2, bend
            assert turn.finish == "tool_calls", bend


@every_format
@pytest.mark.parametrize("streamed", [False, True])
async def test_no_arguments_are_an_empty_object(sim, form, streamed):
    sim.script(Answer(tool_calls=[("clock", "")]))
    async with gateway(m=sim.endpoint("openai-chat")) as served:
        assert (await served.sdks[form].ask("m", HI, streamed)).tool_calls == [
            {"name": "clock", "arguments": {}}
        ]


@own_and_foreign
async def test_a_broken_stream_ends_in_an_error_and_is_not_cached(sim, form, api):
    async with gateway(m=sim.endpoint(api, response_cache="exact")) as served:
        for count, ending in enumerate(["cut", "reset", "error"], 1):
            sim.script(Answer("Half an", tool_calls=CALL, then=ending, chunk_delay=0.001))
            with pytest.raises(SDK_ERRORS):
                await served.sdks[form].ask("m", HI, True)
            assert sim.count == count  # No second answer is spliced in.
        sim.script(Answer("Half an", then="cut"))
        sent = (await served.post(form, stream=True)).raw
    assert b"Half" in sent and b'"error"' in sent
    assert not any(success in sent for success in (b"[DONE]", b"message_stop", b"response.completed"))


@own_and_foreign
async def test_a_failure_before_content_falls_back_unseen(sim, form, api):
    sim.script(Answer(then="error"), "Second")
    uri = sim.endpoint(OWN_API[form], max_retries=0, fallback_models=sim.endpoint(api))
    async with gateway(m=uri) as served:
        sent = (await served.post(form, stream=True)).raw
    opening = {
        "chat": b'"role"',
        "responses": b"event: response.created",
        "messages": b"event: message_start",
    }
    assert sent.count(opening[form]) == 1 and b"Second" in sent and sim.count == 2


@every_format
async def test_an_error_in_a_relayed_stream_does_not_show_the_key(form):
    key = "sk-planted-0123456789"
    error = json.dumps({"type": "error", "error": {"type": "api_error", "message": f"Bad {key}"}})
    with Simulator(api_key=key) as sim:
        async with gateway(m=sim.endpoint(OWN_API[form])) as served:
            sim.script(Answer("Some text", then="cut"))
            begun = (await served.post(form, stream=True)).raw.rstrip().rpartition(b"\n\n")[0] + b"\n\n"
            for prefix in ("", "event: error\n", "event: content_block_delta\n"):
                sim.script(Verbatim([begun, f"{prefix}data: {error}\n\n".encode()], headers=SSE))
                sent = (await served.post(form, stream=True)).raw
                assert b"Bad ***" in sent and key.encode() not in sent


def relayed(wire_format, pieces):
    relay = wire_format.relay()
    for piece in [*filter(None, pieces), b""]:
        relay.feed(piece)
    reply = wire_format.decode(relay.body(), "issuer")
    assert all(frames.data.endswith(b"\n\n") for frames in relay.events)
    return b"".join(frames.data for frames in relay.events), relay.characters(), reply.text


@pytest.mark.parametrize(
    ("form", "codec"), [("chat", openai_chat), ("responses", openai_responses), ("messages", anthropic)]
)
async def test_a_relay_is_the_same_wherever_the_bytes_are_split(sim, form, codec):
    sim.script(Answer("读 a 读", reasoning="So"))
    async with gateway(m=sim.endpoint(OWN_API[form])) as served:
        data = (await served.post(form, stream=True)).raw
    whole = relayed(codec.FORMAT, [data])
    assert data.startswith(whole[0]) and whole[1:] == (len("So读 a 读"), "读 a 读")
    assert relayed(codec.FORMAT, [frame + b"\n\n" for frame in data.split(b"\n\n")]) == whole
    for at in range(len(data)):
        assert relayed(codec.FORMAT, [data[:at], data[at:]]) == whole


async def test_frames_pass_byte_for_byte_and_usage_only_when_asked(sim):
    said = [chunk({"role": "assistant"}), *(chunk({"content": f"{n} "}, novel=1.10) for n in range(150))]
    usage = chunk({}, choices=[], usage={"prompt_tokens": 3, "completion_tokens": 2, "novel": 1})
    sim.default = Verbatim([*said, END[0], usage, END[1]], headers=SSE)
    async with gateway(m=sim.endpoint("openai-chat")) as served:
        hidden = (await served.post("chat", stream=True)).raw
        shown = (await served.post("chat", stream=True, stream_options={"include_usage": True})).raw
    assert hidden.startswith(b"".join(said)) and hidden.endswith(END[1]) and b"usage" not in hidden
    assert b'"usage":{"prompt_tokens":3,"completion_tokens":2,"novel":1}' in shown
    assert [request.body["stream_options"] for request in sim.requests] == [{"include_usage": True}] * 2


async def test_a_cut_relay_has_counted_its_characters(sim):
    sim.script(Answer("One two three", reasoning="Hm", then="cut", chunk_delay=0.002))
    asked = ChatAsked(json.dumps({"model": "m", "messages": HI, "stream": True}).encode(), [])
    async with Model(sim.endpoint("openai-chat")) as model:
        stream = await model.pipeline.chat.open(asked.request)
        with pytest.raises(ModelError):
            await stream.whole()
    assert stream.characters == len("HmOne two three")


@own_and_foreign
async def test_cached_and_coalesced_copies_read_like_the_original(sim, form, api):
    sim.script(Answer("Let me look.", reasoning="Hm.", tool_calls=CALL, delay=0.2), "Done")
    async with gateway(m=sim.endpoint(api, response_cache="exact", coalesce=True)) as served:
        sdk = served.sdks[form]
        turns = await asyncio.gather(*(sdk.ask("m", HI, streamed) for streamed in (True, True, False)))
        turns += [await sdk.ask("m", HI, streamed) for streamed in (False, True)]
        assert sim.count == 1
        await sdk.ask("m", [*HI, *turns[-1].echo, *sdk.results(turns[-1])])
    for turn in turns:
        assert (turn.text, turn.reasoning, turn.calls) == ("Let me look.", "Hm.", turns[0].calls)
    assert turns[-1].usage == turns[-2].usage == (0, 0, 0, 0)


@every_format
async def test_a_routes_bare_reply_is_written_in_each_format(tmp_path, form):
    route = tmp_path / "hello.camel.yaml"
    route.write_text("- from: {uri: 'direct:hello', steps: [{setBody: {simple: '${body} to you'}}]}")
    async with gateway(route, m="direct:hello") as served:
        for streamed in (False, True):
            turn = await served.sdks[form].ask("m", HI, streamed)
            assert (turn.text, turn.finish) == ("Hi to you", "stop")


async def test_a_stream_of_several_choices_is_not_cached_as_one(sim):
    second = chunk({}, choices=[{"index": 1, "delta": {"content": "B"}, "finish_reason": "stop"}])
    sim.default = Verbatim([chunk({"content": "A"}), second, *END], headers=SSE)
    async with gateway(m=sim.endpoint("openai-chat", response_cache="exact")) as served:
        for _ in range(2):
            assert b'"B"' in (await served.post("chat", stream=True, n=2)).raw


@every_format
async def test_errors_are_in_the_clients_format(sim, form):
    sim.default = Fault(400, "That will not do.")
    async with gateway(m=sim.endpoint("gemini")) as served:
        with pytest.raises(SDK_ERRORS, match="That will not do") as caught:
            await served.sdks[form].ask("m", HI, True)
    assert type(caught.value).__name__ == "BadRequestError"
    assert caught.value.body["type"] == ("error" if form == "messages" else "invalid_request_error")


def test_a_long_translated_tool_call_keeps_the_connection_alive(monkeypatch):
    writer = ChatAsked(b'{"model": "m", "messages": []}', []).writer()
    assert b"assistant" in writer.write([ToolCallStart(0, "x", "read")])
    assert writer.write([ToolCallDelta(0, "{")]) == b""
    monkeypatch.setattr(writing, "KEEP_ALIVE_SECONDS", 0)
    assert writer.write([ToolCallDelta(0, " "), ToolCallDelta(0, "}")]) == writer.keep_alive() != b""


def test_a_custom_tools_input_is_relayed_as_it_comes():
    relay = openai_responses.FORMAT.relay()
    delta = {"type": "response.custom_tool_call_input.delta", "output_index": 0, "delta": "*** Begin Patch"}
    relay.feed(f"event: {delta['type']}\ndata: {json.dumps(delta)}\n\n".encode())
    assert b"*** Begin Patch" in b"".join(frames.data for frames in relay.events)


async def test_a_paced_stream_takes_the_quick_way_over_httpx_too(sim, monkeypatch):
    said, taken = "word " * 10, []

    def watched(self, write, data, pass_on=Relay.pass_on):
        taken.append(pass_on(self, write, data))
        return taken[-1]

    monkeypatch.setattr(Relay, "pass_on", watched)
    sim.default = Answer(said, chunk_delay=0.03)
    async with gateway(m=sim.endpoint("openai-chat", http2=True)) as served:
        turn = await served.sdks["chat"].ask("m", HI, True)
    assert turn.text == said and any(taken)


@every_format
async def test_a_paced_stream_is_relayed_whole_cached_and_outlasts_the_idle_timeout(sim, form):
    said = "读 word " * 25
    sim.default = Answer(said, chunk_delay=0.03)
    async with gateway(m=sim.endpoint(OWN_API[form], responseCache="exact", readTimeout=700)) as served:
        turns = [await served.sdks[form].ask("m", HI, True) for _ in range(2)]
    assert ([turn.text for turn in turns], len(sim.requests)) == ([said, said], 1)
