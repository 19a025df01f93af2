"""What passes through, and what is carried, refused or reported when it cannot."""

import asyncio
import base64
import copy
import json
import re
from itertools import product
from urllib.parse import quote

import pytest

from cameleer_llm import Model
from cameleer_llm.server.gateway.clients.carrier import MARK
from cameleer_llm.server.gateway.clients.chat import ChatAsked
from cameleer_llm.testing import Answer, Fault, Verbatim
from tests.gateway.sdks import APIS, FORMATS, HI, OWN_API, PATHS, gateway
from tests.models.common import CITY, PDF, PNG, WEATHER

PNG64, PDF64 = base64.b64encode(PNG).decode(), base64.b64encode(PDF).decode()
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG64}}
MARKER = {"type": "ephemeral"}
TOOL = {"name": "weather", "input_schema": CITY}
CALL = [("weather", {"city": "Oslo"})]
every_format = pytest.mark.parametrize("form", FORMATS)


def chat_history(*call_ids, arguments="{}"):
    function = {"name": "weather", "arguments": arguments}
    calls = [{"id": each, "type": "function", "function": function} for each in call_ids]
    results = [{"role": "tool", "tool_call_id": each, "content": "Sunny"} for each in call_ids]
    return [*HI, {"role": "assistant", "tool_calls": calls}, *results]


def messages_history(*results):
    calls = [{"type": "tool_use", "id": f"t{n}", "name": "weather", "input": {}} for n in range(len(results))]
    answers = [{"type": "tool_result", "tool_use_id": f"t{n}", **each} for n, each in enumerate(results)]
    return [*HI, {"role": "assistant", "content": calls}, {"role": "user", "content": answers}]


def complaint(response):
    assert response.status == 400, response.raw
    return json.loads(response.raw)["error"]["message"]


# The same format


@every_format
async def test_unknown_fields_pass_both_ways(sim, form):
    field = "input" if form == "responses" else "messages"
    sent = f'{{"model":"m","{field}":[ {{"role":"user", "content":"Hi"}} ],"max_tokens":9,"thread":[1.10]}}'
    async with gateway(m=sim.endpoint(OWN_API[form], "llama")) as served:
        novel = json.loads((await served.post(form)).raw) | {"novel": {"a": 1}}
        sim.script(Verbatim(json.dumps(novel), headers={"content-type": "application/json"}))
        async with served.http.post(PATHS[form], data=sent, headers={"anthropic-beta": "new"}) as response:
            assert await response.json() == novel
    assert sim.requests[1].raw.decode() == sent.replace('"m"', '"llama"')
    assert ("anthropic-beta" in sim.requests[1].headers) == (form == "messages")


async def test_a_vendors_quirks_are_worked_in(sim):
    mistral = sim.endpoint("openai-chat", "mistral-large", provider="mistral")
    history = [{"role": "developer", "content": "Rules"}, *chat_history("abcdefghi"), *HI]
    async with gateway(m=mistral, deepseek=sim.endpoint("openai-chat", "v4", provider="deepseek")) as served:
        await served.post("chat", messages=history, max_completion_tokens=9, seed=1, stream=True)
        await served.post("chat", model="deepseek", messages=history)
    body = sim.requests[0].body
    assert [turn["role"] for turn in body.pop("messages")] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert body == {"model": "mistral-large", "max_tokens": 9, "random_seed": 1, "stream": True}
    assert sim.requests[1].body["messages"][2]["reasoning_content"] == ""


async def test_anthropic_headers_are_forwarded_and_part_of_the_cache_key(sim):
    uri = sim.endpoint("anthropic", response_cache="exact") + "&additionalHeader.anthropic-beta=ours"
    async with gateway(m=uri) as served:
        for beta in "aab":
            await served.post(
                "messages", {"anthropic-beta": beta, "anthropic-version": "2026-10-21", "x-a": "1"}
            )
    assert [request.headers["anthropic-beta"] for request in sim.requests] == ["ours,a", "ours,b"]
    assert sim.requests[0].headers["anthropic-version"] == "2026-10-21"
    assert "x-a" not in sim.requests[0].headers


@pytest.mark.parametrize("api", ["openai-chat", "ollama"])
async def test_every_field_is_part_of_the_cache_key(sim, api):
    async with gateway(m=sim.endpoint(api, "llama", response_cache="exact")) as served:
        for fields in [{}, {"num_ctx": 1}, {"num_ctx": 2}, {"reasoning_effort": "low"}, {"novel": 1}] * 2:
            assert (await served.post("chat", **fields)).status == 200
    assert sim.count == 5


@pytest.mark.parametrize("form", ["responses", "messages"])
async def test_own_signatures_and_fields_survive_beside_foreign_ones(sim, form):
    sim.default = Answer(reasoning="Hm.", tool_calls=CALL)
    async with gateway(m=sim.endpoint(OWN_API[form]), other=sim.endpoint("gemini")) as served:
        sdk, history = served.sdks[form], list(HI)
        for model in ("m", "other", "m"):
            turn = await sdk.ask(model, history, tools=sdk.tools, metadata={"user_id": "u"})
            history += [*turn.echo, *sdk.results(turn)]
    last = sim.requests[-1]
    assert len(re.findall(rb'"signature"|"encrypted_content"', last.raw)) == 1
    assert last.body["metadata"] == {"user_id": "u"} and MARK.encode() not in last.raw


async def test_deepseeks_reasoning_goes_back_on_its_turn_and_is_never_the_answer(sim):
    sim.script(Answer(reasoning="Hm.", tool_calls=CALL))
    async with gateway(m=sim.endpoint("openai-chat", "v4", provider="deepseek")) as served:
        sdk = served.sdks["chat"]
        turn = await sdk.ask("m", HI, True)
        await sdk.ask("m", [*HI, turn.echo[0] | {"reasoning_content": turn.reasoning}, *sdk.results(turn)])
    assert (turn.text, sim.requests[1].body["messages"][1]["reasoning_content"]) == ("", "Hm.")


async def test_only_the_attempt_that_served_says_what_was_dropped(sim):
    own, foreign = sim.endpoint("openai-chat", max_retries=0), sim.endpoint("gemini", max_retries=0)
    chains = {"own": foreign + f"&fallbackModels={quote(own, safe='')}"}
    chains["foreign"] = own + f"&fallbackModels={quote(foreign, safe='')}"
    async with gateway(**chains) as served:
        for model, dropped in [("own", set()), ("foreign", {"user"})]:
            sim.script(Fault(503))
            assert (await served.post("chat", model=model, user="u")).dropped == dropped


async def test_two_tenants_share_neither_a_cached_nor_a_coalesced_answer(sim):
    async def source_for(tenant):
        request = ChatAsked(json.dumps({"model": "m", "messages": HI}).encode(), []).request
        request.scope = tenant
        return (await (await model.pipeline.chat.open(request)).whole()).source

    async with Model(sim.endpoint("openai-chat"), response_cache="exact", coalesce=True) as model:
        assert await asyncio.gather(*map(source_for, "aba")) == ["provider", "provider", "coalesced"]
        assert [await source_for(tenant) for tenant in "ca"] == ["provider", "cache"]


# Across formats


async def test_a_tools_failure_and_serial_calls_reach_chat(sim):
    history = messages_history({"content": "No such city", "is_error": True})
    choice = {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}
    async with gateway(m=sim.endpoint("openai-chat")) as served:
        response = await served.post("messages", messages=history, tools=[TOOL], tool_choice=choice, top_k=5)
    body = sim.requests[0].body
    assert body["messages"][-1]["content"] == "Error: No such city"
    assert (body["parallel_tool_calls"], body["tool_choice"]["function"]) == (False, {"name": "weather"})
    assert response.dropped == {"top_k"}


async def test_images_from_tools_follow_all_the_results(sim):
    async with gateway(m=sim.endpoint("openai-chat")) as served:
        await served.post("messages", messages=messages_history({"content": [IMAGE]}, {"content": [IMAGE]}))
    turns = sim.requests[0].body["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant", "tool", "tool", "user"]
    assert [part["type"] for part in turns[-1]["content"]].count("image_url") == 2


MEDIA = {
    "chat": [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG64}"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF64}"}},
    ],
    "responses": [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG64}"},
        {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF64}"},
    ],
    "messages": [
        IMAGE,
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF64}},
    ],
}
CLOSED = CITY | {"additionalProperties": False}
SCHEMAS = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "c", "schema": CLOSED}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "c", "schema": CLOSED}}},
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": CLOSED}}},
}


@every_format
async def test_media_and_a_schema_reach_every_api_and_the_answer_is_not_checked(sim, form):
    sim.default = "Not JSON"
    apis = [api for api in APIS if api != "ollama"]  # It takes no PDFs.
    async with gateway(**{api: sim.endpoint(api) for api in apis}) as served:
        for api in apis:
            history = [{"role": "user", "content": MEDIA[form]}]
            assert (await served.sdks[form].ask(api, history, **SCHEMAS[form])).text == "Not JSON"
            assert all(each.encode() in sim.requests[-1].raw for each in (PNG64, PDF64, "city")), api


async def test_json_object_is_asked_for_in_each_apis_way(sim):
    ways = {"gemini": b'"responseMimeType"', "ollama": b'"format":"json"', "anthropic": b"JSON alone"}
    async with gateway(**{api: sim.endpoint(api) for api in ways}) as served:
        for api, way in ways.items():
            assert (
                await served.post("chat", model=api, response_format={"type": "json_object"})
            ).status == 200
            assert way in sim.requests[-1].raw and b"responseJsonSchema" not in sim.requests[-1].raw


@pytest.mark.parametrize(
    ("api", "options", "pattern"),
    [
        ("anthropic", {}, r"[\w-]+"),
        ("openai-responses", {}, ".{1,64}"),
        ("openai-chat", {"model": "mistral-large", "provider": "mistral"}, "[A-Za-z0-9]{9}"),
    ],
)
async def test_unfit_call_ids_are_renamed_alike_on_every_turn(sim, api, options, pattern):
    history = chat_history("functions.search:0", "functions.search:1", "x" * 70)
    async with gateway(m=sim.endpoint(api, **options)) as served:
        for sent in (history, [*history, {"role": "assistant", "content": "So"}, *HI]):
            assert (await served.post("chat", messages=sent)).status == 200
    first, second = (re.findall(r'(?:"|_)id":"([^"]*)"', request.raw.decode()) for request in sim.requests)
    assert first == second and first[:3] == first[3:] and len(set(first)) == 3
    assert all(re.fullmatch(pattern, each) for each in first)


async def test_arguments_in_the_history_are_empty_or_json(sim):
    async with gateway(m=sim.endpoint("anthropic")) as served:
        await served.post("chat", messages=chat_history("a", arguments=""))
        assert "messages[1]" in complaint(
            await served.post("chat", messages=chat_history("a", arguments="{"))
        )
        call = {"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{"}
        assert "input[1]" in complaint(await served.post("responses", input=[*HI, call]))
    assert sim.requests[0].body["messages"][1]["content"][0]["input"] == {}


@pytest.mark.parametrize(("markers", "total"), [(4, 4), (3, 4), (1, 3)])
async def test_the_clients_cache_markers_stay_and_ours_fit_around_them(sim, markers, total):
    hour = MARKER | {"ttl": "1h"}
    texts = [{"type": "text", "text": f"T{n}", "cache_control": hour} for n in range(markers - 1)]
    history = [
        {"role": "system", "content": texts[:1] or "Rules"},
        {"role": "user", "content": texts[1:] or "A"},
    ]
    fields = {"messages": history + HI, "tools": [WEATHER | {"cache_control": hour}]}
    async with gateway(m=sim.endpoint("anthropic"), other=sim.endpoint("gemini")) as served:
        assert (await served.post("chat", **fields)).dropped == set()
        assert (await served.post("chat", model="other", **fields)).dropped == {"cache_control"}
    sent = sim.requests[0]
    assert (sent.rejected, sent.raw.count(b'"1h"'), sent.raw.count(b"cache_control")) == (
        None,
        markers,
        total,
    )


@every_format
async def test_running_totals_and_cached_tokens_are_counted_once(sim, form):
    sim.script(Answer("Hello", input_tokens=10, cache_read_tokens=1, output_tokens=5))
    async with gateway(m=sim.endpoint("anthropic")) as served:
        assert (await served.sdks[form].ask("m", HI, True)).usage == (10, 5, 1, 0)


async def test_what_would_change_the_meaning_is_refused_by_name(sim):
    audio = [{"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}]
    cases = [
        ("chat", {"n": 2}, "n:"),
        ("chat", {"logprobs": True}, "logprobs:"),
        ("chat", {"messages": audio}, "messages[0]:"),
        ("chat", {"temperature": "hot"}, "temperature:"),
        ("chat", {"messages": [{"tool_calls": 1}]}, "messages[0].tool_calls:"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id:"),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "input[0]:"),
        ("responses", {"tools": [{"type": "file_search"}]}, "tools[0]:"),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0]:"),
        ("messages", {"mcp_servers": [{}]}, "mcp_servers:"),
        ("messages", {"messages": []}, "messages:"),
        ("messages", {"model": 5}, "model:"),
    ]
    async with gateway(m=sim.endpoint("gemini")) as served:
        for form, fields, name in cases:
            assert complaint(await served.post(form, **fields)).startswith(name)
        response = await served.post("chat", n=1, logprobs=False, user="u", **{"odd\r\nname": 0})
    assert response.dropped == {"user", "odd__name"} and sim.count == 1


async def test_a_hint_that_the_model_refuses_is_dropped_and_reported(sim):
    sim.script(Fault(400, "This model does not support thinking."), "Hello", Fault(400, "Something else."))
    async with gateway(m=sim.endpoint("ollama")) as served:
        response = await served.post("messages", thinking={"type": "adaptive"}, temperature=0.5)
        assert complaint(await served.post("messages", temperature=0.5)) == "Something else."
    assert (response.status, response.dropped, sim.count) == (200, {"show_reasoning"}, 3)
    assert sim.requests[1].body["options"]["temperature"] == 0.5


# Coding agents

CLAUDE_CODE = {
    "max_tokens": 32000,
    "system": [
        {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1a2b;"},
        {"type": "text", "text": "You are Claude Code.", "cache_control": MARKER},
    ],
    "messages": [
        *messages_history({"content": [{"type": "text", "text": "Sunny"}], "cache_control": MARKER}),
        {"role": "system", "content": "A reminder."},
    ],
    "tools": [TOOL | {"input_schema": CITY | {"$schema": "http://json-schema.org/draft-07/schema#"}}],
    "metadata": {"user_id": "u"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "output_config": {"effort": "high"},
    "thinking": {"type": "adaptive"},
}
CODEX = {
    "instructions": "You are Codex.",
    "input": [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Sandboxed."}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Fix it."}]},
    ],
    "tools": [
        {"type": "function", "name": "shell", "parameters": CITY, "strict": False},
        {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "definition": "start: /.+/"}},
        {"type": "namespace", "name": "docs", "tools": [{"type": "function", "name": "find"}]},
        {"type": "web_search"},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread-1",
    "text": {"verbosity": "low"},
}


async def test_claude_code_works_with_other_providers(sim):
    models = {api: sim.endpoint(api) for api in APIS if api != "anthropic"}
    ways_to_think = [{"type": "adaptive"}, {"type": "enabled", "budget_tokens": 31999}]
    async with gateway(**models) as served:
        for model, thinking in product(models, ways_to_think):
            fields = CLAUDE_CODE | {"model": model, "thinking": thinking, "stream": True}
            response = await served.post("messages", **fields)
            assert b"message_stop" in response.raw and {"context_management", "metadata"} <= response.dropped
            sent = sim.requests[-1].raw
            assert b"You are Claude Code." in sent and b"A reminder." in sent and b"billing" not in sent
    assert sim.count == 2 * len(models)


@pytest.mark.parametrize("api", [api for api in APIS if api != "openai-responses"])
async def test_codex_works_with_other_providers(sim, api):
    calls = [("apply_patch", {"input": "*** Begin Patch"}), ("docs__find", {})]
    sim.script(Answer("On it.", reasoning="Hm.", tool_calls=calls), "Fixed.")
    async with gateway(m=sim.endpoint(api)) as served:
        first = await served.post("responses", stream=True, **CODEX)
        events = [json.loads(line[6:]) for line in first.raw.splitlines() if line.startswith(b"data: ")]
        *_, patch, find = items = [e["item"] for e in events if e["type"] == "response.output_item.done"]
        outputs = [
            {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "ok"}
            for call in (patch, find)
        ]
        without_ids = [{name: value for name, value in item.items() if name != "id"} for item in items]
        second = await served.post(
            "responses", **CODEX | {"input": [*CODEX["input"], *without_ids, *outputs]}
        )
    assert events[-1]["type"] == "response.completed" and events[-1]["response"]["id"]
    assert (patch["type"], patch["input"]) == ("custom_tool_call", "*** Begin Patch")
    assert all(len(call["call_id"]) <= 64 for call in (patch, find))
    assert (find["namespace"], find["name"]) == ("docs", "find")
    assert {"tools.web_search", "text.verbosity", "prompt_cache_key"} <= first.dropped
    assert b"Fixed." in second.raw and b"Hm." in sim.requests[1].raw


async def test_tools_among_the_input_work_with_another_provider_and_then_with_openai(sim):
    tools = [{"type": "namespace", "name": "functions", "tools": CODEX["tools"][:2]}]
    history = [{"type": "additional_tools", "role": "developer", "tools": tools}, *CODEX["input"]]
    calls = [("functions__apply_patch", {"input": "*** Begin Patch"}), ("functions__shell", {"city": "Oslo"})]
    sim.script(Answer(reasoning="Hm.", tool_calls=calls), "Fixed.", "Fixed.")
    async with gateway(m=sim.endpoint("anthropic"), own=sim.endpoint("openai-responses")) as served:
        *_, patch, shell = output = json.loads((await served.post("responses", input=history)).raw)["output"]
        history += output
        history += [
            {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "ok"}
            for call in (patch, shell)
        ]
        later = [await served.post("responses", input=history, model=model) for model in ("m", "own")]
    assert [tool["name"] for tool in sim.requests[0].body["tools"]] == [calls[1][0], calls[0][0]]
    assert (patch["type"], patch["namespace"], patch["name"]) == (
        "custom_tool_call",
        "functions",
        "apply_patch",
    )
    assert [(each.status, each.dropped) for each in later] == [(200, set()), (200, {"reasoning"})]
    back = sim.requests[2]
    assert back.body["input"][0] == history[0] and "tools" not in back.body and MARK.encode() not in back.raw
    assert [(item["type"], item.get("name")) for item in back.body["input"][3:]] == [
        (item["type"], item.get("name")) for item in history[4:]
    ]


@pytest.mark.parametrize("form", ["responses", "messages"])
async def test_a_signature_from_a_sister_endpoint_is_left_out_once_it_is_refused(sim, form):
    sim.script(Answer(reasoning="Hm.", tool_calls=CALL))
    alone = sim.endpoint(OWN_API[form])
    async with gateway(alone=alone, m=f"{alone}&fallbackModels=RAW({alone})") as served:
        sdk = served.sdks[form]
        turn = await sdk.ask("m", tools=sdk.tools)
        history = json.dumps([*HI, *turn.echo, *sdk.results(turn)], default=lambda item: item.to_dict())
        foreign = json.loads(re.sub(r'("signature"|"encrypted_content"): "', r'\1: "AAAA', history))
        fields = {"input" if form == "responses" else "messages": foreign, "tools": sdk.tools}
        assert (await served.post(form, model="alone", **fields)).status == 400
        response = await served.post(form, **fields)
    assert (response.status, response.dropped) == (200, {"reasoning"})
    assert b"Sunny" in sim.requests[-1].raw and b"AAAA" not in sim.requests[-1].raw


async def test_a_token_does_not_show_the_providers_address(sim):
    sim.script(Answer(reasoning="Hm.", tool_calls=CALL))
    async with gateway(m=sim.endpoint("anthropic")) as served:
        turn = await served.sdks["chat"].ask("m", tools=served.sdks["chat"].tools)
    token = base64.urlsafe_b64decode(turn.calls[0][0].partition(MARK)[2] + "==")
    assert b"Hm." in token and b"127.0.0.1" not in token


# Bad input


def mutations(value):
    """Copies of a JSON value, each with one place in it of the wrong type."""
    yield from (None, 5, "x", [[]], {"type": {}})
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for changed in mutations(value[key]):
                mutant = copy.copy(value)
                mutant[key] = changed
                yield mutant


CHAT = {"messages": [{"role": "user", "content": MEDIA["chat"]}, *chat_history("a")], "tools": [WEATHER]}


@pytest.mark.parametrize(
    ("form", "api", "body"),
    [
        ("chat", "anthropic", CHAT | SCHEMAS["chat"] | {"tool_choice": WEATHER, "stream_options": {}}),
        ("responses", "bedrock", CODEX),
        ("messages", "gemini", CLAUDE_CODE),
    ],
)
async def test_no_malformed_request_is_a_server_error(sim, form, api, body):
    async with gateway(m=sim.endpoint(api)) as served:
        for mutant in mutations({"model": "m"} | body):
            async with served.http.post(PATHS[form], data=json.dumps(mutant)) as response:
                assert response.status in (200, 400, 404), mutant


@pytest.mark.parametrize("api", ["gemini", "anthropic"])
async def test_a_forged_or_damaged_token_is_harmless(sim, api):
    sim.script(Answer("So", reasoning="Hm.", tool_calls=CALL))
    async with gateway(m=sim.endpoint(api)) as served:
        call_id, _, token = (await served.sdks["chat"].ask("m")).calls[0][0].partition(MARK)
        outline = json.loads(base64.urlsafe_b64decode(token + "=="))
        forged = [json.dumps(each).encode() for each in mutations(outline)]
        forged.append(b'["x",0,[["h",null,{"a":' + b"[" * 100_000)
        for each in ["", "é", token[:40], *(base64.urlsafe_b64encode(text).decode() for text in forged)]:
            response = await served.post("chat", messages=chat_history(call_id + MARK + each))
            assert response.status in (200, 400), each


async def test_a_fallback_goes_without_only_what_it_refuses_and_the_client_hears_only_of_its_own(sim):
    fallback = sim.endpoint("gemini", top_p=0.3, seed=4)
    sim.script(Fault(500), Fault(400, "temperature is not supported"), "Hi")
    async with gateway(m=sim.endpoint("anthropic", max_retries=0, fallback_models=fallback)) as served:
        response = await served.post("chat", temperature=0.5)
    assert response.headers["x-cameleer-dropped"] == "temperature"
    assert sim.requests[-1].body["generationConfig"] == {"seed": 4}
