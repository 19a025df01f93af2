"""A store that crashes, hangs, drops an answer or fills its disk, and a node that stalls."""

import asyncio
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from cameleer_llm import Agent, ToolContext, tool
from cameleer_llm.components.mock import Mock
from cameleer_llm.store import StoreError, audit, backlog, keys, sagas
from cameleer_llm.store import postgres as postgres_store
from tests.agent.common import once_then_done
from tests.server.shop import SMALL, Shop, eventually, new_key, route

KEY = keys.Key("orders#1", "request-1")


class Cable:
    """Between a store and its server. It can go silent, or break as a commit is answered."""

    def __init__(self, server):
        self.server, self.is_silent, self.commits_left = server, False, None

    async def connect(self, from_store, to_store):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self.server.port)
        await asyncio.gather(self.carry(from_store, to_server), self.carry(from_server, to_store))

    async def carry(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                if self.commits_left and b"C\0\0\0\x0bCOMMIT" in data:
                    self.commits_left -= 1
                    if not self.commits_left:
                        break
                if not self.is_silent:
                    writer.write(data)
        writer.close()


@pytest.fixture
async def cable(postgres):
    cable = Cable(postgres)
    listener = await asyncio.start_server(cable.connect, "127.0.0.1", 0)
    cable.url = postgres.url.replace(f":{postgres.port}/", f":{listener.sockets[0].getsockname()[1]}/")
    yield cable
    listener.close()


async def test_effects_are_refused_while_it_is_down_and_service_returns(
    postgres, monkeypatch, tmp_path, caplog
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAMELEER_STORE", postgres.url)
    shop, routed = Shop(), Mock()
    ada = await new_key("ada", "--tools", "shop")
    once = route(
        "platform-http:/once", {"idempotentConsumer": {"header": "id", "steps": [{"to": "mock:effect"}]}}
    )
    saga = route("platform-http:/saga", {"saga": {"steps": [{"to": "mock:effect"}]}})

    def refund(name):
        return shop.post("/tools/refund", SMALL, ada | {"Idempotency-Key": name})

    async def ask_everywhere():
        call = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "refund", "arguments": SMALL},
        }
        over_mcp = await shop.post("/mcp", call, ada | {"accept": "application/json, text/event-stream"})
        others = [await shop.post(path, b"", ada | {"id": "1"}) for path in ("/once", "/saga")]
        return [
            reply.status for reply in (over_mcp, *others, await refund("new"), await shop.get("/calls", ada))
        ]

    async def statuses():
        with postgres.connect() as connection:
            return connection.execute("SELECT status FROM calls").fetchall()

    async def paid():
        return len(shop.refunds)

    async with shop.serving(once, saga, mocks={"mock:effect": routed}, mcpEnabled=True):
        assert (await refund("answered")).body == {"receipt": 1}
        shop.is_open.clear()
        in_flight = asyncio.create_task(refund("in flight"))
        await eventually(paid, 2)
        postgres.stop()
        shop.is_open.set()
        assert (await in_flight).status == 503
        assert (await ask_everywhere(), len(shop.refunds), routed.bodies) == ([503] * 5, 2, [])

        await asyncio.to_thread(postgres.start)
        await eventually(statuses, [("done",)] * 2)
        assert [(await refund(name)).body for name in ("answered", "in flight")] == [
            {"receipt": 1},
            {"receipt": 2},
        ]
        assert (await ask_everywhere(), len(shop.refunds), len(routed.bodies)) == (
            [200, 204, 204, 200, 200],
            4,
            2,
        )
    assert "failed" in caplog.text and postgres.password not in caplog.text


async def test_a_connection_that_broke_while_idle_costs_no_error(postgres, open_store):
    store = open_store(postgres.url)
    await store.run(keys.claim, KEY, None)
    with postgres.connect() as admin:
        ours = "application_name = 'cameleer' AND datname = current_database()"
        sql = f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {ours}"
        assert admin.execute(sql).fetchall() == [(True,)]
    assert await store.run(keys.is_claimed, KEY)


async def test_no_lost_answer_to_a_commit_repeats_an_effect(cable, sim):
    """Each of a run's commits loses its answer in turn."""
    sim.default, paid, endings = once_then_done(("pay", {})), [], set()
    pay = tool(lambda: paid.append(1) or "Paid", name="pay")
    async with Agent(sim.endpoint("anthropic"), tools=[pay], store=cable.url, lease=0.2) as agent:
        await agent.run("Go")
        for lost in range(1, 20):
            cable.commits_left, paid[:] = lost, []
            with suppress(StoreError):
                await agent.run("Go", run_id=str(lost))
            has_broken, cable.commits_left = not cable.commits_left, None
            if not has_broken:
                break
            endings.add(((await agent.run("Go", run_id=str(lost))).status, len(paid)))
    # A claim that was made unheard leaves a call that never ran, for a person to try again.
    assert endings == {("completed", 1), ("waiting", 0)}


async def test_a_server_that_hangs_gives_errors_and_no_backlog(cable, open_store, monkeypatch):
    store = open_store(cable.url)
    await store.run(sagas.due)
    cable.is_silent = True
    with monkeypatch.context() as impatient:
        for module in (backlog, postgres_store):
            impatient.setattr(module, "WAIT_SECONDS", 0.1)
        writes = (store.run(audit.record, "late", "pay", None, None, "") for _ in range(100))
        failures = await asyncio.gather(*writes, return_exceptions=True)
    assert all(isinstance(each, StoreError) for each in failures) and "did not answer" in str(failures[0])
    cable.is_silent = False
    assert await store.read(audit.page) == []


async def test_a_node_that_stalls_in_a_transaction_loses_its_locks(postgres, open_store, monkeypatch):
    monkeypatch.setattr(postgres_store, "STALL_SECONDS", 0.3)
    has_written, wake = threading.Event(), threading.Event()

    def stall(tx):
        is_ours = keys.claim(tx, KEY, None)
        has_written.set()
        wake.wait(60)
        return is_ours

    stalled = asyncio.create_task(open_store(postgres.url).run(stall))
    await asyncio.to_thread(has_written.wait, 60)
    assert await open_store(postgres.url).run(keys.claim, KEY, None)
    wake.set()
    with pytest.raises(StoreError):
        await stalled


async def test_leases_go_by_the_servers_clock(postgres, open_store, monkeypatch):
    store, saga = open_store(postgres.url), sagas.Saga("s", "route", "running", [], [], owner="first")
    await store.run(sagas.begin, saga, 60)
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 3600)
    assert await store.run(sagas.take, "s", "a node whose clock is ahead", 60) is None


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory() as disk:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]).returncode:
            pytest.skip("Mounting a small disk needs root")
        yield Path(disk)
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
async def test_a_full_disk_gives_a_clear_error_and_a_store_that_still_opens(small_disk, kind, request, sim):
    url = f"sqlite:///{small_disk}/state.db"
    if kind == "postgresql":
        server = request.getfixturevalue("postgres")
        url = f"{server.url}?options=-cdefault_tablespace%3Dsmall"
        shutil.chown(small_disk, server.user)
        with server.connect() as admin:
            admin.execute(f"CREATE TABLESPACE small LOCATION '{small_disk}'")
        request.addfinalizer(lambda: drop_tablespace(server))
    sim.default, paid = once_then_done(("pay", {})), Counter()

    def pay(call: ToolContext) -> str:
        paid[call.run_id] += 1
        return os.urandom(20_000).hex()

    def agent():
        return Agent(sim.endpoint("anthropic"), tools=[pay], store=url, lease=0.2)

    async with agent() as running:
        await running.run("Go", run_id="0")
        with suppress(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
            while ballast.write(bytes(4096)):
                pass
        with pytest.raises(StoreError, match=r"disk is full|No space left"):
            for last in range(1, 100):
                await running.run("Go", run_id=str(last))
        (small_disk / "ballast").unlink()
        assert (await running.run("Go", run_id="after")).status == "completed"
    async with agent() as restarted:
        assert {(await restarted.resume(str(each))).status for each in range(last)} == {"completed"}
        await restarted.run("Go", run_id=str(last))
    assert set(paid.values()) == {1}


def drop_tablespace(server):
    server.drop_databases()
    with server.connect() as admin:
        admin.execute("DROP TABLESPACE small")


async def test_behind_a_pooler_that_swaps_connections_no_node_runs_anothers_statement(open_store, postgres):
    def say(tx, word):
        return tx.rows(f"SELECT '{word}', ?", 1)

    nodes = {word: open_store(postgres.url) for word in ("mine", "theirs")}
    for word, node in nodes.items():
        await node.run(say, word)
    mine, theirs = (node._database._session for node in nodes.values())
    mine.cursor, theirs.cursor = theirs.cursor, mine.cursor
    mine.connection, theirs.connection = theirs.connection, mine.connection
    with pytest.raises(StoreError, match="pooler must be in session mode"):
        await nodes["mine"].run(say, "mine")
