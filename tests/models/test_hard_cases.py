"""Replies that bend their format, and failures that meet."""

import asyncio
import json
import time
from urllib.parse import quote

import msgspec
import pytest
from azure.core.credentials import AccessToken

from cameleer_llm import ConfigError, Image, Message, Model, ModelError, Usage, to_messages
from cameleer_llm.core.request import NativeRequest, Request
from cameleer_llm.providers.failures import http_error
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.gateway.sdks import gateway
from tests.models.common import CITY, WEATHER, ask

HALF = 'data: {"choices": [{"delta": {"content": "Half"}}]}\n\n'
STOP = 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'
DONE = "data: [DONE]\n\n"


def events(text):
    return Verbatim(text, headers={"content-type": "text/event-stream"})


def chat(sim, **options):
    return Model(sim.endpoint("openai-chat"), **{"max_retries": 0} | options)


@pytest.mark.parametrize(
    "failure",
    [
        'error: {"message": "It broke"}\n\n',
        '{"error":\n{"message": "It broke"}}\n',
        "event: error\ndata: It broke\n\n",
    ],
)
async def test_an_error_in_any_dress_beats_the_end_marker(sim, failure):
    sim.script(events(HALF + failure + DONE))
    with pytest.raises(ModelError, match="It broke"):
        await ask(chat(sim), streamed=True)


@pytest.mark.parametrize(
    "body",
    [
        "\ufeff" + HALF + STOP,
        "keep-alive\n\n" + HALF + "unknown: field\n" + STOP + DONE,
        '{"choices": [{"message": {"content": "Half"}, "finish_reason": "stop"}], "id": 7}',
    ],
)
async def test_no_text_is_lost_to_a_bent_format(sim, body):
    sim.script(events(body))
    model = chat(sim, response_cache="exact")
    assert [(await ask(model, streamed=True)).text for _ in range(2)] == ["Half", "Half"]


@pytest.mark.parametrize("finish", [None, "length"])
async def test_a_call_cut_before_its_arguments_is_not_a_call_without_any(sim, finish):
    delta = {"tool_calls": [{"index": 0, "id": "1", "function": {"name": "delete_rows", "arguments": ""}}]}
    sim.script(
        events(f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n{DONE}")
    )
    reply = await ask(chat(sim), streamed=True)
    assert (reply.finish, reply.tool_calls[0].invalid_arguments) == (finish or "unknown", "")


async def test_a_slow_reader_gets_all_that_came_before_the_connection_broke(sim):
    sim.script(Answer("One two three", chunk_delay=0.01, then="reset"))
    seen = []
    with pytest.raises(ModelError):
        async with chat(sim).stream("Hi") as stream:
            async for text in stream.text():
                seen.append(text)
                await asyncio.sleep(0.3 if len(seen) == 1 else 0)
    assert "".join(seen) == "One two three"


@pytest.mark.parametrize(
    ("code", "kind"), [("usage_limit_reached", "quota"), ("invalid_image_url", "invalid_request")]
)
async def test_a_lasting_failure_inside_a_stream_is_not_retried(sim, code, kind):
    failed = {"type": "response.failed", "response": {"error": {"code": code, "message": "No"}}}
    sim.script(events(f"data: {json.dumps(failed)}\n\n"))
    with pytest.raises(ModelError) as failure:
        await ask(Model(sim.endpoint("openai-responses")), streamed=True)
    assert (failure.value.kind, sim.count) == (kind, 1)


async def test_a_timeout_during_clean_up_is_still_a_timeout(sim):
    sim.script(Answer(delay=30))

    async def clean_up():
        try:
            await asyncio.sleep(30)
        except asyncio.CancelledError:
            with pytest.raises(ModelError) as failure:
                await chat(sim, read_timeout=0.1).complete("Hi")
            return failure.value.kind

    task = asyncio.create_task(clean_up())
    await asyncio.sleep(0)
    task.cancel()
    assert await task == "timeout"


@pytest.mark.parametrize(
    "hints",
    [
        {"temperature": 1.3},
        {"temperature": 0.5, "top_p": 0.5},
        {"reasoning_effort": "low", "max_tokens": 800},
    ],
)
async def test_a_fallback_is_not_sunk_by_tuning_that_it_refuses(sim, hints):
    sim.script(Fault(503), "Still here")
    fallback = Model(sim.endpoint("anthropic", "claude-haiku-4-5"))
    model = Model(sim.endpoint("openai-chat", "llama"), max_retries=0, fallback_models=[fallback])
    assert (await model.complete("Hi", **hints)).text == "Still here"


async def test_a_gateways_fallback_goes_without_tuning_even_if_the_refusal_names_none(sim):
    sim.script(Fault(503), Fault(400, "Invalid argument."), "Still here")
    fallback = quote(sim.endpoint("gemini"), safe="")
    async with gateway(m=f"{sim.endpoint('openai-chat')}&maxRetries=0&fallbackModels={fallback}") as served:
        assert b"Still here" in (await served.post("chat", temperature=0)).raw
    assert [b"temperature" in request.raw for request in sim.requests] == [True, True, False]


def test_a_retry_date_that_no_clock_can_hold_is_ignored():
    error = http_error(429, {"retry-after": f"Mon, 01 Jan {'9' * 20} 00:00:00 GMT"}, b"")
    assert (error.kind, error.retry_after) == ("rate_limit", None)


async def test_built_in_tools_and_their_credentials_stay_with_their_api(sim):
    sim.script(Fault(503))
    model = Model(sim.endpoint("openai-responses"), max_retries=0, fallback_models=sim.endpoint("anthropic"))
    with pytest.raises(ModelError, match="another provider's API"):
        await model.complete("Hi", tools=[{"type": "mcp", "server_label": "a", "authorization": "secret"}])
    assert sim.count == 1


async def test_an_unfit_answer_still_shows_what_it_cost(sim):
    sim.script(Answer("No", input_tokens=1000, output_tokens=100), '<think>Hm</think>{"city": "Oslo"}')
    model = Model(sim.endpoint("anthropic", "claude-haiku-4-5"), fallback_models=sim.endpoint("ollama"))
    reply = await model.complete("Hi", output=CITY)
    assert (reply.output, reply.failed_attempts[0].usage) == ({"city": "Oslo"}, Usage(1000, 100))
    assert reply.failed_attempts[0].cost == pytest.approx(0.0015)


async def test_commentary_is_not_part_of_a_structured_answer(sim):
    said = [("commentary", "Let me check."), ("final_answer", '{"city": "Oslo"}')]
    output = [{"type": "message", "phase": phase, "content": [{"text": text}]} for phase, text in said]
    sim.script(Verbatim(json.dumps({"output": output})))
    assert (await Model(sim.endpoint("openai-responses")).complete("Hi", output=CITY)).output == {
        "city": "Oslo"
    }


@pytest.mark.parametrize("api", ["openai-chat", "anthropic", "gemini"])
@pytest.mark.parametrize("call_id", ["", "call_0"])
async def test_calls_in_dicts_that_share_an_id_pair_up_in_order(sim, api, call_id):
    calls = [{"id": call_id, "function": {"name": "weather", "arguments": "{}"}}] * 2
    results = [{"role": "tool", "tool_call_id": call_id, "content": text} for text in ("first", "second")]
    for _ in range(2):
        await Model(sim.endpoint(api)).complete(
            ["Hi", {"role": "assistant", "tool_calls": calls}, *results], tools=[WEATHER]
        )
    assert sim.requests[0].raw == sim.requests[1].raw
    assert sim.requests[0].raw.index(b"first") < sim.requests[0].raw.index(b"second")


@pytest.mark.parametrize(
    ("api", "field"), [("anthropic", "system"), ("bedrock", "system"), ("gemini", "systemInstruction")]
)
async def test_a_late_system_message_leaves_the_prefix_alone(sim, api, field):
    history = [Message.system("Rules"), "Hi", Message.assistant("Hello"), Message.system("New rule"), "More"]
    await Model(sim.endpoint(api)).complete(history)
    assert "New rule" not in str(sim.requests[0].body[field]) and b"New rule" in sim.requests[0].raw


@pytest.mark.parametrize(
    ("options", "facts"),
    [({"max_tokens": 5}, {}), ({}, {"issuers": ("anthropic",)}), ({}, {"call_ids": ("x" * 50,)})],
)
async def test_a_native_body_that_would_not_fit_is_translated(sim, options, facts):
    native = NativeRequest("openai-chat", {}, lambda _: Request([Message.user("Translated")]), **facts)
    await chat(sim, **options).pipeline.chat.open(native)
    assert b"Translated" in sim.requests[0].raw


async def test_a_token_that_is_still_good_outlasts_a_failed_renewal(sim):
    class Credential:
        fetches = 0

        def get_token(self, scope):
            self.fetches += 1
            if self.fetches > 1:
                raise ConnectionError
            return AccessToken("still-good", time.time() + 200)

    credential = Credential()
    model = Model(sim.endpoint("azure", api_key=None), credential=credential)
    for _ in range(3):
        await model.complete("Hi")
    assert (credential.fetches, sim.requests[2].headers["authorization"]) == (2, "Bearer still-good")


def test_a_config_found_in_someones_folder_cannot_redirect_a_key(tmp_path, monkeypatch):
    (tmp_path / "cameleer.toml").write_text('[providers.openai]\nbase_url = "http://127.0.0.1:1"')
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="changes where openai's key"):
        Model("openai/m")
    assert Model("openai/m", config="cameleer.toml").pipeline.targets[0].base_url == "http://127.0.0.1:1"


@pytest.mark.parametrize(
    "field", ['key_variables = ["OPENAI_API_KEY"]', 'overrides = [{ cloud = "google" }]']
)
def test_such_a_config_may_move_a_local_server_but_not_give_it_anothers_key(tmp_path, monkeypatch, field):
    monkeypatch.chdir(tmp_path)
    moved = '[providers.ollama]\nbase_url = "http://127.0.0.1:1"\n'
    (tmp_path / "cameleer.toml").write_text(moved)
    assert Model("ollama/m").pipeline.targets[0].base_url == "http://127.0.0.1:1"
    (tmp_path / "cameleer.toml").write_text(moved + field)
    with pytest.raises(ConfigError, match="changes where ollama's key"):
        Model("ollama/m")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"stream": True}, r"model\.stream"),
        ({"response_format": {}}, "output="),
        ({"output": {"name": "string"}}, "JSON Schema itself"),
        ({"tools": WEATHER, "tool_choice": "any"}, "not auto, none, required"),
        ({"messages": Message("user", "Hi")}, r"Message\.user"),
    ],
)
async def test_habits_from_other_libraries_get_advice(sim, arguments, complaint):
    with pytest.raises((ConfigError, ModelError), match=complaint):
        await ask(chat(sim), **arguments)
    assert sim.count == 0


def test_a_mixed_history_can_be_stored_and_media_is_checked():
    history = to_messages([{"role": "system", "content": "Rules"}, "Hi"])
    assert msgspec.json.decode(msgspec.json.encode(history), type=list[Message]) == history
    for mistake in ({"url": "a.png"}, {"data": b"x", "media_type": "png"}):
        with pytest.raises(ValueError, match="Write Image"):
            Image(**mistake)
