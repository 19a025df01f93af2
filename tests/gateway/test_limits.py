import asyncio
import base64
import json
import socket
from collections import Counter
from pathlib import Path

import aiohttp
import pytest

from cameleer_llm.accounts.allowance import REFUSAL_SECONDS
from cameleer_llm.accounts.bounds import IMAGE_TOKENS, bounds_of
from cameleer_llm.server.gateway.clients.chat import ChatAsked
from cameleer_llm.server.gateway.clients.messages import MessagesAsked
from cameleer_llm.server.gateway.clients.responses import ResponsesAsked
from cameleer_llm.store import Store
from cameleer_llm.store.allowances import LEASE_SECONDS
from cameleer_llm.testing import Answer, Verbatim
from tests.gateway.keyed import (
    STORE,
    cli,
    configure,
    endpoint,
    key,
    serving,
    serving_in_a_process,
    until,
    usage,
)
from tests.gateway.sdks import FORMATS, PATHS
from tests.gateway.test_translation import CODEX


@pytest.fixture(autouse=True)
def models(sim):
    sim.default = Answer("Hello", input_tokens=10, output_tokens=300)
    configure(f'm = "{endpoint(sim)}"\nunpriced = "{endpoint(sim, "no-such-price")}"')


def asking(number):
    return [{"role": "user", "content": f"Question {number}"}]


async def race(gateways, headers):
    calls = [
        gateways[n % len(gateways)].post("chat", headers, max_tokens=300, messages=asking(n))
        for n in range(20)
    ]
    return Counter(response.status for response in await asyncio.gather(*calls))


async def test_twenty_calls_of_thirty_cents_cannot_overrun_a_dollar(sim):
    sim.default = Answer("Hello", output_tokens=300, delay=0.2)
    headers = await key("team", "--budget", "1")
    async with serving() as gateway:
        assert await race([gateway], headers) == {200: 3, 429: 17}
    [row] = await usage()
    assert (row["key"], row["calls"], row["cost"]) == ("team", 3, pytest.approx(0.9))
    async with serving() as restarted:
        assert await race([restarted], headers) == {429: 20}
    assert len(sim.requests) == 3


async def test_two_processes_share_one_budget(sim):
    sim.default = Answer("Hello", output_tokens=300, delay=0.2)
    headers = await key("team", "--budget", "1")
    async with serving_in_a_process() as one, serving_in_a_process() as other:
        statuses = await race([one, other], headers)
    assert statuses.keys() == {200, 429}
    assert statuses[200] == len(sim.requests) <= 3


async def test_a_call_with_no_limit_gets_one_that_the_budget_can_pay(sim):
    headers = await key("team", "--budget", "0.5")
    async with serving() as gateway:
        response = await gateway.post("chat", headers)
    sent = sim.requests[0].body
    assert int(response.headers["x-cameleer-max-tokens"]) == 500
    assert sent.get("max_tokens", sent.get("max_completion_tokens")) == 500


async def test_a_crowd_of_calls_with_no_limit_take_turns_at_a_modest_budget(sim):
    sim.default = Answer("Hello", output_tokens=10, delay=0.1)
    headers = await key("team", "--budget", "30")  # Three at a time, and a part of a fourth.
    async with serving() as gateway:
        responses = await asyncio.gather(
            *(gateway.post("chat", headers, messages=asking(n)) for n in range(10))
        )
    assert {(each.status, each.headers.get("x-cameleer-max-tokens")) for each in responses} == {(200, "8192")}


async def test_a_call_that_waits_too_long_for_the_budget_is_told_to_retry(sim, monkeypatch):
    monkeypatch.setattr("cameleer_llm.accounts.account.WAIT_FOR_BUDGET_SECONDS", 0.2)
    sim.script(Answer("Late", delay=30))
    headers = await key("team", "--budget", "1")
    async with serving() as gateway:
        first = asyncio.create_task(gateway.post("chat", headers))
        await until(lambda: sim.requests)
        crowded, too_dear = [await gateway.post("chat", headers, max_tokens=n) for n in (None, 2000)]
        first.cancel()
    assert (crowded.status, crowded.headers["retry-after"]) == (429, "1")
    assert (too_dear.status, too_dear.headers["x-should-retry"]) == (429, "false")


async def test_what_a_call_did_not_use_is_given_back(sim):
    sim.default = Answer("Hello", output_tokens=10)
    headers = await key("team", "--budget", "1")
    async with serving() as gateway:
        assert {(await gateway.post("chat", headers, max_tokens=800)).status for _ in range(10)} == {200}


async def test_a_budget_refuses_a_model_with_no_price(sim):
    headers = await key("team", "--budget", "1")
    async with serving() as gateway:
        response = await gateway.post("chat", headers, model="unpriced")
    assert (response.status, len(sim.requests)) == (403, 0)
    assert b"no known price" in response.raw


@pytest.mark.parametrize(
    ("limit", "expected"), [("--rpm=2", [200, 200, 429]), ("--tpm=200", [200, 429, 429])]
)
async def test_rates(limit, expected):
    headers = await key("team", limit)
    async with serving() as gateway:
        responses = [await gateway.post("chat", headers) for _ in expected]
    assert [response.status for response in responses] == expected
    assert 1 <= int(responses[-1].headers["retry-after"]) <= 60


async def test_a_request_larger_than_the_whole_rate_is_not_worth_retrying(sim):
    headers = await key("team", "--tpm=200")
    async with serving() as gateway:
        refused = await gateway.post("chat", headers, messages=[{"role": "user", "content": "word " * 500}])
        assert (refused.status, "retry-after" in refused.headers, len(sim.requests)) == (413, False, 0)
        assert (await gateway.post("chat", headers)).status == 200


async def test_concurrency(sim):
    sim.default = Answer("Hello", delay=0.5)
    headers = await key("team", "--concurrency", "2")
    async with serving() as gateway:
        assert await race([gateway], headers) == {200: 2, 429: 18}
        assert (await gateway.post("chat", headers)).status == 200


@pytest.mark.parametrize("form", FORMATS)
async def test_a_key_is_needed_reaches_its_models_alone_and_stays_here(sim, form):
    headers = await key("team", "--models", "m")
    async with serving() as gateway:
        assert (await gateway.post(form)).status == 401
        assert (await gateway.post(form, {"x-api-key": "cml_wrong"})).status == 401
        assert (await gateway.post(form, headers, model="unpriced")).status == 403
        assert (await gateway.post(form, headers, model="nope")).status == 404
        assert (await gateway.post(form, headers)).status == 200
        listing = await (await gateway.http.get("/v1/models", headers=headers)).json()
    assert [model["id"] for model in listing["data"]] == ["m"]
    [request] = sim.requests
    assert "cml_" not in str(dict(request.headers))


async def test_a_revoked_key_is_refused():
    headers = await key("team")
    async with serving() as gateway, asyncio.timeout(5):
        assert (await gateway.post("chat", headers)).status == 200
        await cli("keys", "revoke", "team")
        while (status := (await gateway.post("chat", headers)).status) == 200:
            await asyncio.sleep(0.05)
    assert status == 401


async def test_keys_do_not_share_a_cache(sim):
    configure(f'm = "{endpoint(sim, responseCache="exact")}"')
    one, other = await key("one"), await key("other")
    async with serving() as gateway:
        responses = [await gateway.post("chat", headers) for headers in (one, one, other)]
    assert [response.headers["x-cameleer-cache"] for response in responses] == ["miss", "hit", "miss"]
    assert [(row["key"], row["calls"], row["hits"]) for row in await usage()] == [
        ("one", 1, 1),
        ("other", 1, 0),
    ]


async def test_metrics_need_an_admin():
    team, admin = await key("team"), await key("root", "--admin")
    async with serving() as gateway:
        await gateway.post("chat", team)
        assert (await gateway.http.get("/metrics", headers=team)).status == 403
        assert 'key="team"' in await (await gateway.http.get("/metrics", headers=admin)).text()


async def test_two_processes_share_one_concurrency_limit(sim):
    headers = await key("team", "--concurrency", "1")
    async with serving_in_a_process() as one, serving_in_a_process() as other:
        assert [(await each.post("chat", headers)).status for each in (one, other, one)] == [200] * 3
        sim.default = Answer("Hello", delay=1.5)
        assert await race([one, other], headers) == {200: 1, 429: 19}


async def test_a_killed_process_leaves_its_slot_and_unused_budget_to_the_others(sim):
    sim.script(Answer("Never sent", delay=30))
    headers = await key("team", "--concurrency", "1", "--budget", "410")
    async with serving_in_a_process() as doomed, serving() as heir:
        lost = asyncio.create_task(doomed.post("chat", headers))  # With no limit, it reserves $400.
        await until(lambda: sim.requests)
        doomed.process.kill()
        with pytest.raises(aiohttp.ClientError):
            await lost
        assert (await heir.post("chat", headers, max_tokens=300_000)).status == 429
        store = Store(STORE)
        await store.run(lambda tx: tx.change("UPDATE holdings SET due_at = due_at - ?", LEASE_SECONDS))
        await store.close()
        await asyncio.sleep(REFUSAL_SECONDS)
        assert (await heir.post("chat", headers, max_tokens=300_000)).status == 200
        # The lost call counts as 32,000 tokens.
        assert (await heir.post("chat", headers, max_tokens=380_000)).status == 429


async def test_a_client_that_hangs_up_is_charged_and_frees_its_slot(sim):
    sim.script(Answer("word " * 200, chunk_delay=0.05))
    headers = await key("team", "--concurrency", "1", "--budget", "10")
    body = {"model": "m", "messages": asking(1), "stream": True, "max_tokens": 300}
    async with serving() as gateway:
        async with gateway.http.post(PATHS["chat"], json=body, headers=headers) as response:
            await response.content.readany()
            response.close()
        await until(lambda: sim.requests[0].disconnected)
        assert (await gateway.post("chat", headers, max_tokens=300)).status == 200
    [row] = await usage()
    assert (row["calls"], row["estimated"]) == (2, 1) and 0.3 < row["cost"] < 0.6


@pytest.mark.parametrize("limit", ["--budget=0.7", "--rpm=2"])
async def test_a_keys_limits_cover_the_routes_that_it_calls(sim, limit):
    route = {"from": {"uri": "rest:post:/ask", "steps": [{"to": endpoint(sim, maxTokens=300)}]}}
    await asyncio.to_thread(Path("ask.yaml").write_text, json.dumps([route]))
    headers = await key("team", limit)
    async with serving("ask.yaml") as gateway:
        responses = [await gateway.http.post("/ask", data="Hi", headers=headers) for _ in range(3)]
    assert [response.status for response in responses] == [200, 200, 429]
    assert int(responses[-1].headers["retry-after"]) >= 1
    [row] = await usage()
    assert (row["key"], row["cost"]) == ("team", pytest.approx(0.6))


async def test_a_client_that_leaves_before_any_output_pays_for_the_time_that_it_was_written_in(sim):
    sim.default = Answer("Late", delay=30)
    headers = await key("team", "--budget", "10")
    async with serving() as gateway:
        call = asyncio.create_task(gateway.post("chat", headers, max_tokens=10))
        await until(lambda: sim.requests)
        await asyncio.sleep(0.3)
        call.cancel()
        await until(lambda: sim.requests[0].disconnected)
    [row] = await usage()
    assert (row["output_tokens"], row["cost"]) == (10, pytest.approx(0.01))


@pytest.mark.parametrize("api", ["openai-responses", "gemini"])
async def test_a_budget_withholds_the_hosted_tool_that_codex_always_offers(sim, api):
    configure(f'm = "{sim.endpoint(api, "priced")}"')
    headers, search = await key("team", "--budget", "10"), [{"type": "web_search"}]
    among_the_input = [{"type": "additional_tools", "role": "developer", "tools": search}, *CODEX["input"]]
    async with serving() as gateway:
        response = await gateway.post("responses", headers, **CODEX)
        for unbounded in ({"tools": search}, {"input": among_the_input}):
            assert (await gateway.post("responses", headers, **unbounded)).status == 403
    assert response.status == 200 and "tools.web_search" in response.dropped
    [sent] = sim.requests
    assert b"apply_patch" in sent.raw and b"web_search" not in sent.raw


@pytest.mark.parametrize("limit", ["--models=m", "--budget=10"])
async def test_a_provider_is_not_told_to_fall_back_to_a_model_that_the_key_may_not_use(sim, limit):
    headers = await key("team", limit)
    async with serving() as gateway:
        response = await gateway.post("chat", headers, models=["dearer"])
    assert (response.status, response.dropped) == (200, {"models"})
    assert "models" not in sim.requests[0].body


async def test_anthropics_fast_mode_is_reserved_and_charged_at_its_own_price(sim):
    configure(f'm = "{sim.endpoint("anthropic", "claude-opus-5")}"')
    reply = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
    for speed in ("standard", "fast"):
        body = json.dumps(reply | {"usage": {"output_tokens": 1000, "speed": speed}})
        sim.script(Verbatim(body, headers={"content-type": "application/json"}))
    team, tight = await key("team"), await key("tight", "--budget", "1")
    async with serving() as gateway:
        responses = [await gateway.post("messages", team, speed=speed) for speed in ("standard", "fast")]
        standard, fast = (float(each.headers["x-cameleer-cost"]) for each in responses)
        assert fast >= 2 * standard > 0
        tokens = int(900 / standard)
        assert (await gateway.post("messages", tight, max_tokens=tokens, speed="fast")).status == 429
        assert (await gateway.post("messages", tight, max_tokens=tokens)).status == 200


async def test_a_budget_pays_for_embeddings_and_the_simulator_and_names_an_absurd_limit(sim):
    headers = await key("team", "--budget", "1")
    async with serving() as gateway:
        embedded = await gateway.http.post(
            "/v1/embeddings", json={"model": "m", "input": "Hi"}, headers=headers
        )
        free = await gateway.post("chat", headers, model="simulator/demo")
        absurd = await gateway.post("chat", headers, max_tokens=10**400)
    assert (embedded.status, free.status, absurd.status) == (200, 200, 400)
    assert not any(row["unpriced"] for row in await usage())


async def test_an_ordinary_pdf_fits_an_ordinary_token_rate(sim):
    pdf = "data:application/pdf;base64," + base64.b64encode(b"%PDF-1.4" + bytes(500_000)).decode()
    messages = [
        {"role": "user", "content": [{"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}}]}
    ]
    headers = await key("team", "--tpm", "200000")
    async with serving() as gateway:
        assert (await gateway.post("chat", headers, messages=messages)).status == 200


PICTURE = "https://example.com/a.png"
WITH_A_PICTURE = {
    "chat": {
        "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]}]
    },
    "responses": {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": PICTURE}]}]},
    "messages": {
        "messages": [
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "a",
                        "content": [{"type": "image", "source": {"type": "url", "url": PICTURE}}],
                    }
                ],
            }
        ]
    },
}


@pytest.mark.parametrize("form", FORMATS)
def test_a_picture_is_reserved_for_however_its_json_is_spelled(form):
    client = {"chat": ChatAsked, "responses": ResponsesAsked, "messages": MessagesAsked}[form]
    plain = json.dumps({"model": "m", "max_tokens": 5} | WITH_A_PICTURE[form])
    for body in (plain, plain.replace("url", "ur\\u006c").replace("image", "imag\\u0065")):
        assert bounds_of(client(body.encode(), []).request).input_tokens > IMAGE_TOKENS


async def test_a_call_that_never_connected_costs_nothing():
    # A listener whose queue is full lets no further connection be made.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        url = f"http://127.0.0.1:{full.getsockname()[1]}/v1"
        options = f"provider=custom&model=priced&baseUrl={url}&connectTimeout=100&readTimeout=2s&maxRetries=0"
        configure(f'm = "llm:chat-completion?{options}"')
        async with serving() as gateway:
            assert (await gateway.post("chat")).status == 504
    [row] = await usage()
    assert (row["failures"], row["input_tokens"]) == (1, 0)


async def test_a_call_that_timed_out_pays_for_what_may_have_been_written(sim):
    sim.default = Answer("Late", delay=20)
    configure(f'm = "{endpoint(sim, readTimeout=300, maxRetries=0)}"')
    async with serving() as gateway:
        assert (await gateway.post("chat", max_tokens=10)).status == 504
    [row] = await usage()
    assert (row["output_tokens"], row["estimated"]) == (10, 1)


def reply_with(**fields):
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    return Verbatim(json.dumps({"choices": [choice]} | fields), headers={"content-type": "application/json"})


async def test_a_negative_stated_cost_does_not_refill_a_budget(sim):
    configure(f'm = "{endpoint(sim, "openai/gpt-4.1", provider="openrouter")}"')
    team = await key("team", "--budget", "0.01")
    sim.default = reply_with(usage={"prompt_tokens": 1, "completion_tokens": 900, "cost": -5})
    async with serving() as served:
        assert [(await served.post("chat", team, max_tokens=900)).status for _ in range(2)] == [200, 429]


async def test_measuring_a_request_drops_nothing_from_it(sim):
    configure(f'm = "{endpoint(sim)}"')
    team, sim.default = await key("team"), reply_with()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    async with serving() as served:
        response = await served.post("chat", team, messages=[{"role": "user", "content": [image]}], user="u")
    assert (response.headers["x-cameleer-usage"], sim.requests[0].body["user"]) == ("estimated", "u")
    assert "x-cameleer-dropped" not in response.headers
