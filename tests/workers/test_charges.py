"""Model calls that a key causes after its request has moved on are still that key's."""

import json
from pathlib import Path

from tests.engine.support import until
from tests.gateway.keyed import cli, configure, endpoint, key, serving, usage


async def charged():
    return {row["key"]: row["calls"] for row in await usage()}


def write(sim, steps):
    configure("")
    Path("r.yaml").write_text(f"""
- from: {{uri: 'platform-http:/go', steps: [{steps}]}}
- from: {{uri: 'direct:ask', steps: [setBody: {{simple: 'Say ${{body}}'}}, to: '{endpoint(sim)}']}}
""")


async def test_a_compensation_is_charged_to_the_caller_also_when_another_server_runs_it(sim, backend):
    backend.answer = lambda call: 500
    steps = "[throwException: {exceptionType: KeyError}]"
    write(sim, f"saga: {{compensation: 'direct:undo', steps: {steps}}}")
    with Path("r.yaml").open("a") as routes:
        routes.write(f"- from: {{uri: 'direct:undo', steps: [to: 'direct:ask', to: '{backend.url}']}}")
    ann = await key("ann")
    Path("application.properties").write_text("camel.saga.retryDelay=1h")
    async with serving("r.yaml") as gateway:
        assert (await gateway.http.post("/go", headers=ann)).status == 502
    assert await charged() == {"ann": sim.count} == {"ann": 3}

    backend.answer = lambda call: {}
    (stuck,) = json.loads(await cli("sagas", "list", "--json"))
    await cli("sagas", "retry", stuck["id"])
    async with serving("r.yaml"):
        await until(lambda: len(backend.calls) == 4)
    assert await charged() == {"ann": 4}


async def test_a_person_can_finish_a_compensation_that_a_spent_budget_holds_up(sim):
    write(sim, "saga: {compensation: 'direct:ask', steps: [throwException: {exceptionType: KeyError}]}")
    poor = await key("poor", "--budget", "0.0000001")
    Path("application.properties").write_text("camel.saga.retryDelay=50\ncamel.saga.maxRetryAttempts=1")
    async with serving("r.yaml") as gateway:
        assert (await gateway.http.post("/go", headers=poor)).status == 502
        (stuck,) = json.loads(await cli("sagas", "list", "--json"))
        assert "budget" in stuck["error"]
        await cli("sagas", "retry", stuck["id"], "--without-key")
        await until(lambda: sim.count)
    assert json.loads(await cli("sagas", "list", "--json")) == []
    assert not (await charged()).get("poor")


async def test_each_key_has_its_own_groups_and_pays_for_them(sim):
    strategy = "aggregationStrategy: '#class:StringAggregationStrategy'"
    group = f"{strategy}, correlationExpression: {{constant: all}}, completionSize: 2"
    write(sim, f"aggregate: {{{group}, steps: [to: 'direct:ask']}}")
    keys = {"a": await key("ann"), "b": await key("bob"), "c": await key("cat", "--budget", "0.0001")}
    async with serving("r.yaml") as gateway:
        for name in "abcabc":
            await gateway.http.post("/go", data=name, headers=keys[name])
    assert [request.body["messages"][-1]["content"] for request in sim.requests] == ["Say aa", "Say bb"]
    assert {name: calls for name, calls in (await charged()).items() if calls} == {"ann": 1, "bob": 1}
