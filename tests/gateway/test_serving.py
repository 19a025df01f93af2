import asyncio
import json
import socket
from pathlib import Path

import openai
import pytest

from cameleer_llm import ConfigError
from cameleer_llm.testing import Answer, Fault
from tests.gateway.keyed import configure, endpoint, key, serving, until, usage
from tests.gateway.sdks import FORMATS, HI, PATHS, gateway


def down(model):
    return lambda request: Fault(503) if request.model == model else "Hello"


async def test_a_group_rests_the_endpoint_that_fails(sim):
    sim.default = down("bad")
    configure(f'm = {{ endpoints = ["{endpoint(sim, "bad")}", "{endpoint(sim, "good")}"] }}')
    async with serving() as served:
        for number in range(20):
            response = await served.post("chat", messages=[{"role": "user", "content": f"Q{number}"}])
            assert response.status == 200
    assert 1 <= sum(request.model == "bad" for request in sim.requests) <= 2


async def test_a_fallback_serves_only_keys_that_may_use_it(sim):
    sim.default = down("bad")
    first = endpoint(sim, "bad", maxRetries=0)
    configure(f'spare = "{endpoint(sim, "good")}"\nm = {{ endpoints = ["{first}"], fallbacks = ["spare"] }}')
    wide, narrow = await key("wide"), await key("narrow", "--models", "m")
    async with serving() as served:
        assert (await served.post("chat", narrow)).status >= 500
        assert [request.model for request in sim.requests] == ["bad"]
        response = await served.post("chat", wide)
    assert (response.status, response.headers["x-cameleer-attempts"]) == (200, "2")
    assert response.headers["x-cameleer-model"].endswith("good")


async def test_a_mistyped_fallback_stops_the_start(sim):
    configure(f'spare = "{endpoint(sim)}"\nm = {{ endpoints = ["{endpoint(sim)}"], fallbacks = ["spar"] }}')
    with pytest.raises(ConfigError, match="Did you mean 'spare'"):
        async with serving():
            pass


@pytest.mark.parametrize("answer", [Answer("Late", delay=20), Answer("word " * 200, chunk_delay=0.1)])
async def test_a_hang_up_ends_the_providers_call_and_is_counted(sim, answer):
    sim.default = answer
    configure(f'm = "{endpoint(sim)}"')
    async with serving() as served:
        call = asyncio.create_task(served.post("chat", stream=True))
        await until(lambda: sim.requests)
        await asyncio.sleep(0.3)
        call.cancel()
        await until(lambda: sim.requests[0].disconnected)
    [row] = await usage()
    assert (row["calls"], row["estimated"]) == (1, 1)


async def test_a_model_that_points_at_the_gateway_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    configure(f'm = "llm:chat-completion?provider=custom&model=m&baseUrl=http://127.0.0.1:{port}/v1"')
    async with serving(port=port) as served, asyncio.timeout(10):
        response = await served.post("chat")
    assert response.status >= 500 and b"the gateway itself" in response.raw


@pytest.mark.parametrize("form", FORMATS)
async def test_bad_requests_and_the_operators_bad_key(sim, form):
    sim.default = Fault(401)
    async with gateway(m=endpoint(sim)) as served:
        assert (await served.http.post(PATHS[form], data=b"{")).status == 400
        assert (await served.http.get(PATHS[form])).status == 405
        assert (await served.post(form, model=endpoint(sim))).status == 404
        assert (await served.post(form, model="openai/x?baseUrl=" + sim.url)).status == 404
        assert not sim.requests
        assert (await served.post(form)).status == 502


async def test_embeddings_and_token_counts(sim):
    async with gateway(m=endpoint(sim)) as served:
        async with openai.AsyncOpenAI(base_url=f"{served.url}/v1", api_key="unused") as client:
            packed = await client.embeddings.create(model="m", input=["a", "b"])
            plain = await client.embeddings.create(model="m", input=["a", "b"], encoding_format="float")
        counted = await served.http.post("/v1/messages/count_tokens", json={"model": "m", "messages": HI})
        assert json.loads(await counted.read())["input_tokens"] > 0
    assert packed.data[1].embedding == pytest.approx(plain.data[1].embedding, abs=1e-6)
    assert plain.data[0].embedding != plain.data[1].embedding


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_route_answers_as_a_model(sim, streamed):
    sim.default = "A camel is an animal."
    route = {"from": {"uri": "direct:support", "steps": [{"to": endpoint(sim)}]}}
    await asyncio.to_thread(Path("support.yaml").write_text, json.dumps([route]))
    async with gateway("support.yaml", support="direct:support") as served:
        for sdk in served.sdks.values():
            assert (await sdk.ask("support", streamed=streamed)).text == "A camel is an animal."
