"""`ai-tool:` routes, the `agent` step and `tags=`, with the sentences of the contract that are about routes."""

import asyncio
import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from cameleer_llm import Agent, ConfigError, Runtime, ToolContext, tool
from cameleer_llm.store import calls, runs
from cameleer_llm.testing import Answer, Fault
from tests.agent.common import REFUND, calling, once_then_done
from tests.engine.support import serve
from tests.models.common import APIS, CITY, PROJECT, until

PARAMETERS = {
    "parameter.order_id": "string",
    "parameter.order_id.required": True,
    "parameter.amount": "number",
    "tags": "shop",
}


def route(uri, *steps, parameters=None, **more):
    steps = [{"to": step} if isinstance(step, str) else step for step in steps]
    return {"route": {"from": {"uri": uri, "parameters": parameters or {}, "steps": steps}, **more}}


def say(text):
    return {"setBody": {"simple": text}}


def fail(kind="java.lang.IllegalStateException", message="It broke"):
    return {"throwException": {"exceptionType": kind, "message": message}}


class Shop:
    """Routes around a refund tool. What reaches `mock:NAME` is kept in `seen[NAME]`."""

    def __init__(self, sim):
        self.sim, self.seen, self.faults = sim, {"pay": [], "undo": [], "done": [], "after": []}, []
        self.model = sim.endpoint("anthropic", retry_delay=0, max_retries=0)

    def agent(self, **options):
        return {"agent": {"model": self.model, "tags": "shop", **options}}

    def refund(self, *steps, **options):
        steps = steps or ("mock:pay", say("Refunded ${header.order_id}"))
        return route("ai-tool:refund", *steps, parameters=PARAMETERS | options)

    def runtime(self, *items, **arguments):
        Path("routes.yaml").write_text(json.dumps(items))

        def recorder(name):
            async def record(exchange):
                await exchange.begin_effect()
                self.seen[name].append(exchange.snapshot())
                if name == "pay" and self.faults:
                    raise self.faults.pop(0)

            return record

        mocks = {f"mock:{name}": recorder(name) for name in self.seen}
        return Runtime("routes.yaml", mocks=mocks, properties={"camel.server.port": 0}, **arguments)

    def told(self):
        return self.sim.requests[-1].body["messages"][-1]["content"][0]["content"][0]["text"]


@pytest.fixture
def shop(sim):
    sim.default = once_then_done(REFUND)
    return Shop(sim)


async def ask(runtime, body="Go", **headers):
    return await runtime.send("direct:ask", body, headers=headers)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("streaming", [False, True])
async def test_tags_run_the_loop_on_any_model_endpoint(shop, sim, api, streaming):
    sim.script(
        Answer(tool_calls=[REFUND], input_tokens=5, output_tokens=1),
        Answer("All done", input_tokens=7, output_tokens=2),
    )
    async with shop.runtime(
        shop.refund(), route("direct:ask", sim.endpoint(api, tags="shop", streaming=streaming))
    ) as runtime:
        message = await ask(runtime)
    assert (message.body, len(shop.seen["pay"])) == ("All done", 1) and b"Refunded EU-1" in sim.requests[
        1
    ].raw
    names = ("AgenticTotalTokens", "TotalTokens", "ToolIterations", "McpToolCalls")
    assert [message.headers[f"CamelOpenAI{name}"] for name in names] == [15, 9, 1, ["refund"]]


async def test_a_tool_gets_arguments_variables_and_properties_but_no_headers_of_its_caller(shop):
    state = [
        {"setVariable": {"name": "user", "constant": "u1"}},
        {"setProperty": {"name": "shop", "constant": "s1"}},
    ]
    async with shop.runtime(
        shop.refund(), route("direct:ask", *state, shop.agent(system="Rules"))
    ) as runtime:
        await ask(runtime, Authorization="secret")
    (call,) = shop.seen["pay"]
    properties = {"shop": "s1", "CamelToEndpoint": "mock:pay"}
    assert (call.variables, call.properties, call.body) == ({"user": "u1"}, properties, None)
    assert set(call.headers) == {"order_id", "amount", "CamelAiToolCallId", "CamelAiToolConversationId"}
    assert shop.sim.requests[0].body["tools"][0]["input_schema"] == {
        "type": "object",
        "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}},
        "required": ["order_id"],
        "additionalProperties": False,
    }


async def test_a_timeout_of_zero_is_none(shop):
    tool = shop.refund({"delay": "10ms"}, say("Refunded"), timeout=0)
    async with shop.runtime(tool, route("direct:ask", shop.agent())) as runtime:
        assert ((await ask(runtime)).body, shop.told()) == ("Done", "Refunded")


async def test_a_run_with_only_read_only_tools_touches_no_disk(shop):
    async with shop.runtime(shop.refund(readOnlyHint=True), route("direct:ask", shop.agent())) as runtime:
        assert (await ask(runtime)).body == "Done"
    assert not Path(".cameleer").exists()


async def test_python_agents_use_route_tools_and_routes_use_python_tools(shop, sim):
    @tool(tags="shop", read_only=True)
    def whoami(call: ToolContext) -> str:
        return call.context["user"]

    sim.default = once_then_done(REFUND, ("whoami", {}))
    steps = [{"setVariable": {"name": "user", "constant": "from-the-route"}}, shop.agent()]
    async with shop.runtime(shop.refund(), route("direct:ask", *steps), tools=[whoami]) as runtime:
        await ask(runtime)
        assert b"from-the-route" in sim.requests[-1].raw
        async with Agent(shop.model, tools=runtime.tools("shop")) as agent:
            await agent.run("Go", context={"user": "from-python"})
    assert [call.variables["user"] for call in shop.seen["pay"]] == ["from-the-route", "from-python"]


@pytest.mark.parametrize(("values", "effects"), [(["a", "a"], 1), (["a", "b"], 2), ([{1}, {1}], 2)])
async def test_the_calling_exchanges_variables_are_part_of_the_scope_and_live_state_is_its_own(
    shop, values, effects
):
    steps = [
        {"setVariable": {"name": "user", "header": "user"}},
        shop.agent(parameters={"responseCache": "exact"}),
    ]
    async with shop.runtime(shop.refund(), route("direct:ask", *steps)) as runtime:
        for value in values:
            await ask(runtime, user=value)
    assert [call.variables["user"] for call in shop.seen["pay"]] == values[:effects]


@pytest.mark.parametrize("key", ["order_id", "refund-${header.order_id}"])
async def test_a_route_tool_declares_a_key(shop, key):
    async with shop.runtime(shop.refund(idempotencyKey=key), route("direct:ask", shop.agent())) as runtime:
        await asyncio.gather(*(ask(runtime, f"Go {n}") for n in range(10)))
    assert len(shop.seen["pay"]) == 1


def saga(*steps):
    return {"saga": {"compensation": "mock:undo", "steps": [{"to": "mock:pay"}, *steps]}}


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        ([fail()], "It broke. Nothing was changed."),
        ([saga(fail())], "It broke. Nothing was changed."),
        (["mock:pay", fail("cameleer_llm.ToolError", "Declined")], "Declined"),
        (["mock:pay", fail()], None),
        ([saga(), fail()], None),
        (["mock:pay", saga(fail())], None),
        ([{"wireTap": "mock:pay"}, fail()], None),
    ],
)
async def test_a_route_tools_failure_that_was_fully_compensated_or_came_before_any_effect_goes_to_the_model(
    shop, steps, told
):
    async with shop.runtime(shop.refund(*steps), route("direct:ask", shop.agent())) as runtime:
        message = await ask(runtime)
    if told:
        assert (message.body, shop.told()) == ("Done", told)
    else:
        assert json.loads(message.body)["pending"][0]["reason"] == "unknown"


@pytest.mark.parametrize(
    ("finding", "tries", "status"),
    [
        (say("It went out"), 1, "completed"),
        (fail("cameleer_llm.ToolError"), 2, "completed"),
        (fail(), 1, "waiting"),
    ],
)
async def test_a_reconcile_route_decides(shop, finding, tries, status):
    shop.faults.append(ConnectionError())
    routes = (
        shop.refund(reconcile="direct:find"),
        route("direct:find", finding),
        route("direct:ask", shop.agent()),
    )
    async with shop.runtime(*routes) as runtime:
        assert ((await ask(runtime)).headers["CamelAiRunStatus"], len(shop.seen["pay"])) == (status, tries)


async def test_a_compensation_route_undoes_a_route_tool(shop):
    async with (
        shop.runtime(shop.refund(compensation="mock:undo")) as runtime,
        Agent(shop.model, tools=runtime.tools("shop")) as agent,
    ):
        assert (await agent.rollback((await agent.run("Go")).id)).rolled_back
    assert [(each.headers["order_id"], each.body) for each in shop.seen["undo"]] == [
        ("EU-1", "Refunded EU-1")
    ]


@pytest.mark.parametrize("where", ["in the agent", "after it"])
async def test_a_redelivered_step_resumes_its_run(shop, sim, where):
    handler = {"defaultErrorHandler": {"redeliveryPolicy": {"maximumRedeliveries": 2, "redeliveryDelay": 1}}}
    flaky = {"filter": {"simple": "${header.CamelRedeliveryCounter} == null", "steps": [fail()]}}
    if where == "in the agent":
        sim.script(calling(REFUND), Fault(503))
    inner = route("direct:inner", shop.agent(), flaky, errorHandler={"noErrorHandler": {}})
    async with shop.runtime(
        shop.refund(), inner, route("direct:ask", "direct:inner", errorHandler=handler)
    ) as runtime:
        assert (await ask(runtime)).body == "Done"
    assert (len(shop.seen["pay"]), sim.count) == (1, 3 if where == "in the agent" else 2)


async def test_each_round_of_a_loop_and_part_of_a_split_is_a_run_of_its_own(shop):
    loop = {"loop": {"constant": 2, "steps": [say("Same"), shop.agent()]}}
    split = {"split": {"simple": "${body}", "parallelProcessing": True, "steps": [loop]}}
    async with shop.runtime(shop.refund(), route("direct:ask", split)) as runtime:
        await ask(runtime, "a,b")
    assert len(shop.seen["pay"]) == 4


REST = {"rest": {"post": [{"path": "/ask", "to": "direct:ask"}]}}


async def test_over_http_idempotency_key_names_the_callers_run(shop):
    async with serve(shop.runtime(REST, shop.refund(), route("direct:ask", shop.agent()))) as client:
        sent = [("Go", "k1"), ("Go", "k1"), ("Other", "k1"), ("Go", "k2")]
        replies = [
            await client.post("/ask", data=text, headers={"Idempotency-Key": key}) for text, key in sent
        ]
    assert ([reply.status for reply in replies], len(shop.seen["pay"]), shop.sim.count) == (
        [200, 200, 409, 200],
        2,
        4,
    )


async def test_a_caller_with_no_key_cannot_take_the_name_of_a_keys_run(shop):
    runtime = shop.runtime(REST, shop.refund(), route("direct:ask", shop.agent()))
    async with serve(runtime) as client:
        await client.post("/ask", data="Go", headers={"Idempotency-Key": "team:k1"})
        names = await runtime.engine.store.run(lambda tx: tx.rows("SELECT id FROM runs"))
    assert names == [(":team:k1",)]


async def test_a_disconnect_never_cancels_a_started_effect_or_its_run(shop, sim):
    routes = (
        REST,
        shop.refund("mock:pay", {"delay": {"constant": 300}}, "mock:after"),
        route("direct:ask", shop.agent(), "mock:done"),
    )
    async with serve(shop.runtime(*routes)) as client:
        request = asyncio.ensure_future(client.post("/ask", data="Go"))
        await until(lambda: shop.seen["pay"])
        request.cancel()
        await until(lambda: shop.seen["done"])
    assert len(shop.seen["after"]) == 1


async def test_a_routes_http_writes_inside_a_tool_carry_a_key_of_their_own_stable_across_tries(shop):
    from aiohttp import web
    from aiohttp.test_utils import TestServer as LoopbackServer

    keys = []

    async def handle(request):
        keys.append(request.headers["Idempotency-Key"])
        return web.Response(status=503 if len(keys) == 2 else 200)

    app = web.Application()
    app.router.add_post("/", handle)
    async with LoopbackServer(app) as back_end:
        write = f"{back_end.make_url('/')}?httpMethod=POST"
        async with shop.runtime(
            shop.refund(write, write, idempotentHint=True), route("direct:ask", shop.agent())
        ) as runtime:
            assert (await ask(runtime)).body == "Done"
    assert keys[:2] == keys[2:] and keys[0] != keys[1]


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_waiting_run_ends_the_exchange_with_202_and_only_the_run_resumes(shop, streaming):
    step = shop.agent(
        onComplete="mock:done", runId="ticket-${header.ticket}", parameters={"streaming": streaming}
    )
    steps = [{"setVariable": {"name": "user", "constant": "u1"}}, step, "mock:after"]
    routes = REST, shop.refund(approval="${header.amount} > 5"), route("direct:ask", *steps)
    async with serve(shop.runtime(*routes)) as client:
        reply = await client.post("/ask?ticket=7", data="Go")
        waiting = await reply.json()
    assert (reply.status, waiting["id"], waiting["pending"][0]["arguments"]) == (202, "ticket-7", REFUND[1])
    async with shop.runtime(*routes) as restarted:
        await restarted.engine.store.run(calls.approve, waiting["pending"][0]["id"], "ana")
        await until(lambda: shop.seen["done"])
        await asyncio.sleep(0.6)
    (result,) = shop.seen["done"]
    assert (result.body, result.headers["CamelAiRunId"], result.variables) == (
        "Done",
        "ticket-7",
        {"user": "u1"},
    )
    assert (len(shop.seen["pay"]), shop.seen["after"], shop.sim.count) == (1, [], 2)


@pytest.mark.parametrize("approval", [False, True])
async def test_every_turns_thinking_is_stripped_from_a_stream_and_from_a_late_result(shop, sim, approval):
    sim.script(Answer("<think>a</think>Wait. ", tool_calls=[REFUND]), "<think>b</think>Done")
    step = shop.agent(onComplete="mock:done", parameters={"streaming": not approval, "stripThinking": True})
    async with shop.runtime(shop.refund(approval=approval), route("direct:ask", step)) as runtime:
        body = (await ask(runtime)).body
        if approval:
            await runtime.engine.store.run(calls.approve, json.loads(body)["pending"][0]["id"], "")
            await until(lambda: shop.seen["done"])
            body = shop.seen["done"][0].body
    assert body == ("Done" if approval else "Wait. Done")


async def test_a_run_of_an_endpoint_that_no_route_names_goes_on_after_approval(shop):
    async with shop.runtime(shop.refund(approval=True)) as runtime:
        waiting = json.loads((await runtime.send(f"{shop.model}&tags=shop&onComplete=mock:done", "Go")).body)
        await runtime.engine.store.run(calls.approve, waiting["pending"][0]["id"], "")
        await until(lambda: shop.seen["done"])
    assert (shop.seen["done"][0].body, len(shop.seen["pay"])) == ("Done", 1)


async def test_a_run_that_fails_after_waiting_is_reported_and_can_be_retried(shop, sim):
    sim.script(calling(REFUND), Fault(503, "Down"))
    async with shop.runtime(
        shop.refund(approval=True), route("direct:ask", shop.agent(onComplete="mock:done"))
    ) as runtime:
        waiting, store = json.loads((await ask(runtime)).body), runtime.engine.store
        await store.run(calls.approve, waiting["pending"][0]["id"], "")
        await until(lambda: shop.seen["done"])
        await asyncio.sleep(0.1)
        await store.run(lambda tx: runs.request_resume(tx, runs.find(tx, waiting["id"])))
        await until(lambda: len(shop.seen["done"]) == 2)
    assert [each.headers["CamelAiRunStatus"] for each in shop.seen["done"]] == ["failed", "completed"]
    assert "Down" in shop.seen["done"][0].body and len(shop.seen["pay"]) == 1


async def test_the_steps_other_options(shop, sim, monkeypatch):
    Path("cameleer.toml").write_text(f'[providers.acme]\nbase_url = "{sim.url}"\napi = "anthropic"')
    sim.script("No", '{"city": "Oslo"}', calling(REFUND), calling(REFUND), calling(REFUND), calling(REFUND))
    routes = [
        route("direct:typed", {"agent": {"model": "acme/big:1", "outputSchema": json.dumps(CITY)}}),
        route("direct:limited", shop.agent(maxTurns=1)),
        route("direct:manual", f"{shop.model}&tags=shop&autoToolExecution=false"),
        route("direct:ask", shop.agent()),
    ]
    async with shop.runtime(shop.refund(returnDirect=True), *routes) as runtime:
        assert ((await runtime.send("direct:typed", "Go")).body, sim.requests[0].model) == (
            '{"city": "Oslo"}',
            "big:1",
        )
        with pytest.raises(Exception, match="max_turns"):
            await runtime.send("direct:limited", "Go")
        assert (await runtime.send("direct:manual", "Go")).body[0]["arguments"] == REFUND[1]
        assert shop.seen["pay"] == []
        assert (await ask(runtime)).body == "Refunded EU-1"


def test_mistakes_in_tools_are_all_found_at_load(shop):
    routes = [
        shop.refund(),
        shop.refund(),
        route("ai-tool:a", "log:a", parameters={"parameter.x": "text"}),
        route("ai-tool:b", "log:b", parameters=PARAMETERS | {"idempotencyKey": "orderid"}),
        route("ai-tool:c", "log:c", parameters={"approval": "always"}),
        route("ai-tool:e", "log:e", parameters=PARAMETERS | {"approval": "${header.ammount} > 5"}),
        route("ai-tool:d", "log:d", parameters={"compensation": "direct:nowhere"}),
        route("direct:ask", shop.agent(tags="shops")),
    ]
    with pytest.raises(ConfigError) as failure:
        shop.runtime(*routes).load()
    wanted = (
        "already a tool",
        "unknown type 'text'",
        "'order_id'?",
        "approval is true",
        "Did you mean 'amount'",
        "direct:nowhere",
        "Did you mean 'shop'",
    )
    assert [each for each in wanted if each not in str(failure.value)] == []


def test_the_whole_story():
    done = subprocess.run(
        [sys.executable, PROJECT / "routes/refund-story/story.py"], capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "failed 3 times" in done.stdout and done.stdout.endswith(
        "Your 899 is on its way.\nRefunds paid: 1\n"
    )


async def test_a_redelivered_step_finds_its_run_though_a_variable_and_a_saga_are_new(shop, sim):
    sim.script(calling(REFUND), Fault(503))
    handler = {"defaultErrorHandler": {"redeliveryPolicy": {"maximumRedeliveries": 1, "redeliveryDelay": 1}}}
    steps = [{"setVariable": {"name": "trace", "simple": "${uuid}"}}, {"saga": {"steps": [shop.agent()]}}]
    inner = route("direct:inner", *steps, errorHandler={"noErrorHandler": {}})
    async with shop.runtime(
        shop.refund(), inner, route("direct:ask", "direct:inner", errorHandler=handler)
    ) as runtime:
        assert ((await ask(runtime)).body, len(shop.seen["pay"])) == ("Done", 1)


async def test_a_run_that_its_route_gave_up_on_is_not_revived(shop, sim):
    sim.script(calling(REFUND, delay=30))
    async with shop.runtime(shop.refund(), route("direct:ask", shop.agent(runId="r"))) as runtime:
        caller = asyncio.create_task(ask(runtime))
        await until(lambda: sim.count)
        caller.cancel()
        await asyncio.sleep(0.7)
        assert ((await runtime.engine.store.run(runs.find, "r")).status, shop.seen["pay"]) == ("failed", [])


@pytest.mark.parametrize(("value", "after"), [(uuid.UUID(int=1), str(uuid.UUID(int=1))), (object(), None)])
async def test_state_that_is_not_json_is_never_silently_missing(shop, value, after):
    steps = [{"setVariable": {"name": "user", "header": "user"}}, shop.agent(onComplete="mock:done")]
    routes = shop.refund(approval=True), route("direct:ask", *steps)
    async with shop.runtime(*routes) as runtime:
        now, later = [json.loads((await ask(runtime, user=value)).body)["pending"][0]["id"] for _ in range(2)]
        await runtime.engine.store.run(calls.approve, now, "")
        await until(lambda: shop.seen["done"])
    Path("application.properties").write_text("camel.agent.lease=1s")
    async with shop.runtime(*routes) as restarted:
        await restarted.engine.store.run(calls.approve, later, "")
        await until(lambda: len(shop.seen["done"]) == 2)
    assert [call.variables["user"] for call in shop.seen["pay"]] == ([value, after] if after else [value])
    assert after or "not JSON" in shop.seen["done"][1].body


@pytest.mark.parametrize("inner", [{"approval": True}, {}])
async def test_an_agent_inside_a_tool_neither_hides_its_wait_nor_its_effects(shop, sim, inner):
    sim.script(calling(("delegate", {})), calling(REFUND), "Done")
    steps = [say("Refund it"), shop.agent(), fail()]
    delegate = route(
        "ai-tool:delegate",
        {"saga": {"compensation": "mock:undo", "steps": steps}},
        parameters={"tags": "boss"},
    )
    async with shop.runtime(
        shop.refund(**inner), delegate, route("direct:ask", shop.agent(tags="boss"))
    ) as runtime:
        (pending,) = json.loads((await ask(runtime)).body)["pending"]
    assert (pending["tool"], pending["reason"]) == ("delegate", "unknown")


async def test_a_step_added_in_front_does_not_take_anothers_waiting_run(shop):
    step, tool = shop.agent(onComplete="mock:done"), shop.refund(approval=True)
    async with shop.runtime(tool, route("direct:ask", step)) as runtime:
        call_id = json.loads((await ask(runtime)).body)["pending"][0]["id"]
    async with shop.runtime(tool, route("direct:ask", shop.agent(onComplete="mock:after"), step)) as edited:
        await edited.engine.store.run(calls.approve, call_id, "")
        await until(lambda: shop.seen["done"])
    assert shop.seen["after"] == []
