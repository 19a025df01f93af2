"""Store URLs, and what only SQLite has."""

import os
import re
import sqlite3
import subprocess
import sys
import traceback
from collections import Counter
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from cameleer_llm import ConfigError
from cameleer_llm.store import Store, StoreError, access_keys, allowances, audit, keys, sagas, usage
from cameleer_llm.store.postgres import _with_sqlite_types
from tests.servers import free_port

KEY = keys.Key("orders#1", "request-1")


async def test_a_store_in_format_1_still_opens(open_store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript(Path(__file__).with_name("format-1.sql").read_text())
    store = open_store(f"sqlite:///{tmp_path}/state.db")
    assert await store.run(keys.is_claimed, KEY)
    (saga,) = await store.run(sagas.due)
    assert (saga.held_keys, saga.steps) == ([KEY], [sagas.SagaStep(0, "direct:undo", None, {"id": 7})])


async def test_a_store_in_format_8_opens_whole(open_store, url):
    script = Path(__file__).with_name("format-8.sql").read_text()
    tables = set(re.findall(r"CREATE TABLE (\w+)", script)) - {"store_format", "key_days"}
    if url.startswith("sqlite"):
        (database := sqlite3.connect(url.removeprefix("sqlite:///"))).executescript(script)
    else:
        (database := psycopg.connect(url, autocommit=True)).execute(_with_sqlite_types(script))
    with closing(database):
        before = {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in tables}
    store = open_store(url)
    for table, rows in before.items():
        after = await store.read(lambda tx, name: tx.rows(f"SELECT * FROM {name}"), table)
        assert Counter(after) == Counter(rows), table
    assert (await store.read(access_keys.find, "team")).granted.budget == 1
    assert await store.read(allowances.spent, "team") == pytest.approx(0.3)
    [used] = (await store.read(usage.summed, 0, "team")).values()
    [(_, _, _, *hourly)] = before["usage"]
    assert used == usage.Totals(*hourly) != usage.Totals()


def test_a_tilde_is_the_home_folder_wherever_the_process_runs():
    assert Store("sqlite:///~/state.db").file == Path.home() / "state.db"


async def test_a_file_that_is_not_a_store_is_named(open_store, tmp_path):
    (tmp_path / "state.db").write_text("not a database, just some notes")
    with pytest.raises(StoreError, match=r"state\.db failed: file is not a database"):
        await open_store(f"sqlite:///{tmp_path}/state.db").run(sagas.due)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("mysql://user:hunter2@HOST/db", "'mysql:' is not supported"),
        ("postgresql+psycopg://user:hunter2@HOST/db", "postgresql://HOST/DATABASE"),
        ("user=me password=hunter2", "URL cannot be read"),
        ("sqlite://hunter2.db", "URL cannot be read.*sqlite:///relative.db"),
        ("sqlite:///:memory:", "Write memory:"),
        ("postgresql://user:hunter2%zz@HOST/db", "as %25"),
        ("postgresql://user:a@hunter2@HOST/db", "as %40"),
        ("postgresql://user:a/hunter2@HOST/db", "as %2F"),
        ("postgresql://user:hunter2@HOST/db?sslmod=require", "libpq's options"),
        ("postgres://user:hunter2@HOST/db", "The store postgresql://127.0.0.1:.*/db failed.*refused"),
        ("postgresql://HOST/db?password=hunter2", "refused"),
    ],
)
async def test_a_bad_url_is_explained_without_its_password(url, complaint):
    with pytest.raises((ConfigError, StoreError), match=complaint) as caught:
        await Store(url.replace("HOST", f"127.0.0.1:{free_port()}")).run(sagas.due)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


FORKING = """
import os, sys
from cameleer_llm.model.blocking import run_blocking
from cameleer_llm.store import Store, audit

store = Store(sys.argv[1])
(go_on, parent_has_closed), (child_has_written, written) = os.pipe(), os.pipe()

def note(text):
    run_blocking(store.run(audit.record, text, "pay", None, None, ""))

note("before")
if os.fork() == 0:
    note("child")
    os.write(written, b".")
    os.read(go_on, 1)
    note("child, alone")
    os._exit(0)
os.close(written)
os.read(child_has_written, 1)
note("parent")
run_blocking(store.close())
os.write(parent_has_closed, b".")
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
async def test_a_store_that_is_in_use_goes_on_in_both_halves_of_a_fork(open_store, url):
    subprocess.run([sys.executable, "-c", FORKING, url], check=True, timeout=60)
    events = [entry.event for entry in await open_store(url).read(audit.page)]
    assert events == ["before", "child", "parent", "child, alone"]
