"""Every client format against every provider API, through the official SDKs."""

import pytest

from cameleer_llm.testing import Answer
from tests.gateway.sdks import APIS, FORMATS, HI, gateway

CALLS = [("weather", {"city": "Zürich"}), ("weather", {"city": "读"})]
# Models for which the simulator insists on a signature.
MODELS = {"gemini": "gemini-3-pro", "vertex": "gemini-3-pro", "anthropic": "claude-opus-5-5"}
# Where each API has the reasoning of an earlier turn.
SIGNED = {
    "openai-responses": b'"encrypted_content"',
    "anthropic": b'"signature"',
    "gemini": b'"thoughtSignature"',
    "vertex": b'"thoughtSignature"',
    "bedrock": b'"signature"',
    "ollama": b'"thinking":"Two cities."',
}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("form", FORMATS)
async def test_a_tool_conversation_with_reasoning_plain_and_streamed(sim, form, api):
    async with gateway(m=sim.endpoint(api, MODELS.get(api, "sim-model"))) as served:
        await converse(sim, served.sdks[form], form, api, streamed=False)
        await converse(sim, served.sdks[form], form, api, streamed=True)


async def converse(sim, sdk, form, api, streamed):
    sim.requests.clear()
    cached = 0 if api == "ollama" else 30
    usage = {"input_tokens": 100, "output_tokens": 40, "cache_read_tokens": cached}
    sim.script(
        Answer("Let me look.", reasoning="Two cities.", tool_calls=CALLS, **usage),
        Answer("Both are sunny.", reasoning="Done."),
    )
    first = await sdk.ask("m", HI, streamed, tools=sdk.tools)
    second = await sdk.ask("m", [*HI, *first.echo, *sdk.results(first)], streamed, tools=sdk.tools)

    assert (first.text, first.reasoning, first.finish) == ("Let me look.", "Two cities.", "tool_calls")
    assert [call[1:] for call in first.calls] == CALLS
    assert first.usage == (100, 40, cached, 0)
    assert (second.text, second.finish) == ("Both are sunny.", "stop")
    assert [request.rejected for request in sim.requests] == [None, None]
    sent = sim.requests[1].raw
    assert sent.count(b"Sunny") == 2 and sent.count(b"Let me look.") == 1
    assert b"__cml" not in sent and b"c2tpcF90aG91Z2h0" not in sent  # Our token, and Google's placeholder.
    if api in SIGNED:
        assert SIGNED[api] in sent
    elif form != "chat":
        assert b'"reasoning_content":"Two cities."' in sent


@pytest.mark.parametrize("form", FORMATS)
async def test_a_conversation_moves_between_all_providers(sim, form):
    sim.default = Answer(reasoning="Hm.", tool_calls=CALLS)
    async with gateway(**{api: sim.endpoint(api) for api in APIS}) as served:
        sdk, history = served.sdks[form], list(HI)
        for number, api in enumerate(APIS * 2):
            turn = await sdk.ask(api, history, number % 3 == 0, tools=sdk.tools)
            history += [*turn.echo, *sdk.results(turn)]
    assert [request.rejected for request in sim.requests] == [None] * 2 * len(APIS)
    assert sim.requests[-1].raw.count(b"Sunny") == 2 * (2 * len(APIS) - 1)
