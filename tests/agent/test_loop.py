import asyncio
import dataclasses
import enum
import re
import threading
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest

from cameleer_llm import (
    Agent,
    ConfigError,
    Image,
    Message,
    Model,
    Outcome,
    Reply,
    RunError,
    Text,
    ToolCall,
    ToolContext,
    tool,
)
from cameleer_llm.agent.outcomes import MAX_RESULT_CHARS, ToolOutput
from cameleer_llm.core.history import trim_history
from cameleer_llm.testing import Answer, Fault
from tests.agent.common import REFUND, Payments, calling, results
from tests.models.common import APIS, PNG, until


@tool(read_only=True)
async def weather(city: str) -> dict:
    """Today's weather."""
    return {"city": city, "sky": "clear"}


OSLO = ("weather", {"city": "Oslo"})


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("streamed", [False, True])
async def test_the_loop_runs_on_every_provider(sim, agent, api, streamed):
    first = Answer("Looking. ", reasoning="Hm", tool_calls=[OSLO, REFUND], input_tokens=10, output_tokens=5)
    sim.script(first, Answer("All done", input_tokens=30, output_tokens=2))
    payments = Payments()
    support = agent(weather, payments.tool(), model=sim.endpoint(api), system="Be brief.")
    if streamed:
        async with support.stream("Go") as stream:
            events = [event async for event in stream]
        run = stream.run
        assert sorted(event.tool for event in events if isinstance(event, Outcome)) == ["refund", "weather"]
        assert (
            "".join(event.text for event in events if type(event).__name__ == "TextDelta")
            == "Looking. All done"
        )
    else:
        run = await support.run("Go")
    assert (run.status, run.text, run.usage.total_tokens, payments.refunds) == (
        "completed",
        "All done",
        47,
        [("EU-1", 10)],
    )
    assert [message.role for message in run.messages] == ["user", "assistant", "tool", "tool", "assistant"]
    assert all(each in sim.requests[1].raw for each in (b"clear", b"r-1", b"Be brief."))


async def test_calls_run_together_and_their_results_keep_the_calls_order(sim, agent):
    meeting = threading.Barrier(12, timeout=5)

    def wait(number: int) -> int:
        meeting.wait()
        threading.Event().wait((12 - number) / 200)
        return number

    sim.script(calling(*(("wait", {"number": n}) for n in range(12))))
    assert [result.text for result in results(await agent(wait).run("Go"))] == list(map(str, range(12)))


async def test_calls_in_order_stop_at_one_that_waits(sim, agent):
    payments = Payments()
    sim.script(calling(("refund", {"order_id": "A", "amount": 900}), REFUND))
    support = agent(payments.tool(approval=lambda amount: amount > 200), parallel_tools=False)
    run = await support.run("Go")
    assert payments.refunds == []
    await support.approve(run.pending[0].id)
    await support.resume(run.id)
    assert payments.refunds == [("A", 900), ("EU-1", 10)]


async def test_tools_go_in_a_fixed_order_and_a_forced_call_only_once(sim, agent):
    sim.script(calling(OSLO))
    await agent(weather, Payments().tool(), tool_choice="weather").run("Go")
    assert [[each["name"] for each in r.body["tools"]] for r in sim.requests] == [["refund", "weather"]] * 2
    assert [r.body["tool_choice"]["type"] for r in sim.requests] == ["tool", "auto"]


async def test_a_failed_turn_is_retried_alone_and_a_failed_run_resumes(sim, agent):
    payments = Payments()
    sim.script(calling(REFUND), Fault(503), Fault(503), Fault(503), "Done")
    support = agent(payments.tool())
    failed = await support.run("Go")
    assert (failed.status, failed.exception.status) == ("failed", 503) and "All 3 attempts" in failed.error
    assert ((await support.resume(failed.id)).text, len(payments.refunds), sim.count) == ("Done", 1, 5)


async def test_a_conversation_goes_on(sim, agent):
    sim.script(calling(OSLO), "Clear", "Still clear")
    support = agent(weather)
    first = await support.run("Weather?")
    second = await support.run("And now?", history=first.messages)
    assert (second.text, second.messages[:4], len(sim.requests[2].body["messages"])) == (
        "Still clear",
        first.messages,
        5,
    )
    with pytest.raises(RunError, match="calls with no results"):
        await support.run("More", history=first.messages[:2])


@dataclasses.dataclass
class Verdict:
    approved: bool


async def test_typed_output_is_asked_for_again_until_it_fits(sim, agent):
    sim.script(calling(OSLO), "Yes!", '{"approved": "maybe"}', '{"approved": true}')
    run = await agent(weather, output=Verdict).run("Go", run_id="typed")
    assert run.output == Verdict(True) and b"Expected `bool`" in sim.requests[3].raw
    assert (await agent(weather, output=Verdict).resume("typed")).output == Verdict(True)
    sim.default = "No"
    failed = await agent(output_retries=1).run("Go", output=Verdict)
    assert (failed.status, len(failed.turns)) == ("failed", 2) and "does not fit Verdict" in failed.error


@pytest.mark.parametrize(
    ("limit", "turns"), [({"max_turns": 3}, 3), ({"max_total_tokens": 2000}, 2), ({"max_cost": 0.004}, 3)]
)
async def test_a_limit_stops_the_run_before_an_effect_that_no_turn_would_see(sim, agent, limit, turns):
    payments = Payments()
    sim.default = Answer(tool_calls=[REFUND], input_tokens=1000, output_tokens=100)
    model = sim.endpoint("anthropic", "claude-haiku-4-5")
    run = await agent(payments.tool(), model=model, **limit).run("Go")
    assert (run.status, sim.count, len(payments.refunds)) == ("failed", turns, turns - 1)
    assert next(iter(limit)) in run.error and run.cost == pytest.approx(0.0015 * turns)
    await agent(payments.tool(), model=model, **limit).resume(run.id)
    assert len(payments.refunds) == turns - 1
    sim.default = "Done"
    assert (await agent(payments.tool(), model=model).resume(run.id)).status == "completed"


async def test_a_cost_limit_needs_a_price(sim, agent):
    sim.script(calling(OSLO))
    assert "no known price" in (await agent(weather, max_cost=1).run("Go")).error


async def test_a_time_limit_cuts_a_model_turn(sim, agent):
    sim.script(Answer(delay=30))
    assert "max_time" in (await agent(max_time=0.2).run("Go")).error
    await until(lambda: sim.requests[0].disconnected)


@pytest.mark.parametrize("finish", ["content_filter", "length"])
async def test_a_run_with_no_answer_has_failed_and_can_be_tried_again(sim, agent, finish):
    sim.script(Answer("", finish=finish), "An answer")
    run = await agent().run("Go", run_id="empty")
    assert run.status == "failed" and finish in run.error
    assert (await agent().resume("empty")).text == "An answer"


async def test_trimming_keeps_the_prompt_and_each_call_with_its_result(sim, agent):
    sim.script(*(calling(OSLO, ("weather", {"city": f"C{n}"})) for n in range(5)), "Done")
    run = await agent(weather, max_history_messages=8).run(
        "The prompt", history=["Old", Message.assistant("Older")]
    )
    last = sim.requests[-1].raw
    assert (run.status, len(run.messages), set(re.findall(rb"C\d", last))) == (
        "completed",
        19,
        {b"C3", b"C4"},
    )
    assert b"The prompt" in last and b"Old" not in last


@pytest.mark.parametrize("limit", range(1, 12))
def test_any_trim_is_a_valid_conversation(limit):
    turn = [
        Message.user("Q"),
        Message.assistant(ToolCall("1", "f")),
        Message.tool("1", "R"),
        Message.assistant("A"),
    ]
    roles = "".join(message.role[0] for message in trim_history([Message.system("S"), *turn * 3], limit, 0))
    assert re.fullmatch(r"s(u(at)?a)+", roles) and len(roles) <= max(limit, 3)


# Bad calls


async def test_bad_calls_go_back_to_the_model_and_nothing_runs(sim, agent):
    payments = Payments()
    bad = [("refund", {"order_id": 4411, "extra": 1}), ("refunds", {}), ("refund", '{"order_id": "EU')]
    sim.script(calling(*bad), Answer(tool_calls=[REFUND], finish="length"), "Sorry")
    run = await agent(payments.tool(), model=sim.endpoint("openai-chat")).run("Go")
    invalid, unknown, broken, cut = (result.text for result in results(run))
    assert all(word in invalid for word in ("/order_id", '"amount" is a required', "'extra'"))
    assert "Did you mean 'refund'" in unknown and "not a JSON object" in broken and "cut short" in cut
    assert (run.status, payments.refunds, {result.is_error for result in results(run)}) == (
        "completed",
        [],
        {True},
    )


async def test_a_read_only_failure_goes_to_the_model_without_its_text(sim, agent):
    def look_up() -> str:
        raise KeyError("a password")

    sim.script(calling(("look_up", {})))
    run = await agent(tool(look_up, read_only=True)).run("Go")
    assert (run.status, results(run)[0].text) == ("completed", "The tool failed with KeyError.")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "Done."),
        (Verdict(True), '{"approved":true}'),
        ({1: 2j}, '{"1":"2j"}'),
        ("a\ud800", "a?"),
        (["A", Image(PNG, "image/png")], "A"),
    ],
)
async def test_any_result_can_be_recorded(sim, agent, value, expected):
    sim.script(calling(("act", {})))
    await agent(tool(lambda: value, name="act")).run("Go", run_id="any")
    assert results(await agent().resume("any"))[0].text == expected


# @tool


class Size(enum.Enum):
    SMALL = "small"


class Address(TypedDict):
    street: str


class Line(msgspec.Struct):
    sku: str
    size: Size


class Customer(pydantic.BaseModel):
    email: str

    @pydantic.field_validator("email")
    @classmethod
    def has_an_at(cls, email):
        assert "@" in email, "needs an @"
        return email


def place_order(
    customer: Customer,
    lines: list[Line],
    verdict: Verdict,
    call: ToolContext,
    to: Address | None = None,
    count: Annotated[int, msgspec.Meta(ge=1), "How many"] = 1,
    speed: Literal["slow", "fast"] = "slow",
):
    """Places an order.

    Args:
        customer: Who pays.
    """
    return repr((customer, lines, verdict, to, count, speed, call.context, call.deps))


async def test_a_schema_comes_from_hints_and_the_docstring_and_arguments_arrive_typed(sim, agent):
    good = {
        "customer": {"email": "a@b"},
        "lines": [{"sku": "T", "size": "small"}],
        "verdict": {"approved": True},
    }
    sim.script(calling(("place_order", good), ("place_order", good | {"customer": {"email": "a"}})))
    run = await agent(place_order).run("Go", context={"user": "u1"}, deps=[1j])
    (spec,) = sim.requests[0].body["tools"]
    properties = spec["input_schema"]["properties"]
    assert (spec["description"], spec["input_schema"]["required"]) == (
        "Places an order.",
        ["customer", "lines", "verdict"],
    )
    assert properties["count"] == {"type": "integer", "minimum": 1, "description": "How many", "default": 1}
    assert properties["customer"]["description"] == "Who pays." and "call" not in properties
    typed = (
        Customer(email="a@b"),
        [Line("T", Size.SMALL)],
        Verdict(True),
        None,
        1,
        "slow",
        {"user": "u1"},
        [1j],
    )
    assert results(run)[0].text == repr(typed) and "needs an @" in results(run)[1].text


async def test_a_tool_is_still_a_function_and_a_model_takes_it(sim):
    await Model(sim.endpoint("openai-chat")).complete("Hi", tools=[weather])
    assert sim.requests[0].body["tools"][0]["function"]["description"] == "Today's weather."
    assert (await weather("Oslo"))["sky"] == "clear"


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: Payments().tool(key="orderid"), "Did you mean 'order_id'"),
        (lambda: Payments().tool(readonly=True), "Did you mean 'read_only'"),
        (lambda: Payments().tool(read_only=True, key="order_id"), "no use for a key"),
        (lambda: Payments().tool(approval=lambda total: total > 1), "takes 'total'"),
        (lambda: tool(lambda: 1), "cannot name a tool"),
        (lambda: tool(lambda *items: 1, name="f"), "only named arguments"),
        (lambda: Agent("groq/m", tools=[Payments().tool(), Payments().tool()]), "Two tools"),
        (lambda: tool("refund"), r"@tool\(name="),
        (lambda: Agent("groq/m", max_turn=1), "Did you mean 'max_turns'"),
        (lambda: Agent("groq/m", tools=[{"type": "function", "function": {"name": "f"}}]), "that it can run"),
    ],
)
def test_mistakes_are_found_where_they_are_made(build, complaint):
    with pytest.raises(ConfigError, match=complaint):
        build()


@pytest.mark.parametrize("needs_price", [{"max_cost": 1}, {}])
async def test_the_price_list_is_loaded_off_the_event_loop(sim, agent, monkeypatch, needs_price):
    threads = []
    monkeypatch.setattr("cameleer_llm.agent.run._vendors_priced", set())
    monkeypatch.setattr(Reply, "cost", property(lambda _: threads.append(threading.current_thread()) or 0.25))
    sim.script(calling(REFUND), "Done")
    assert (await agent(Payments().tool(), **needs_price).run("Go")).cost == 0.5
    assert threads[0] is not threading.current_thread()


def test_text_among_a_results_parts_is_cut_and_mended_like_any_other():
    output = ToolOutput.of(
        [Text("\ud83d" + "x" * MAX_RESULT_CHARS, cache_control={}), Image(PNG, "image/png")]
    )
    text, image = ToolOutput.load(output.dump()).content
    assert text.text.startswith("?x") and text.text.endswith("characters.]")
    assert (text.cache_control, image.data) == ({}, PNG)


def test_everything_works_without_await(sim):
    payments = Payments()
    sim.script(calling(REFUND), "Done")
    with Agent(sim.endpoint("gemini"), tools=[payments.tool(approval=True)]) as support:
        run = support.run_sync("Go")
        support.approve_sync(run.pending[0].id)
        assert (support.resume_sync(run.id).text, len(payments.refunds)) == ("Done", 1)


async def test_leaving_a_stream_stops_the_run_and_frees_it_at_once(sim, agent):
    sim.script(Answer("Endless", then="stall"), "Done")
    async with agent().stream("Go", run_id="left") as stream:
        await anext(stream.text())
    await until(lambda: sim.requests[0].disconnected)
    assert (await asyncio.wait_for(agent().resume("left"), 5)).text == "Done"
