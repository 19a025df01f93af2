"""An endpoint's own `jsonSchema` shapes the answers that the gateway and batches get from it."""

import json

import pytest

from cameleer_llm.testing import Fault
from tests.gateway.sdks import FORMATS, HI, OWN_API, SDK_ERRORS, gateway

SCHEMA = json.dumps({"type": "object", "properties": {"humps": {"type": "integer"}}, "required": ["humps"]})


@pytest.mark.parametrize("form", FORMATS)
async def test_it_is_asked_for_and_checked_in_the_clients_own_format(sim, form):
    async with gateway(m=sim.endpoint(OWN_API[form], json_schema=SCHEMA, max_retries=0)) as served:
        for streamed in (False, True):
            sim.script('{"humps": 2}')
            assert (await served.sdks[form].ask("m", HI, streamed)).text == '{"humps": 2}'
            assert b"humps" in sim.requests[-1].raw
        sim.default = "Two."
        with pytest.raises(SDK_ERRORS):
            await served.sdks[form].ask("m")


async def test_a_fallback_is_asked_for_it_and_a_clients_own_format_wins(sim):
    spare = sim.endpoint("gemini")
    first = sim.endpoint("openai-chat", json_schema=SCHEMA, max_retries=0, fallback_models=spare)
    sim.script(Fault(503), '{"humps": 2}', "{}")
    async with gateway(m=first) as served:
        await served.sdks["chat"].ask("m")
        await served.sdks["chat"].ask("m", response_format={"type": "json_object"})
    assert [b"humps" in request.raw for request in sim.requests] == [True, True, False]
