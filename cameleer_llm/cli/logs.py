"""The log of a running server: text or JSON, written by a thread so that a slow reader holds up no request."""

import json
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from traceback import format_exception
from typing import Any

from cameleer_llm.cli.output import without_controls
from cameleer_llm.core.logs import logged_traceback, request_id
from cameleer_llm.core.tracing import current_ids

MAX_MESSAGE_CHARS = 100_000
MAX_WAITING_BYTES = 4 << 20
PATIENCE_SECONDS = 0.5
PATIENCE_AT_EXIT_SECONDS = 5.0
_GATHER_SECONDS = 0.01  # Waking the writer for each line would cost more than making the line.
_ATOMIC_BYTES = 4096  # A pipe keeps a write of this size whole, so workers' lines do not mix.

_COLOURS = {"DEBUG": 2, "WARNING": 33, "ERROR": 31, "CRITICAL": 31}


@contextmanager
def logging_to_stderr(level: str, log_format: str = "text", access_log: bool = False) -> Iterator[None]:
    is_coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    handler = BackgroundHandler(sys.stderr.fileno())
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter(is_coloured))
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
    for name in ("cameleer", "cameleer_llm"):
        logging.getLogger(name).setLevel(level.upper())
    requests = logging.INFO if access_log else max(logging.getLogger("cameleer").level, logging.WARNING)
    logging.getLogger("cameleer.request").setLevel(requests)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {"message": record.getMessage()[:MAX_MESSAGE_CHARS], **getattr(record, "facts", {})}
    if request := request_id.get():
        fields["request_id"] = request
    if record.exc_info and (error := record.exc_info[1]):  # Also those that libraries log.
        fields["exception"] = "".join(format_exception(logged_traceback(error))).rstrip()[-MAX_MESSAGE_CHARS:]
    return fields | current_ids()


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        origin = {
            "time": when,
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
        }
        return json.dumps(origin | _fields(record))


class TextFormatter(logging.Formatter):
    """Only a record starts at the margin, so no text inside one can pass for another."""

    def __init__(self, is_coloured: bool = False) -> None:
        super().__init__()
        self._colours = _COLOURS if is_coloured else {}

    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        message, exception, _ = (fields.pop(name, "") for name in ("message", "exception", "span_id"))
        name = record.name.removeprefix("cameleer.route.")
        text = " ".join([f"{name}: {message}", *(f"{key}={value}" for key, value in fields.items())])
        text = without_controls(f"{text}\n{exception}" if exception else text)
        level = f"{record.levelname:7}"
        if colour := self._colours.get(record.levelname):
            level = f"\x1b[{colour}m{level}\x1b[0m"
        return f"{self.formatTime(record)} {level} " + text.replace("\n", "\n    | ")


class BackgroundHandler(logging.Handler):
    """When the reader is too slow, lines are dropped until it has caught up, and then the log says how many."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._waiting_bytes = self._dropped = 0
        self._is_closed = False
        self._changed = threading.Condition()
        self._writer = threading.Thread(target=self._write, name="cameleer-log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._encode(record)
        except Exception:
            return self.handleError(record)
        with self._changed:
            if self._dropped or (self._waiting_bytes > MAX_WAITING_BYTES and not self._catches_up()):
                self._dropped += 1
            else:
                self._add(line)
        return None

    def close(self) -> None:
        with self._changed:
            was_closed, self._is_closed = self._is_closed, True
            self._changed.notify_all()
        self._writer.join(0 if was_closed else PATIENCE_AT_EXIT_SECONDS)
        super().close()

    def _encode(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(errors="backslashreplace")

    def _catches_up(self) -> bool:
        """After a burst, a healthy reader needs only a moment."""
        return self._changed.wait_for(lambda: self._waiting_bytes < MAX_WAITING_BYTES // 2, PATIENCE_SECONDS)

    def _add(self, line: bytes) -> None:
        self._lines.append(line)
        self._waiting_bytes += len(line)
        self._changed.notify_all()

    def _write(self) -> None:
        while batch := self._next_batch():
            with suppress(OSError):  # There is nowhere left to report it.
                while batch:
                    batch = batch[os.write(self._descriptor, batch) :]
            if not self._lines:
                time.sleep(_GATHER_SECONDS)

    def _next_batch(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._lines or self._dropped or self._is_closed)
            if self._dropped and not self._lines:
                message = f"{self._dropped:,} lines were dropped, because the log was read too slowly"
                self._add(
                    self._encode(logging.LogRecord("cameleer", logging.WARNING, "", 0, message, (), None))
                )
                self._dropped = 0
            batch = b""
            while self._lines and (not batch or len(batch) + len(self._lines[0]) <= _ATOMIC_BYTES):
                batch += self._lines.popleft()
            self._waiting_bytes -= len(batch)
            self._changed.notify_all()
            return batch
