"""A budget holds only if no provider bills more than was reserved. The recordings say what they did bill."""

import json

import pytest

from cameleer_llm.accounts.bounds import bounds_of
from cameleer_llm.providers.presets import Presets
from cameleer_llm.providers.target import read_endpoint, resolve
from cameleer_llm.server.gateway.clients.chat import ChatAsked
from cameleer_llm.server.gateway.clients.messages import MessagesAsked
from cameleer_llm.server.gateway.clients.responses import ResponsesAsked
from cameleer_llm.testing import Answer
from tests.gateway.keyed import configure, endpoint, key, serving
from tests.models.recorded import ADDRESSES, load


@pytest.mark.parametrize("client", [ChatAsked, ResponsesAsked, MessagesAsked])
def test_no_recorded_call_used_more_than_its_bound(shared, client):
    api, presets, checked, beyond = client.translation.api, Presets({}), 0, []
    for recording in load(shared, api):
        used, vendor, model = recording["expect"], recording["provider"], recording["model"] or "m"
        # Groq's compound models search by themselves. They have no listed price, so a budget refuses them.
        if "input_tokens" not in used or vendor == "other" or "compound" in model:
            continue
        body = json.dumps(
            {"model": model} | recording["request"]["body"], separators=",:", ensure_ascii=False
        )
        if (bounds := bounds_of(client(body.encode(), []).request)).unbounded_by:
            continue
        options = {"model": model, "base_url": "http://127.0.0.1:1", "api_key": "k"}
        if client is not MessagesAsked and vendor in set(presets.names()) - {"aws-bedrock", "azure-openai"}:
            options["provider"] = vendor
        preset = resolve(read_endpoint(ADDRESSES[api]).under(options), presets).preset
        most_output = (bounds.output_tokens or 10**9) * bounds.choices + preset.hidden_output_tokens
        checked += 1
        if (
            used["input_tokens"] > bounds.input_tokens + preset.hidden_input_tokens
            or used.get("output_tokens", 0) > most_output
        ):
            beyond.append(recording["id"])
    assert checked > 100 and beyond == []


async def test_a_prompt_that_the_vendor_adds_is_reserved_for_once_it_has_been_seen(sim):
    sim.default = Answer("Hello", input_tokens=400, output_tokens=1)
    configure(f'm = "{endpoint(sim, "wordy")}"\n[prices.wordy]\ninput = 1000\noutput = 0')
    headers = await key("team", "--budget", "1")
    async with serving() as gateway:
        assert [(await gateway.post("chat", headers)).status for _ in range(3)] == [200, 200, 429]
