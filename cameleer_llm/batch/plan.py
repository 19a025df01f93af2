"""Matches lines to results, in a scratch database on disk, so that memory does not grow with the file."""

import sqlite3
from collections.abc import Iterator

from cameleer_llm.batch.results import Record, decode, encode

_TABLES = """
CREATE TABLE lines (number INTEGER PRIMARY KEY, key TEXT UNIQUE, text BLOB);
CREATE TABLE results (key TEXT PRIMARY KEY, record BLOB, is_retired INTEGER);
CREATE TABLE copies (digest TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID;
"""
_JOINED = "SELECT number, key, text, record FROM lines LEFT JOIN results USING (key)"


class Plan:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A temporary file, which is gone even after a kill.
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def add_line(self, number: int, digest: str, text: bytes) -> None:
        """Identical lines are told apart by a count, since each is owed an answer."""
        sql = "INSERT INTO copies VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count"
        [(count,)] = self._db.execute(sql, [digest])
        key = digest if count == 1 else f"{digest}-{count}"
        self._db.execute("INSERT INTO lines VALUES (?, ?, ?)", (number, key, text))

    def add_bad_line(self, record: Record) -> None:
        self._db.execute("INSERT INTO lines VALUES (?, NULL, ?)", (record.line, encode(record)))

    def add_result(self, record: Record, *, is_retired: bool = False) -> None:
        """It replaces an earlier one for the same line."""
        if record.key:
            self._db.execute(
                "REPLACE INTO results VALUES (?, ?, ?)", (record.key, encode(record), is_retired)
            )

    def lines(self) -> Iterator[tuple[int, str, bytes, Record | None]]:
        """Those that can be sent, each with its latest result."""
        for number, key, text, record in self._db.execute(f"{_JOINED} WHERE key IS NOT NULL ORDER BY number"):
            yield number, key, text, record and decode(record)

    def records(self) -> Iterator[Record]:
        """In the input's order, under the numbers that the lines have now."""
        for number, key, text, stored in self._db.execute(f"{_JOINED} ORDER BY number"):
            if stored or key is None:
                record = decode(stored or text)
                record.line = number
                yield record

    def newly_retired(self) -> Iterator[Record]:
        sql = """SELECT record FROM results
                 WHERE NOT is_retired AND NOT EXISTS (SELECT 1 FROM lines WHERE lines.key = results.key)"""
        records = (decode(record) for (record,) in self._db.execute(sql))
        return (record for record in records if record.status != "failed" or record.run)
