import json
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from cameleer_llm.server import ledger
from cameleer_llm.server.console import api, sign_in
from cameleer_llm.server.console.arguments import fields_of
from cameleer_llm.server.console.charts import RANGES, health
from cameleer_llm.server.console.timeline import timeline
from cameleer_llm.store import Store, runs, traffic
from cameleer_llm.store.traffic import Traffic
from cameleer_llm.testing import Answer, Fault
from tests.console.support import bearing, serving, signed_in
from tests.server.shop import LARGE, eventually, new_key
from tests.workers.support import started, write_routes

PAGES = "/console/api/pages"


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("CAMELEER_STORE", request.getfixturevalue("postgres").url)


async def test_the_page_is_public_and_looking_makes_no_store(shop, sim):
    async with serving(shop, sim):
        page = await shop.get("/console")
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert [await shop.status_of(f"/console/{name}") for name in ("", "app.js", "api.py")] == [
            200,
            200,
            404,
        ]
        assert await shop.status_of(f"{PAGES}/overview") == 401
        admin = await signed_in(shop)
        for name in ("overview", "providers", "inbox", "runs", "keys"):
            assert (await shop.get(f"{PAGES}/{name}", admin)).body["waiting"] == 0
        for path, status in (("overview?range=2h", 400), ("runs?after=nan~", 400), ("run?id=none", 404)):
            assert await shop.status_of(f"{PAGES}/{path}", admin) == status
    assert not Path(".cameleer").exists()


async def test_a_link_holds_only_here_only_for_the_console_once_and_not_for_long(shop, sim, monkeypatch):
    async with serving(shop, sim):
        team, admin = await new_key("team"), await signed_in(shop)
        assert await shop.status_of(f"{PAGES}/keys", team) == 403
        assert await shop.status_of(f"{PAGES}/keys", admin) == 200
        assert await shop.status_of("/calls", admin) == 401
        for foreign in (
            {"host": "shop.example"},
            {"origin": "http://shop.example"},
            {"x-forwarded-for": "::1"},
        ):
            assert await shop.status_of(f"{PAGES}/keys", admin | foreign) == 401
        link, (ends_at, signature) = shop.link.partition("#link=")[2], admin["authorization"][7:].split(".")
        for token in (link, f"{int(ends_at) + 1}.{signature}", "", "é.é"):
            assert await shop.status_of(f"{PAGES}/keys", bearing(token)) == 401
        assert (await shop.post("/console/api/pass", None, admin)).status == 401
        assert "has been used" in (await shop.post("/console/api/pass", None, bearing(link))).body["error"]
    monkeypatch.setitem(sign_in.LIFETIME_SECONDS, "pass", 0)
    async with serving(shop, sim):
        for ended in (admin, await signed_in(shop)):
            assert await shop.status_of(f"{PAGES}/keys", ended) == 401


async def test_workers_share_the_link_and_a_server_with_keys_keeps_it_out_of_its_log():
    write_routes()
    async with started("--workers", "2", "--port", "0") as server:
        [link] = re.findall(r"Console: http://127.0.0.1:\d+/console#link=(\S+)", server.log)
        first, second = [await server.client_of(pid) for pid in server.pids]
        token = (await (await first.post("/console/api/pass", headers=bearing(link))).json())["pass"]
        assert (await second.get(f"{PAGES}/overview", headers=bearing(token))).status == 200
        assert (await second.post("/console/api/pass", headers=bearing(link))).status == 401
        await new_key("team")
        assert (await second.get(f"{PAGES}/overview", headers=bearing(token))).status == 401
        assert "void" in await (await first.post("/console/api/pass", headers=bearing(link))).text()
    async with started("--port", "0") as server:
        assert f"Console: {server.url}/console\n" in server.log


async def test_a_run_is_told_in_order_and_its_lists_are_paged(shop, sim, either_store, monkeypatch):
    monkeypatch.setattr(api, "PAGE", 2)
    monkeypatch.setattr(ledger, "CALLS_IN_A_PAGE", 2)

    async def every(path, name):
        page = (await shop.get(path, admin)).body
        rest = (await shop.get(f"{path}?after={quote(page['next'])}", admin)).body
        assert (len(page[name]), rest["next"]) == (2, None)
        return page[name] + rest[name]

    async def run():
        return (await shop.get(f"{PAGES}/run?id=ada:1", admin)).body

    async def status():
        return (await run())["status"]

    admin, bot = await new_key("ada", "--admin"), await new_key("bot", "--budget", "0")
    await new_key("spare", "--rpm", "5")
    sim.script(Fault(529), Fault(429))
    sim.default = Answer(tool_calls=[("refund", LARGE)])
    async with serving(shop, sim):
        assert (await shop.post("/support", b"Refund", bot | {"ticket": "0"})).status != 202
        for ticket in "123":
            assert (await shop.post("/support", b"Refund", admin | {"ticket": ticket})).status == 202
        calls = await every(f"{PAGES}/inbox", "calls")
        assert [call["run_id"] for call in calls] == ["ada:1", "ada:2", "ada:3"]
        assert [call["id"] for call in await every("/calls", "calls")] == [call["id"] for call in calls]
        assert (await shop.get("/calls", bot)).body["calls"] == []
        assert [each["id"] for each in await every(f"{PAGES}/runs", "runs")] == [
            "ada:3",
            "ada:2",
            "ada:1",
            "bot:0",
        ]
        assert [key["spent"] for key in await every(f"{PAGES}/keys", "keys")] == [None, 0, None]

        sim.default = Fault(400, "No.")
        await shop.post(f"/console/api/calls/{calls[0]['id']}/approve", None, admin)
        await eventually(status, "failed")
        sim.default = "Refunded."
        await shop.post("/console/api/runs/ada:1/resume", None, admin)
        await eventually(status, "completed")
        steps = (await run())["steps"]

        async def charted():
            return (await shop.get(f"{PAGES}/overview?range=10m", admin)).body["total"]["calls"]

        await eventually(charted, sim.count)
    told = [step.get("then") or step["kind"] for step in steps]
    assert told == ["message", "retry", "fallback", "turn", "tool", "fallback", "attempt", "failure", "turn"]
    assert [(step["model"], step["status"]) for step in steps[1:3]] == [
        ("anthropic/main", 529),
        ("anthropic/main", 429),
    ]
    events = [(each["event"], each["actor"]) for each in steps[4]["events"]]
    assert events == [(event, "ada") for event in ("held", "approved", "started", "done")]
    assert time.time() - 600 < steps[3]["at"] < steps[4]["at"] < steps[-1]["at"]


async def test_a_call_whose_worker_died_is_in_the_inbox_with_no_write(shop, sim):
    async with serving(shop, sim):
        admin = await signed_in(shop)
        await shop.post("/tools/refund", LARGE)
        await shop.get(f"{PAGES}/inbox", admin)
        with closing(sqlite3.connect(shop.store.file, isolation_level=None)) as other:
            other.execute("UPDATE calls SET status = 'running', owner = 'dead', due_at = 1")
            other.execute("BEGIN IMMEDIATE")
            [call] = (await shop.get(f"{PAGES}/inbox", admin)).body["calls"]
        assert call["status"] == "unknown"
        assert (
            await shop.post(f"/console/api/calls/{call['id']}/resolve", {"result": 1}, admin)
        ).status == 200


async def test_a_journal_with_no_times_has_a_timeline():
    with closing(sqlite3.connect("old.db")) as database:
        database.executescript((Path(__file__).parents[1] / "store" / "format-3.sql").read_text())
    store = Store("sqlite:///old.db")
    steps = (await store.read(lambda tx: timeline(tx, runs.find(tx, "ticket-7"))))["steps"]
    await store.close()
    assert [(step["kind"], step.get("status")) for step in steps[-2:]] == [
        ("turn", None),
        ("tool", "awaiting"),
    ]


@pytest.mark.parametrize(
    ("minutes", "state"),
    [
        ({0: (100, 1, "provider")}, "healthy"),
        ({0: (10, 9, "bad_request")}, "healthy"),
        ({3: (1000, 0, "provider"), 0: (4, 4, "timeout")}, "failing"),
        ({3: (10, 10, "timeout"), 0: (4, 0, "timeout")}, "degraded"),
        ({6: (10, 10, "timeout")}, "idle"),
    ],
)
async def test_health_follows_the_latest_attempts(minutes, state):
    def judge(tx):
        now = tx.now
        for ago, (calls, failures, trouble) in minutes.items():
            totals, tx.now = Traffic(calls, failures), now - 60 * ago
            for _ in range(failures):
                totals.count(trouble)
            traffic.add(tx, {("", "a/b"): totals})
        tx.now = now
        return health(tx, RANGES["1h"])

    assert [each["state"] for each in await Store("memory:").run(judge)] == [state]


def test_no_argument_is_rounded_hidden_or_taken_for_another():
    written = '{"id": 123456789012345678901234567890, "n": 1e21, "a.b": "1", "a": {"b": [1.10, {}]}}'
    assert [tuple(field.values()) for field in fields_of(written)] == [
        ("id", "number", "123456789012345678901234567890"),
        ("n", "number", "1000000000000000000000"),
        ('["a.b"]', "text", "1"),
        ("a.b[0]", "number", "1.10"),
        ("a.b[1]", "json", "{}"),
    ]
    assert fields_of("{}") == []
    for unwieldy in ({"many": list(range(1000))}, {"long" * 100_000: [0] * 100_000}):
        assert [json.loads(field["text"]) for field in fields_of(json.dumps(unwieldy))] == [unwieldy]
