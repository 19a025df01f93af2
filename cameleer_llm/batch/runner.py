"""Sends the lines that have no result yet, a few at a time."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO

import msgspec

from cameleer_llm.batch.bills import Bill, current_bill
from cameleer_llm.batch.lines import BadLine, id_of, numbered_lines, parse
from cameleer_llm.batch.plan import Plan
from cameleer_llm.batch.results import Record, Results, Status, digest, read_records
from cameleer_llm.batch.senders import Sender
from cameleer_llm.core.errors import ConfigError, ModelError
from cameleer_llm.core.messages import Json
from cameleer_llm.core.tasks import together
from cameleer_llm.core.usage import NO_USAGE
from cameleer_llm.engine.errors import RouteError, describe
from cameleer_llm.server.gateway.clients.refusal import Refusal
from cameleer_llm.store import StoreError

MAX_FAILURES_IN_A_ROW = 20
SYNC_EVERY_SECONDS = 1.0

_HITS_EVERY_LINE = "authentication", "quota"
_OUTAGES = "rate_limit", "provider", "timeout", "connection", "bad_reply", "unavailable"


@dataclass
class Tally:
    """How far a batch has come."""

    lines: int = 0
    reused: int = 0
    """Lines that an earlier run had answered."""
    statuses: Counter[Status] = field(default_factory=Counter)
    bill: Bill = field(default_factory=Bill)
    """Of this run alone."""
    retired: int = 0
    stopped_by: str | None = None


@dataclass(kw_only=True)
class Batch:
    sender: Sender
    setup: str
    results: Results
    tally: Tally
    report: Callable[[Record], None]
    """Told of each line that does not end well."""
    concurrency: int
    max_cost: float | None = None
    allows_mixed: bool = False
    retries_unknown: bool = False
    _failures_in_a_row: int = 0

    @contextmanager
    def ready(self, source: IO[bytes]) -> Iterator[None]:
        """Takes the output, and reads both files. Nothing is sent until `run`."""
        with self.results.locked(), closing(Plan()) as self._plan:
            for record in read_records(self.results.retired):
                self._plan.add_result(record.key, record, is_retired=True)
            for record in read_records(self.results.path):
                self._check_setup(record)
                self._plan.add_result(record.key, record)
            for number, text in numbered_lines(source):  # All of them, so that the file may change meanwhile.
                self._plan_line(number, text)
            if not self.tally.lines:
                raise ConfigError("The input is empty.")
            yield

    async def run(self) -> None:
        with self.results.appending():
            for record in self._plan.returned():
                self.results.append(record)
            await self._send_all()
        self.tally.retired = sum(1 for _ in self._plan.retired(only_new=True))
        self.results.rewrite(self._plan.records(), self._plan.retired())

    def _check_setup(self, record: Record) -> None:
        if record.setup != self.setup and self._is_final(record) and not self.allows_mixed:
            raise ConfigError(
                f"The earlier results for {self.results.path} came from another model, route or setting"
                f"{f' ({record.model})' if record.model else ''}. Name another --output to send every line "
                "anew, or add --allow-mixed to keep them and send only the rest."
            )

    def _plan_line(self, number: int, text: bytes) -> None:
        self.tally.lines += 1
        fields: Json = {}
        try:
            fields = parse(text)
            key = self._plan.add_line(number, digest(self.sender.identity(fields)))
        except BadLine as fault:
            error = {"code": "invalid_line", "message": str(fault)}
            record = Record(line=number, status="invalid", error=error, **id_of(fields))
            self._end(self._plan.add_line(number, "invalid"), record)
            return
        earlier = self._plan.result(key)
        if earlier and self._is_final(earlier):
            self._check_setup(earlier)  # It may have been retired.
            earlier.line = number
            self.tally.reused += earlier.status == "ok"
            self._count(earlier)
        else:
            self._plan.add_work(number, text, is_retry=earlier is not None)

    def _is_final(self, record: Record) -> bool:
        return record.status == "ok" or (record.effects and not self.retries_unknown)

    async def _send_all(self) -> None:
        queue, is_done = self._plan.work(), asyncio.Event()

        async def work() -> None:
            while (line := next(queue, None)) and not self._must_stop():
                await self._send(*line)
                await asyncio.sleep(0)  # A route that never waits must not shut out Ctrl-C.

        async def send() -> None:
            await together(work() for _ in range(self.concurrency))
            is_done.set()

        async def sync() -> None:
            while not is_done.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(is_done.wait(), SYNC_EVERY_SECONDS)
                await asyncio.to_thread(self.results.sync)

        # If the output cannot be written, they all stop: more calls would be paid for nothing.
        await together([sync(), send()])

    def _must_stop(self) -> bool:
        bill = self.tally.bill
        if self.max_cost is not None and bill.unpriced:
            self._stop("--max-cost needs a known price. Add the model to [prices] in cameleer.toml.")
        elif self.max_cost is not None and not bill.cost < self.max_cost:
            self._stop("It has reached --max-cost.")
        return self.tally.stopped_by is not None

    def _stop(self, reason: str) -> None:
        self.tally.stopped_by = self.tally.stopped_by or reason

    async def _send(self, number: int, key: str, text: bytes) -> None:
        fields, bill = parse(text), Bill(self.tally.bill)
        record = Record(line=number, status="started", key=key, setup=self.setup, **id_of(fields))
        if earlier := self._plan.result(key):
            record.run, record.effects = earlier.run, earlier.effects
            record.status = "unknown" if earlier.effects else "started"
        current_bill.set(bill)
        try:
            await self.sender.send(fields, record, self._checkpoint)
            self._failures_in_a_row = 0
        except Exception as failure:
            record.status, record.error = "unknown" if record.effects else "failed", _error(failure)
            self._weigh(record.error)
        if bill.usage != NO_USAGE:
            usage = msgspec.structs.asdict(bill.usage)
            record.usage = {name: count for name, count in usage.items() if count}
            record.cost = None if bill.unpriced else round(bill.cost, 10)
        self.results.append(record)
        self._end(key, record)

    async def _checkpoint(self, record: Record, *, synced: bool) -> None:
        self.results.append(record)
        if synced:
            await asyncio.to_thread(self.results.sync)

    def _weigh(self, error: Json) -> None:
        """Once a line has worked, a refusal is taken to be the fault of the line that got it."""
        if error["code"] in _OUTAGES or not self.tally.statuses["ok"]:
            self._failures_in_a_row += 1
        if error["code"] in _HITS_EVERY_LINE:
            self._stop(f"Every line would fail in the same way. {error['message']}")
        elif self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            self._stop(f"{MAX_FAILURES_IN_A_ROW} lines in a row have failed. {error['message']}")

    def _end(self, key: str, record: Record) -> None:
        self._plan.add_result(key, record)
        self._count(record)

    def _count(self, record: Record) -> None:
        self.tally.statuses[record.status] += 1
        if record.status != "ok":
            self.report(record)


def _error(failure: Exception) -> Json:
    if isinstance(failure, ModelError):
        return {"code": failure.kind, "message": str(failure)}
    if isinstance(failure, Refusal):
        return {"code": "invalid_request", "message": failure.message}
    is_outage = isinstance(failure, StoreError) or (isinstance(failure, RouteError) and failure.status > 500)
    return {"code": "unavailable" if is_outage else "route", "message": describe(failure)}
