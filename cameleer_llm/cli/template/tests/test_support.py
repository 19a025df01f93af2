"""Run `pytest` in the project's folder. A scripted simulator plays the model, so it costs nothing."""

import asyncio
import json

from cameleer_llm import Runtime
from cameleer_llm.testing import Answer, Simulator


def refunding(amount):
    return Answer(tool_calls=[("refund", {"order_id": "EU-4411", "amount": amount})])


async def ask_support(*model_turns):
    with Simulator() as model:
        model.script(*model_turns)
        properties = {"llm.endpoint": model.endpoint("openai-chat")}
        async with Runtime("routes", store="memory:", properties=properties) as runtime:
            return await runtime.send("direct:support", "Please refund my order.")


def test_a_small_refund_is_paid_once_though_the_model_asks_twice(capsys):
    reply = asyncio.run(ask_support(refunding(40), refunding(40), "It is refunded."))
    assert reply.body == "It is refunded."
    assert capsys.readouterr().out.count("Paying") == 1


def test_a_large_refund_waits_for_a_person(capsys):
    reply = asyncio.run(ask_support(refunding(899)))
    assert [call["reason"] for call in json.loads(reply.body)["pending"]] == ["approval"]
    assert "Paying" not in capsys.readouterr().out
