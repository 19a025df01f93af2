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

ABOUT_SQLITE_ITSELF = {
    "test_the_claim_is_synced_before_the_tool_starts_and_the_result_before_the_model_sees_it",
    "test_if_the_store_cannot_record_a_claim_the_tool_does_not_run",
    "test_keys_outlast_a_restart_unless_they_are_in_memory",
    "test_an_unreadable_store_never_opens_access",
    "test_looking_never_makes_a_store",
    "test_a_key_is_printed_alone_and_stored_hashed",
}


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
def on_postgres(postgres_server, monkeypatch, request):
    if request.node.originalname in ABOUT_SQLITE_ITSELF:
        pytest.skip("It is about the SQLite file")
    postgres_server.drop_databases()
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
