import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cameleer_llm import ConfigError
from cameleer_llm.store import Store, StoreError, keys, sagas

KEY = keys.Key("orders#1", "request-1")


@pytest.fixture
async def open_store(tmp_path):
    opened = []

    def open_store():
        opened.append(Store(f"sqlite:///{tmp_path}/state.db"))
        return opened[-1]

    yield open_store
    for store in opened:
        await store.close()


async def test_connections_that_race_on_a_new_store_claim_a_key_once(open_store):
    claims = await asyncio.gather(*(open_store().run(keys.claim, KEY, None) for _ in range(8)))
    assert sorted(claims) == [False] * 7 + [True]


async def test_a_key_expires_only_by_its_ttl(open_store):
    store = open_store()
    assert await store.run(keys.claim, KEY, 0.001)
    await asyncio.sleep(0.01)
    assert [await store.run(keys.claim, KEY, None) for _ in range(2)] == [True, False]


async def test_a_worker_that_has_lost_its_lease_cannot_write(open_store):
    store, saga = open_store(), sagas.Saga("s", "route", "running", [], [KEY], owner="paused")
    await store.run(sagas.begin, saga, 0)
    assert await store.run(sagas.take, "s", "second", 60)
    assert await store.run(sagas.take, "s", "third", 60) is None
    with pytest.raises(sagas.LeaseLost):
        await store.run(sagas.finish, saga, release_keys=True)


async def test_a_store_in_format_1_still_opens(open_store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript(Path(__file__).with_name("format-1.sql").read_text())
    store = open_store()
    assert await store.run(keys.is_claimed, KEY)
    (saga,) = await store.run(sagas.due)
    assert (saga.held_keys, saga.steps) == ([KEY], [sagas.SagaStep(0, "direct:undo", None, {"id": 7})])


async def test_a_newer_format_is_refused(open_store):
    await open_store().run(lambda tx: tx.change("INSERT INTO store_format VALUES (999)"))
    with pytest.raises(StoreError, match=r"has format 999.*Upgrade"):
        await open_store().run(sagas.due)


async def test_a_file_that_is_not_a_store_is_named(open_store, tmp_path):
    (tmp_path / "state.db").write_text("not a database, just some notes")
    with pytest.raises(StoreError, match=r"state\.db failed: file is not a database"):
        await open_store().run(sagas.due)


def test_an_unknown_url_does_not_show_its_password():
    with pytest.raises(ConfigError, match="'mysql:' is not supported") as caught:
        Store("mysql://user:hunter2@127.0.0.1/db")
    assert "hunter2" not in str(caught.value)
