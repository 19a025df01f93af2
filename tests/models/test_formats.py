"""Every wire format against the simulator, which refuses what the real provider would."""

import base64
import json
import random
import re
from itertools import permutations

import msgspec
import pytest

from cameleer_llm import Document, Image, Message, Model, ModelError, Text, ToolCall, ToolSpec, Usage
from cameleer_llm.core.request import NativeRequest, Request
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.models.common import APIS, PDF, PNG, WEATHER, ask

every_api = pytest.mark.parametrize("api", APIS)
both_ways = pytest.mark.parametrize("streamed", [False, True])
SSE = {"content-type": "text/event-stream"}
TWO_CALLS = [("weather", {"city": "Oslo"}), ("weather", {"city": "北京"})]
MODELS = {"gemini": "gemini-3.5-flash", "vertex": "gemini-3.5-flash", "anthropic": "claude-opus-5"}


def model_for(sim, api, **options):
    return Model(sim.endpoint(api, MODELS.get(api, "sim-model")), **{"max_retries": 0} | options)


def answered(reply):
    return [reply.message, *(Message.tool(call.id, {"sky": "clear"}) for call in reply.tool_calls)]


def sse(*chunks):
    return Verbatim(
        "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n", headers=SSE
    )


@every_api
@both_ways
async def test_a_tool_conversation_with_reasoning(sim, api, streamed):
    sim.script(
        Answer("Checking.", reasoning="Two cities.", tool_calls=TWO_CALLS),
        Answer("Clear 读.", input_tokens=50, output_tokens=7),
    )
    model = model_for(sim, api)
    history = [Message.user("Weather?", Image(PNG, "image/png"))]
    first = await ask(model, history, streamed, tools=[WEATHER], system="Be brief.")
    assert (first.text, first.reasoning, first.finish) == ("Checking.", "Two cities.", "tool_calls")
    assert [(call.name, call.arguments) for call in first.tool_calls] == TWO_CALLS
    assert len({call.id for call in first.tool_calls}) == 2

    second = await ask(model, history + answered(first), streamed, tools=[WEATHER], system="Be brief.")
    assert (second.text, second.finish, second.usage) == ("Clear 读.", "stop", Usage(50, 7))
    for expected in (b"Two cities.", b"Be brief.", b"clear", base64.b64encode(PNG)):
        assert expected in sim.requests[1].raw


@pytest.mark.parametrize(("first", "second"), list(permutations(APIS, 2)))
async def test_a_tool_conversation_moves_between_formats(sim, first, second):
    sim.script(*(Answer(reasoning=f"secret {turn}", tool_calls=TWO_CALLS) for turn in range(3)), "Done.")
    history = [Message.user("Weather?")]
    for turn, api in enumerate([first, second, first, second]):
        stored = msgspec.json.encode(history)
        reply = await ask(model_for(sim, api), history, streamed=turn in (1, 2), tools=[WEATHER])
        assert msgspec.json.encode(history) == stored
        history += answered(reply)
    assert reply.text == "Done."
    last = sim.requests[-1].raw
    assert last.count("北京".encode()) == 3 and last.count(b"clear") == 6
    assert re.findall(rb"secret \d", last) == [b"secret 1"]


async def test_a_history_survives_being_stored_as_json(sim):
    sim.script(Answer(reasoning="Hm.", tool_calls=TWO_CALLS))
    model = model_for(sim, "anthropic")
    history = [Message.user("Weather?", Image(PNG, "image/png"))]
    history += answered(await model.complete(history, tools=[WEATHER]))
    assert msgspec.json.decode(msgspec.json.encode(history), type=list[Message]) == history


@pytest.mark.parametrize(
    ("api", "model", "options", "pattern"),
    [
        ("anthropic", "claude-opus-5", {}, r"[\w-]+"),
        ("bedrock", "sim-model", {}, r"[\w-]{1,64}"),
        ("openai-responses", "sim-model", {}, r".{1,64}"),
        ("openai-chat", "mistral-large", {"provider": "mistral"}, r"[A-Za-z0-9]{9}"),
    ],
)
async def test_unfit_and_repeated_call_ids_are_renamed_the_same_way_every_turn(
    sim, api, model, options, pattern
):
    history = [Message.user("Go")]
    for ids in (["functions.search:0", "x" * 80], ["functions.search:0", "functions.search_0"]):
        history += [Message.assistant(*(ToolCall(each, "weather") for each in ids))]
        history += [Message.tool(each, "ok") for each in ids]
        await Model(sim.endpoint(api, model, **options)).complete(history, tools=[WEATHER])
    earlier, later = (re.findall(r'"(?:id|toolUseId|\w+_id)":"(.*?)"', r.raw.decode()) for r in sim.requests)
    assert later[:4] == earlier
    assert later[:2] == later[2:4] and later[4:6] == later[6:]
    assert len(set(later)) == 4 and all(re.fullmatch(pattern, each) for each in later)


@every_api
async def test_images_from_tools_stay_images_and_failures_stay_failures(sim, api):
    calls = Message.assistant(ToolCall("a", "weather"), ToolCall("b", "weather"))
    picture = Image(PNG, "image/png")
    history = ["Look", calls, Message.tool("b", picture), Message.tool("a", "no map", picture, is_error=True)]
    await model_for(sim, api).complete(history, tools=[WEATHER])
    sent = sim.requests[0].raw
    assert sent.count(base64.b64encode(PNG)) == 2
    assert re.search(rb'Error: no map|"is_error":true|"error":"no map"', sent)


@pytest.mark.parametrize("api", [api for api in APIS if api != "ollama"])
async def test_a_pdf_is_sent(sim, api):
    document = Document(PDF, name="my_report.v2.pdf")
    await model_for(sim, api).complete([document, document])
    assert sim.requests[0].raw.count(base64.b64encode(PDF)) == 2


@pytest.mark.parametrize(
    ("api", "content", "complaint"),
    [
        ("ollama", Document(PDF), "no Document of type application/pdf"),
        ("bedrock", Image(url="https://example.com/a.png"), "send its bytes"),
    ],
)
async def test_what_a_format_cannot_carry_is_refused(sim, api, content, complaint):
    with pytest.raises(ModelError, match=complaint):
        await model_for(sim, api).complete(["Look", content])
    assert sim.count == 0


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("openai-chat", {"model", "messages"}),
        ("openai-responses", {"model", "input", "store"}),
        ("anthropic", {"model", "messages", "max_tokens"}),
        ("gemini", {"contents"}),
        ("bedrock", {"messages"}),
    ],
)
async def test_nothing_is_sent_that_was_not_asked_for(sim, api, fields):
    await model_for(sim, api).complete("Hi")
    assert sim.requests[0].body.keys() == fields
    assert sim.requests[0].body.get("store", False) is False


@every_api
@both_ways
@pytest.mark.parametrize("ending", ["cut", "reset", "error"])
async def test_a_broken_reply_is_an_error(sim, api, streamed, ending):
    sim.script(Answer("Half of an answer", then=ending))
    with pytest.raises(ModelError) as failure:
        await ask(model_for(sim, api), streamed=streamed)
    assert failure.value.retryable and len(failure.value.attempts) == 1


@every_api
@both_ways
@pytest.mark.parametrize("content_type", ["text/html", "text/plain", "application/json", "text/event-stream"])
async def test_nonsense_under_200_is_an_error(sim, api, streamed, content_type):
    bodies = [
        "<html><h1>Sign in to the Wi-Fi</h1></html>",
        "",
        "{}",
        "[]",
        "null",
        '{"choices": [',
        "[" * 50_000,
    ]
    bodies += ["data: [DONE]\n\n", "data: 5\n\n", 'data: {"choices": 5}\n\n', b"\xff\xfe", '{"choices": []}']
    for body in bodies:
        sim.script(Verbatim(body, headers={"content-type": content_type}))
        with pytest.raises(ModelError):
            await ask(model_for(sim, api), streamed=streamed)


@every_api
async def test_an_error_keeps_its_message(sim, api):
    sim.script(Fault(400, "That will not do"), Verbatim("<html><h1>Bad &amp; gone</h1></html>", status=502))
    with pytest.raises(ModelError, match="That will not do") as failure:
        await model_for(sim, api).complete("Hi")
    assert (failure.value.status, failure.value.kind) == (400, "invalid_request")
    if api not in ("gemini", "vertex", "ollama"):  # These send no request id.
        assert failure.value.request_id in str(failure.value)
    with pytest.raises(ModelError, match=r"502: Bad & gone$"):
        await model_for(sim, api).complete("Hi")


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses"])
@both_ways
async def test_arguments_that_are_not_json_are_marked(sim, api, streamed):
    sim.script(Answer(tool_calls=[("weather", '{"city": "Os'), ("weather", ""), ("weather", "[1]")]))
    model = model_for(sim, api)
    reply = await ask(model, streamed=streamed, tools=[WEATHER])
    assert [(call.arguments, call.invalid_arguments) for call in reply.tool_calls] == [
        ({}, '{"city": "Os'),
        ({}, None),
        ({}, "[1]"),
    ]
    await model_for(sim, "anthropic").complete(["Hi", *answered(reply)], tools=[WEATHER])


def fragment(arguments, name=None, **where):
    return {
        "choices": [
            {"delta": {"tool_calls": [{**where, "function": {"name": name, "arguments": arguments}}]}}
        ]
    }


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment('{"p":"a"}', "f", index=0, id="1"), fragment('{"p":"b"}', "f", index=0, id="2")],
        [fragment('{"p":"a"}', "f", index=0, id=""), fragment('{"p":"b"}', "f", index=0, id="")],
        [fragment('{"p":"a"}', "f", index=0, id="1"), fragment('{"p":"b"}', "f", index=1, id="1")],
        [fragment('{"p":', "f", id="1"), fragment('"a"}'), fragment('{"p":"b"}', "f", id="2")],
        [
            fragment('{"p":', "f", index=0, id="1"),
            fragment('{"p":', "f", index=1, id="2"),
            fragment('"a"}', index=0),
            fragment('"b"}', "f", index=1, id="2"),
        ],
    ],
)
async def test_streamed_calls_are_told_apart(sim, fragments):
    sim.script(sse(*fragments, {"choices": [{"delta": {}, "finish_reason": "stop"}]}))
    reply = await ask(model_for(sim, "openai-chat"), streamed=True)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [
        ("f", {"p": "a"}),
        ("f", {"p": "b"}),
    ]
    assert reply.finish == "tool_calls" and reply.tool_calls[0].id != reply.tool_calls[1].id


async def test_a_server_that_ignores_the_request_to_stream(sim):
    body = {"choices": [{"message": {"content": "Whole"}, "finish_reason": "stop"}]}
    sim.script(Verbatim(json.dumps(body), headers={"content-type": "application/json"}))
    assert (await ask(model_for(sim, "openai-chat"), streamed=True)).text == "Whole"


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([], "no messages"),
        ([{"content": "Hi"}], r"messages\[0\]: it has no 'role'"),
        (["Hi", {"role": "robot", "content": "Hi"}], r"messages\[1\]: 'robot' is not a role"),
        ([{"role": "user", "content": None}], "not text or a list of parts"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], "'input_audio' is not supported"),
        (
            [
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{oops"}}],
                }
            ],
            r"messages\[0\]: the arguments of its call to f are not a JSON object",
        ),
        (5, "is a int, not a message"),
        ("half of a pair: \ud83d", "cannot be sent"),
    ],
)
async def test_bad_messages_are_a_400_that_names_them(sim, messages, complaint):
    with pytest.raises(ModelError, match=complaint) as failure:
        await model_for(sim, "anthropic").complete(messages)
    assert (failure.value.status, sim.count) == (400, 0)


@pytest.mark.parametrize(
    ("api", "model", "options", "path", "expected"),
    [
        ("openai-chat", "gpt-5.4", {"max_tokens": 9}, "max_completion_tokens", 9),
        ("openai-chat", "llama", {"max_tokens": 9}, "max_tokens", 9),
        ("openai-responses", "gpt-6", {"reasoning_effort": "low"}, "reasoning", {"effort": "low"}),
        ("anthropic", "claude-opus-5", {"reasoning_effort": "high"}, "thinking", {"type": "adaptive"}),
        ("anthropic", "claude-haiku-4-5", {"reasoning_effort": "low"}, "thinking/budget_tokens", 2048),
        ("anthropic", "claude-sonnet-5-5", {"reasoning_effort": "none"}, "thinking/type", "between_tools"),
        (
            "anthropic",
            "claude-opus-5",
            {"parallel_tool_calls": False},
            "tool_choice/disable_parallel_tool_use",
            True,
        ),
        (
            "anthropic",
            "claude-opus-5",
            {"tool_choice": "weather"},
            "tool_choice",
            {"type": "tool", "name": "weather"},
        ),
        (
            "bedrock",
            "anthropic.claude-opus-5",
            {"reasoning_effort": "low"},
            "additionalModelRequestFields/output_config/effort",
            "low",
        ),
        ("bedrock", "sim-model", {"tool_choice": "required"}, "toolConfig/toolChoice", {"any": {}}),
        (
            "gemini",
            "gemini-3.5-flash",
            {"reasoning_effort": "low"},
            "generationConfig/thinkingConfig/thinkingLevel",
            "LOW",
        ),
        (
            "gemini",
            "gemini-2.5-flash",
            {"reasoning_effort": "low"},
            "generationConfig/thinkingConfig",
            {"thinkingBudget": 2048},
        ),
        *[
            (
                "gemini",
                model,
                {"reasoning_effort": "low", "max_tokens": 200},
                "generationConfig/thinkingConfig/thinkingBudget",
                least,
            )
            for model, least in (("gemini-2.5-pro", 128), ("gemini-2.5-flash-lite", 512))
        ],
        (
            "ollama",
            "qwen3",
            {"seed": 1, "additional_body_property": {"options.num_ctx": 8}},
            "options",
            {"seed": 1, "num_ctx": 8},
        ),
    ],
)
async def test_options_reach_their_field(sim, api, model, options, path, expected):
    await Model(sim.endpoint(api, model)).complete("Hi", tools=[WEATHER], **options)
    found = sim.requests[0].body
    for name in path.split("/"):
        found = found[name]
    assert found == expected


async def test_an_option_with_no_equivalent_is_refused(sim):
    with pytest.raises(ModelError, match="no equivalent of the option 'stop'"):
        await model_for(sim, "openai-responses").complete("Hi", stop="END")


async def test_bedrock_guardrails_and_a_tool_history_without_tools(sim):
    sim.script(Answer("Blocked", finish="content_filter"))
    model = model_for(sim, "bedrock", guardrail_identifier="abc123", guardrail_version="2")
    reply = await model.complete([Message.assistant(ToolCall("a", "weather")), Message.tool("a", "")])
    assert reply.finish == "content_filter"
    assert sim.requests[0].body["guardrailConfig"] == {
        "guardrailIdentifier": "abc123",
        "guardrailVersion": "2",
    }


@pytest.mark.parametrize(
    ("api", "name"), [("anthropic", "claude-opus-5-5"), ("bedrock", "anthropic.claude-opus-5-5")]
)
async def test_thinking_bound_to_another_prefix_is_dropped_from_then_on(sim, api, name):
    sim.script(Answer("One", reasoning="Hm."))
    model = Model(sim.endpoint(api, name), max_retries=0)
    history = ["Hi", (await model.complete("Hi", system="First")).message, "More"]
    if api == "bedrock":  # The simulator binds thinking only on Anthropic's own API.
        sim.script(Fault(400, "The thinking block is bound to a different conversation."))
    await model.complete(history, system="Second")
    await model.complete(history, system="Second")
    assert [b"drop_block" in request.raw for request in sim.requests] == [False, False, True, True]
    assert "thinking-binding-controls" in str(dict(sim.requests[3].headers)) + str(sim.requests[3].body)


async def test_a_paused_gemini_reply_goes_on_from_its_token(sim):
    candidate = {
        "content": {"parts": [{"text": "So"}]},
        "finishReason": "CONTINUATION",
        "continuationToken": "dG9r",
    }
    sim.script(Verbatim(json.dumps({"candidates": [candidate]})))
    model = model_for(sim, "gemini")
    paused = await model.complete("Hi")
    await model.complete(["Hi", paused.message])
    assert paused.finish == "paused"
    assert sim.requests[1].body == sim.requests[0].body | {"continuationToken": "dG9r"}


async def test_a_native_body_passes_through_or_is_translated_for_a_fallback(sim):
    sim.script("Passed", Fault(500), "Translated")
    model = Model(sim.endpoint("openai-chat", "llama"), max_retries=0, fallback_models=sim.endpoint("gemini"))
    sent = b'{"model":"alias","messages":[ {"role":"user","content":"Hi"} ],"new_field":1.10}'
    fields = msgspec.json.decode(sent, type=dict[str, msgspec.Raw])
    request = NativeRequest("openai-chat", fields, lambda _: Request([Message.user("Hi")]))
    texts = [(await model.pipeline.chat.open(request)).result.text for _ in range(2)]
    assert texts == ["Passed", "Translated"]
    assert sim.requests[0].raw == sent.replace(b"alias", b"llama")


@every_api
async def test_media_of_any_size_arrives_whole_and_in_its_place(sim, api):
    files = [PNG + random.Random(size).randbytes(size) for size in (0, 1, 2, 200_000)]
    await model_for(sim, api).complete(["Nul: \0", *(Image(data, "image/png") for data in files)])
    sent = re.findall(rb'[",](iVBOR[^"]*)"', sim.requests[0].raw)
    assert sent == [base64.b64encode(data) for data in files]


@pytest.mark.parametrize("encode", [base64.urlsafe_b64encode, base64.encodebytes])
async def test_a_data_url_is_read_in_any_style_of_base64_and_never_in_part(sim, encode):
    def asking(data):
        url = f"data:image/png;base64,{data.decode()}"
        return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]

    model, data = model_for(sim, "anthropic"), PNG + b"\xff" * 90
    await model.complete(asking(encode(data)))
    assert base64.b64encode(data) in sim.requests[0].raw
    with pytest.raises(ModelError, match="not base64"):
        await model.complete(asking(b"<<<<" + encode(data)))


async def test_bedrock_gets_no_document_name_twice(sim):
    await model_for(sim, "bedrock").complete(["Read", *(Document(PDF, name=n) for n in ("a (3)", "a", "a"))])
    blocks = sim.requests[0].body["messages"][0]["content"]
    assert len({block["document"]["name"] for block in blocks[1:]}) == 3


# Prompt caching

CACHING = [("anthropic", {}, "cache_control"), ("bedrock", {"prompt_caching": True}, "cachePoint")]
MARKER = re.compile(rb',"cache_control":\{.*?\}|,\{"cachePoint":\{.*?\}\}')


@pytest.mark.parametrize(("api", "options", "marker"), CACHING)
async def test_breakpoints_sit_on_a_byte_stable_prefix(sim, api, options, marker):
    sim.default = Answer(
        "Hm",
        reasoning="So",
        tool_calls=TWO_CALLS,
        input_tokens=90,
        cache_read_tokens=60,
        cache_write_tokens=20,
    )
    model, history = model_for(sim, api, **options), [Message.user("Weather?")]
    for _ in range(4):
        reply = await model.complete(history, system="Rules", tools=[ToolSpec("clock"), WEATHER])
        history += answered(reply)
    assert (reply.usage.input_tokens, reply.usage.cache_read_tokens, reply.usage.cache_write_tokens) == (
        90,
        60,
        20,
    )
    for earlier, later in zip(sim.requests, list(sim.requests)[1:], strict=False):
        body = later.body
        for section in (
            body.get("tools") or body["toolConfig"]["tools"],
            body["system"],
            body["messages"][-1]["content"],
        ):
            assert marker in section[-1]
        assert later.raw.count(marker.encode()) == 3
        assert MARKER.sub(b"", later.raw).startswith(MARKER.sub(b"", earlier.raw).removesuffix(b"]}"))


@pytest.mark.parametrize(("api", "options"), [("anthropic", {"prompt_caching": "off"}), ("bedrock", {})])
async def test_breakpoints_can_be_off(sim, api, options):
    await model_for(sim, api, **options).complete("Hi", system="Rules", tools=[WEATHER])
    assert not MARKER.search(sim.requests[0].raw)


@pytest.mark.parametrize(("api", "options", "marker"), CACHING)
@pytest.mark.parametrize(("own", "ttl", "total"), [(4, "5m", 4), (2, "5m", 4), (1, "5m", 4), (1, "1h", 2)])
async def test_the_users_markers_count_and_are_kept(sim, api, options, marker, own, ttl, total):
    marked = [Text(f"Part {n}", cache_control={"type": "ephemeral", "ttl": ttl}) for n in range(own)]
    await model_for(sim, api, **options).complete([*marked, "Go"], system="Rules", tools=[WEATHER])
    sent = sim.requests[0].raw
    assert sent.count(marker.encode()) == total
    assert sent.count(b'"1h"') == (own if ttl == "1h" else 0)
