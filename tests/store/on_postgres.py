"""A pytest plugin that moves the stores of all other tests to PostgreSQL: `make test-postgres`.

Each write is also rolled back and run again, as after a clash, which shows up a query that cannot be run twice.
"""

import sqlite3
import subprocess
from pathlib import Path

import pytest
from psycopg.errors import SerializationFailure

from cameleer_llm.store import database
from cameleer_llm.store.postgres import Postgres


class Clashing(Postgres):
    def transact(self, query, mode):
        has_clashed = mode == "read"

        def clash_once(tx):
            nonlocal has_clashed
            result = query(tx)
            if not has_clashed:
                has_clashed = True
                raise SerializationFailure
            return result

        return super().transact(clash_once, mode)


@pytest.fixture(autouse=True)
def on_postgres(postgres_server, monkeypatch):
    urls, database_at = {}, database._database_at

    def moved(url):
        found = database_at(url)
        if isinstance(found, Postgres):
            return found
        place = found.file or object()
        if place not in urls:
            urls[place] = postgres_server.new_database()
        return Clashing(urls[place])

    def skip(*_, **__):
        pytest.skip("It opens the SQLite file itself, or has another process do so")

    def start_unless_ours(self, command, *rest, start=subprocess.Popen.__init__, **options):
        self._child_created = False
        is_ours = Path(command[0]).name.startswith(("python", "cameleer")) and "outside_server" not in str(
            command
        )
        return skip() if is_ours else start(self, command, *rest, **options)

    monkeypatch.setattr(database, "_database_at", moved)
    monkeypatch.setattr(sqlite3, "connect", skip)
    monkeypatch.setattr(subprocess.Popen, "__init__", start_unless_ours)
