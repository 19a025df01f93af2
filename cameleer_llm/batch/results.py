"""The output file. Results are appended as they come, so it is also the record of what is done."""

import codecs
import hashlib
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.messages import Json

Status = Literal["ok", "failed", "invalid", "waiting", "started", "unknown"]


class Record(msgspec.Struct, omit_defaults=True, kw_only=True):
    """docs/batch.md explains the fields."""

    line: int
    custom_id: Any = None
    id: Any = None
    status: Status
    output: Any = None
    tool_calls: list[Json] | None = None
    finish: str | None = None
    response: Json | None = None
    error: Json | None = None
    model: str | None = None
    usage: dict[str, int] | None = None
    cost: float | None = None
    key: str = ""
    """What was asked. Results are matched to lines by this, never by their numbers."""
    setup: str = ""
    """What it was asked of."""
    run: str | None = None
    """Names a route's agent runs and HTTP writes, so that another try is known for a repeat."""
    effects: bool = False
    """The route began something that another try would do again."""


decode, encode = msgspec.json.Decoder(Record).decode, msgspec.json.Encoder().encode
_OPENING = b'{"line":'


def digest(value: object) -> str:
    """For a record's `key` and `setup`."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:24]


def read_records(path: Path) -> Iterator[Record]:
    """Oldest first. It mends the end that a kill left, so that appending can go on."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        for number, line in enumerate(file, 1):
            text, is_whole = line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\0"), line.endswith(b"\n")
            try:
                record = decode(text) if text else None
            except ValueError:
                if is_whole or not _OPENING.startswith(text[: len(_OPENING)]):
                    raise ConfigError(
                        f"Line {number} of {path} is not a batch's result, so the file is left as it is. "
                        "Remove that line, or name another --output."
                    ) from None
                file.truncate(file.tell() - len(line))
                return
            if record and record.key:  # An invalid line's is made afresh by each run.
                yield record
            if not is_whole:
                file.write(b"\n")
                return


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.retired = path.with_name(f"{path.stem}.retired{path.suffix}")
        """Results whose lines have left the input. They were paid for, and the lines may come back."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """SQLite's file lock is the one in the standard library that every system has. A kill frees it."""
        if self.path.exists() and not self.path.is_file():
            raise ConfigError(f"The output must be a file, since a rerun reads it. {self.path} is not one.")
        lock = self._beside("lock")
        lock.parent.mkdir(parents=True, exist_ok=True)
        if not lock.exists():  # Closing a second handle would free this process's lock.
            lock.touch()
        with closing(sqlite3.connect(lock, timeout=0)) as holder:
            try:
                holder.execute("PRAGMA journal_mode = OFF")
                holder.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError:
                raise ConfigError(f"Another batch is writing to {self.path}.") from None
            yield

    @contextmanager
    def appending(self) -> Iterator[None]:
        with self.path.open("ab") as self._file:
            yield

    def append(self, record: Record) -> None:
        """It survives a kill from here on, and a power cut after the next `sync`."""
        self._file.write(encode(record) + b"\n")
        self._file.flush()

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def rewrite(self, records: Iterable[Record], retired: Iterable[Record]) -> None:
        """The output must hold every result whose line is there. A kill then leaves each in one of the files."""
        self._replace(self.retired, retired)
        if not self.retired.stat().st_size:
            self.retired.unlink()
        self._replace(self.path, records)

    def _replace(self, path: Path, records: Iterable[Record]) -> None:
        new = self._beside("new")
        with new.open("wb") as file:
            shutil.copymode(self.path, new)
            file.writelines(encode(record) + b"\n" for record in records)
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{suffix}")
