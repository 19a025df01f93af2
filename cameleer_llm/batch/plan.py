"""Matches lines to results, in a scratch database on disk, so that memory does not grow with the file."""

import sqlite3
from collections.abc import Iterator

from cameleer_llm.batch.results import Record, decode, encode

_TABLES = """
CREATE TABLE results (key TEXT PRIMARY KEY, record BLOB, is_retired INTEGER);
CREATE TABLE copies (digest TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID;
CREATE TABLE lines (number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE);
CREATE TABLE work (number INTEGER PRIMARY KEY, is_retry INTEGER, text BLOB);
"""


class Plan:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A temporary file, which is gone even after a kill.
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def add_result(self, key: str, record: Record, *, is_retired: bool = False) -> None:
        """It replaces an earlier one for the same line."""
        self._db.execute("REPLACE INTO results VALUES (?, ?, ?)", (key, encode(record), is_retired))

    def result(self, key: str) -> Record | None:
        row = self._db.execute("SELECT record FROM results WHERE key = ?", [key]).fetchone()
        return decode(row[0]) if row else None

    def add_line(self, number: int, digest: str) -> str:
        """Gives its key. Identical lines are told apart by a count, since each is owed an answer."""
        sql = "INSERT INTO copies VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count"
        [(count,)] = self._db.execute(sql, [digest])
        key = digest if count == 1 else f"{digest}-{count}"
        self._db.execute("INSERT INTO lines VALUES (?, ?)", (number, key))
        return key

    def add_work(self, number: int, text: bytes, *, is_retry: bool) -> None:
        self._db.execute("INSERT INTO work VALUES (?, ?, ?)", (number, is_retry, text))

    def work(self) -> Iterator[tuple[int, str, bytes]]:
        """New lines first, so that lines which always fail cannot keep the others from their turn."""
        sql = (
            "SELECT number, key, text FROM work JOIN lines USING (number) WHERE is_retry = ? ORDER BY number"
        )
        for is_retry in False, True:
            yield from self._db.execute(sql, [is_retry])

    def records(self) -> Iterator[Record]:
        """In the input's order, under the numbers that the lines have now."""
        sql = "SELECT number, record FROM lines JOIN results USING (key) ORDER BY number"
        for number, stored in self._db.execute(sql):
            record = decode(stored)
            record.line = number
            yield record

    def returned(self) -> Iterator[Record]:
        """The retired results whose lines are back."""
        return self._results("is_retired AND key IN (SELECT key FROM lines)")

    def retired(self, *, only_new: bool = False) -> Iterator[Record]:
        """The results whose lines are gone, and that are worth keeping in case those come back."""
        gone = self._results("key NOT IN (SELECT key FROM lines)" + " AND NOT is_retired" * only_new)
        return (record for record in gone if record.status != "failed" or record.run)

    def _results(self, condition: str) -> Iterator[Record]:
        return (decode(row[0]) for row in self._db.execute(f"SELECT record FROM results WHERE {condition}"))
