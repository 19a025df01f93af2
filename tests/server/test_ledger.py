"""Runs and decisions, over HTTP and from the command line."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from cameleer_llm import Agent, tool
from cameleer_llm.cli import audit
from cameleer_llm.testing import Fault
from tests.agent.common import calling, once_then_done
from tests.engine.support import CAMELEER
from tests.server.shop import LARGE, SMALL, cameleer, eventually, listed, new_key, refused, route

NAMED = {"Idempotency-Key": "ticket/7:a"}


@pytest.fixture
def agent_route(sim):
    sim.default = once_then_done(("refund", LARGE))
    model = sim.endpoint("anthropic", max_retries=0)
    return route("rest:post:/ask", {"agent": {"model": model, "tags": "shop", "system": "Our secret prompt"}})


async def audited(*options):
    return [json.loads(line) for line in (await cameleer("audit", *options)).splitlines()]


async def test_a_run_is_seen_by_its_key_and_decided_by_an_admin(shop, agent_route):
    ada, bob, boss = await new_key("ada"), await new_key("bob"), await new_key("boss", "--admin")
    async with shop.serving(agent_route):
        waiting = (await shop.post("/ask", b"Refund", ada | NAMED)).body
        run, approve = f"/runs/{waiting['id']}", f"/calls/{waiting['pending'][0]['id']}/approve"
        assert run == "/runs/ada:ticket/7:a"
        assert [await shop.status_of(run, key) for key in (ada, bob, boss)] == [200, 404, 200]
        assert [len((await shop.get("/calls", key)).body["calls"]) for key in (ada, bob, boss)] == [1, 0, 1]
        assert [(await shop.post(approve, None, key)).status for key in (ada, boss, boss)] == [403, 200, 409]
        assert (await shop.post("/calls/none/approve", None, boss)).status == 404

        async def answer():
            return (await shop.get(run, ada)).body["text"]

        await eventually(answer, "Done")
        assert ["messages" in (await shop.get(run, key)).body for key in (ada, boss)] == [False, True]
        assert "completed" in (await shop.post(f"{run}/resume", None, boss)).body["error"]
    assert shop.refunds == ["ada"]
    assert ("approved", "boss") in [(entry["event"], entry["actor"]) for entry in await audited()]


async def test_deciding_needs_an_admin_key_even_on_a_server_with_no_keys(shop, agent_route):
    async with shop.serving(agent_route):
        waiting = (await shop.post("/ask", b"Refund")).body
        call = f"/calls/{waiting['pending'][0]['id']}"
        for path in (f"{call}/approve", f"{call}/deny", f"{call}/resolve", f"/runs/{waiting['id']}/resume"):
            reply = await shop.post(path)
            assert reply.status == 401 and "--admin" in reply.body["error"]
        assert (await shop.get(f"/runs/{waiting['id']}")).body["pending"] == waiting["pending"]
        boss = await new_key("boss", "--admin")
        assert (await shop.post(f"{call}/deny", {"reasn": "x"}, boss)).status == 400
        assert (await shop.post(f"{call}/deny", {"reason": "Too much"}, boss)).body["detail"] == "Too much"


@pytest.mark.parametrize("over_http", [True, False])
@pytest.mark.parametrize(("happened", "result", "refunds"), [(True, "Paid", 1), (False, {"receipt": 2}, 2)])
async def test_resolving_an_unknown_outcome(shop, over_http, happened, result, refunds):
    boss = await new_key("boss", "--admin", "--tools", "shop") | NAMED
    shop.faults.append(OSError())
    async with shop.serving():
        [call] = (await shop.post("/tools/refund", SMALL, boss)).body["pending"]
        if over_http:
            path = f"/calls/{call['id']}/resolve"
            assert (await shop.post(path, {}, boss)).status == 400
            await shop.post(path, {"result": "Paid"} if happened else {"retry": True}, boss)
        else:
            assert "--retry" in await refused("calls", "resolve", call["id"])
            assert "not waiting for approval" in await refused("calls", "approve", call["id"])
            await cameleer("calls", "resolve", call["id"], "--result=Paid" if happened else "--retry")
        assert (await shop.post("/tools/refund", SMALL, boss)).body == result
    assert len(shop.refunds) == refunds


@pytest.mark.parametrize("over_http", [True, False])
async def test_a_server_takes_up_a_failed_run_when_asked(shop, sim, agent_route, over_http):
    boss, run_id = await new_key("boss", "--admin"), "boss:ticket/7:a"
    sim.script(Fault(500), "Second try")
    async with shop.serving(agent_route):
        assert (await shop.post("/ask", b"Hi", boss | NAMED)).status == 502
        assert [run["id"] for run in await listed("runs", "list", "--status", "failed")] == [run_id]
        if over_http:
            assert (await shop.post(f"/runs/{run_id}/resume", None, boss)).status == 202
        else:
            await cameleer("runs", "resume", run_id)

        async def answer():
            return (await listed("runs", "show", run_id))["text"]

        await eventually(answer, "Second try")


async def test_a_python_agents_run_is_resumed_by_the_command(sim):
    sim.default = once_then_done(("pay", {}))
    source = f"""
from cameleer_llm import Agent, tool
agent = Agent({sim.endpoint("anthropic")!r}, tools=[tool(lambda: "Paid", name="pay", approval=True)])
"""
    Path("billing.py").write_text(source)
    store, pay = "sqlite:///other.db", tool(lambda: "Paid", name="pay", approval=True)
    async with Agent(sim.endpoint("anthropic"), tools=[pay], store=store) as agent:
        [call] = (await agent.run("Pay", run_id="r1")).pending
    assert "runs resume" in await cameleer("calls", "approve", call.id, "--by", "Grace", "--store", store)
    assert "--agent module:name" in await refused("runs", "resume", "r1", "--store", store)
    command = [*CAMELEER, "runs", "resume", "r1", "--agent", "billing:agent", "--store", store]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Done\n", "")
    events = [(entry["event"], entry["actor"]) for entry in await audited("--store", store)]
    assert events == [("held", ""), ("approved", "Grace"), ("started", ""), ("done", "")]
    assert not Path(".cameleer").exists()


async def test_a_models_text_is_shown_and_never_obeyed(sim):
    text = "[bold]:smile: \x1b[2J \x9b2J \u202e \r"
    sim.script(calling(("say", {"words": text})))

    @tool(approval=True)
    def say(words: str) -> None: ...

    async with Agent(sim.endpoint("anthropic"), tools=[say]) as agent:
        await agent.run(text, run_id="[bold]:smile:")
    commands = ["calls", "list"], ["runs", "list"], ["runs", "show", "[bold]:smile:"]
    for command in (*commands, *([*each, "--json"] for each in commands), ["audit"]):
        printed = await cameleer(*command)
        assert "[bold]:smile:" in printed and printed.replace("\n", "").isprintable()
    assert (await listed("calls", "list"))[0]["arguments"] == {"words": text}


async def test_the_audit_is_paged_and_can_be_continued(shop, monkeypatch):
    monkeypatch.setattr(audit, "PAGE_SIZE", 2)
    async with shop.serving(mcpTags="shop"):
        for amount in range(3):
            await shop.post("/tools/refund", SMALL | {"amount": amount})
    entries = await audited()
    assert [entry["event"] for entry in entries] == ["asked", "started", "done"] * 3
    assert entries[3]["arguments"]["amount"] == 1
    assert await audited("--after", entries[5]["id"]) == entries[6:]
    assert len(await listed("calls", "list", "--all", "--limit", "2")) == 2


async def test_looking_never_makes_a_store():
    for group in ("keys", "calls", "runs", "sagas"):
        assert await listed(group, "list") == []
    assert await cameleer("audit") == ""
    for command in ("keys revoke", "calls approve", "calls deny", "runs show", "runs resume", "sagas retry"):
        assert "There is no store at" in await refused(*command.split(), "x")
    assert not list(Path().iterdir())


async def test_the_store_is_the_flags_then_the_variables_then_the_configs(monkeypatch):
    Path("cameleer.toml").write_text('store = "sqlite:///config.db"')
    await new_key("config")
    monkeypatch.setenv("CAMELEER_STORE", "sqlite:///variable.db")
    await new_key("variable")
    await new_key("flag", "--store", "sqlite:///flag.db")
    for name in ("config", "variable", "flag"):
        assert [key["name"] for key in await listed("keys", "list", f"--store=sqlite:///{name}.db")] == [name]
