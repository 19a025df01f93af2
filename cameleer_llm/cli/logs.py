"""The log of a running server, written by a thread so that a slow terminal does not hold up the routes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import QueueHandler, QueueListener
from queue import Queue

MAX_WAITING_LINES = 10_000


class _WaitingHandler(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        record.name = record.name.removeprefix("cameleer.route.")
        self.queue.put(record)  # type: ignore[attr-defined]  # When it is full, wait rather than lose a line.


@contextmanager
def logging_to_stderr(level: str) -> Iterator[None]:
    lines: Queue[logging.LogRecord] = Queue(MAX_WAITING_LINES)
    output = logging.StreamHandler()
    output.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(name)s: %(message)s"))
    listener = QueueListener(lines, output)
    logging.getLogger().addHandler(_WaitingHandler(lines))
    logging.getLogger("cameleer").setLevel(level.upper())
    listener.start()
    try:
        yield
    finally:
        lines.join()
        listener.stop()
