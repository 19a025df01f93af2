"""Queries that wait together share a commit, and nothing else."""

import asyncio
import gc
import threading

import pytest

from cameleer_llm.store import Store, StoreError, audit
from cameleer_llm.store.backlog import MAX_QUERIES_IN_A_COMMIT
from tests.models.common import until


def note(tx, text):
    audit.record(tx, "noted", "pay", None, None, "", note=text)
    return text


async def notes(store):
    return [entry.note for entry in await store.read(audit.page)]


@pytest.fixture
async def store(open_store, url):
    store = open_store(url)
    await store.run(audit.page)
    return store


@pytest.fixture
def commits(store, monkeypatch):
    modes, transact = [], store._database.transact

    def spy(query, mode):
        result = transact(query, mode)
        modes.append(mode)
        return result

    monkeypatch.setattr(store._database, "transact", spy)
    return modes


async def queued(store, work, meanwhile=lambda tasks: None):
    """All of it arrives while the store is busy with one read."""
    is_busy, go_on = threading.Event(), threading.Event()
    first = asyncio.create_task(store.read(lambda _: is_busy.set() or go_on.wait(60)))
    await asyncio.to_thread(is_busy.wait, 60)
    tasks = [asyncio.create_task(each) for each in work]
    await asyncio.sleep(0)
    meanwhile(tasks)
    go_on.set()
    await first
    return await asyncio.gather(*tasks, return_exceptions=True)


async def test_they_keep_their_order_and_one_that_needs_a_sync_gets_it(store, commits):
    texts = [str(number) for number in range(MAX_QUERIES_IN_A_COMMIT + 2)]
    work = [(store.run if text == "5" else store.run_unsynced)(note, text) for text in texts]
    *answers, page = await queued(store, [*work, store.read(audit.page)])
    assert answers == [entry.note for entry in page] == texts
    assert len({entry.at for entry in page}) == len(texts)
    assert commits == ["read", "synced", "unsynced", "read"]


async def test_one_that_fails_or_is_cancelled_leaves_nothing_and_harms_no_other(store):
    def refuse(tx):
        note(tx, "refused")
        raise OverflowError

    def break_a_rule(tx):
        note(tx, "broken")
        tx.write("INSERT INTO audit (id) VALUES (?)", "no other column")

    work = [store.run(note, "a"), store.run(refuse), store.run(note, "b"), store.run(note, "cancelled")]
    work += store.run(break_a_rule), store.run(note, "c"), store.run(break_a_rule)
    ends = await queued(store, work, lambda tasks: tasks[3].cancel())
    assert [each if isinstance(each, str) else type(each) for each in ends] == [
        *("a", OverflowError, "b", asyncio.CancelledError),
        *(StoreError, "c", StoreError),
    ]
    assert await notes(store) == ["a", "b", "c"]


async def test_a_commit_that_may_have_been_made_is_not_made_again(store, monkeypatch):
    transact = store._database.transact

    def lose_the_answer(query, mode):
        transact(query, mode)
        if mode != "read":
            raise StoreError("No answer.")

    monkeypatch.setattr(store._database, "transact", lose_the_answer)
    ends = await queued(store, [store.run(note, text) for text in "ab"])
    assert ([type(each) for each in ends], await notes(store)) == ([StoreError] * 2, ["a", "b"])


async def test_a_store_that_is_dropped_leaves_no_thread(tmp_path):
    store = Store(f"sqlite:///{tmp_path}/state.db")
    thread = await store.run(lambda _, kept: threading.current_thread(), store)
    del store
    await until(lambda: gc.collect() >= 0 and not thread.is_alive())


async def test_text_in_a_write_stays_text(store):
    texts = [
        "'); DROP TABLE audit; --",
        "\\",
        "\\'",
        "%s %(a)s %% ? $1",
        "E'\\x00'",
        "'" * 30_000,
        "🐪\n\r\t",
        "",
    ]
    await store.run(lambda tx: [note(tx, text) for text in texts])
    assert await notes(store) == texts
