"""Keeps a run in the store, from the moment that it has a name or reaches an effect."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from cameleer_llm.agent.envelope import Envelope, unrecorded_event
from cameleer_llm.agent.outcomes import Pending, digest
from cameleer_llm.agent.run import Answered, Entry, NoSuchRun, RunConflict, Start, Transcript, Turn
from cameleer_llm.core.messages import ToolCall
from cameleer_llm.core.request import to_json
from cameleer_llm.store import StoreError, Transaction, audit, calls, runs
from cameleer_llm.store.leases import Lease, extending, patience
from cameleer_llm.store.runs import RunRow, RunStatus

T = TypeVar("T")

_extend_run = extending("runs")
_decode_entry = msgspec.json.Decoder(Entry).decode


def read_transcript(tx: Transaction, row: RunRow) -> Transcript:
    transcript = Transcript(msgspec.json.decode(row.start, type=Start))
    for entry, _ in runs.entries(tx, row.id):
        transcript.add(_decode_entry(entry))
    return transcript


def pending_calls(tx: Transaction, run_id: str) -> list[Pending]:
    return [Pending.of(call) for call in calls.of_run(tx, run_id) if call.status in ("awaiting", "unknown")]


class Journal:
    def __init__(self, envelope: Envelope, run_id: str, caller: str = "", step: str | None = None) -> None:
        self.run_id, self.caller, self._step = run_id, caller, step
        self.transcript: Transcript
        self.row: RunRow | None = None
        """None until the run is in the store."""
        self.is_resumed = False
        self._envelope, self._store = envelope, envelope.store
        self._lease = Lease(envelope.store, _extend_run, envelope.lease)
        self._written = 0
        self._is_released = False
        self._retry_after: float | None = None
        self._calls: list[ToolCall] = []
        self._writing = asyncio.Lock()

    async def open(self, start: Start | None, *, even_if_completed: bool = False) -> None:
        """Takes the run of this name, waiting out another worker's lease, or begins it if there is a `start`."""

        async def try_once() -> bool:
            if is_open := await self._store.run_unsynced(self._open, start, even_if_completed):
                self._opened()
            return is_open

        self._envelope.expire_now_and_then()
        pauses = patience()
        while not await _uninterrupted(try_once()):
            await asyncio.sleep(next(pauses))

    async def open_if_due(self, retry_after: float) -> RunRow | None:
        """For a server that goes on with a run in its caller's place. If it lets go, no one tries for a while."""

        def take(tx: Transaction) -> RunRow | None:
            row = runs.find(tx, self.run_id)
            if row is None or row.due_at is None or row.due_at > tx.now:
                return None
            runs.take(tx, row, self._lease.owner, self._lease.seconds)
            if row.status in ("running", "waiting"):
                row.update(tx, owes_result=1)
            elif row.owes_result:
                row.update(tx, owes_result=row.owes_result + 1)
            return self._read(tx, row)

        self._retry_after = retry_after
        if row := await self._store.run_unsynced(take):
            self._opened()
        return row

    async def delivered(self) -> None:
        def settle(tx: Transaction) -> RunRow:
            row = self._held(tx)
            row.update(tx, owes_result=0)
            runs.finish(tx, row, row.status, row.error, self._envelope.retention)
            return row

        self.row = await self._store.run_unsynced(settle)

    def _opened(self) -> None:
        self._written = len(self.transcript.entries)
        self._calls = self.transcript.turns[-1].message.tool_calls if self.transcript.turns else []
        if self.is_held:
            self._lease.hold(self.run_id)

    def _open(self, tx: Transaction, start: Start | None, even_if_completed: bool) -> bool:
        row = runs.find(tx, self.run_id)
        if row is None:
            if start is None:
                raise NoSuchRun(
                    f"There is no run '{self.run_id}'. One with no name and no effects is not kept."
                )
            self.transcript = Transcript(start)
            self.row = self._begin(tx)
            return True
        if start is not None and row.fingerprint != self._fingerprint(start):
            raise RunConflict(f"The run '{self.run_id}' already exists, with another prompt or context.")
        needs_lease = row.status != "completed" or even_if_completed
        if needs_lease and not runs.take(tx, row, self._lease.owner, self._lease.seconds):
            return False
        self._read(tx, row)
        return True

    def _read(self, tx: Transaction, row: RunRow) -> RunRow:
        self.row, self.caller, self.is_resumed = row, row.caller, True
        self.transcript = read_transcript(tx, row)
        return row

    def _begin(self, tx: Transaction) -> RunRow:
        start = self.transcript.start
        row = RunRow(self.run_id, self._step, self.caller, self._fingerprint(start), to_json(start).decode())
        runs.begin(tx, row, self._lease.owner, self._lease.seconds)
        return row

    def _held(self, tx: Transaction) -> RunRow:
        assert self.row
        return runs.held(tx, self.row, self._lease.owner)

    def _fingerprint(self, start: Start) -> str:
        return digest(self._step, self.caller, start.messages, start.context)

    @property
    def is_held(self) -> bool:
        return self.row is not None and self.row.owner == self._lease.owner

    async def commit_with(self, claim: Callable[[Transaction], T]) -> T:
        """One synced transaction, so that no call is on record without the turn that asked for it."""

        def while_held(tx: Transaction) -> T:
            self._held(tx)
            return claim(tx)

        async with self._writing:
            is_first = self.row is None
            if is_first or len(self.transcript.entries) > self._written:
                claimed = await self._commit(self._store.run, lambda tx, _: claim(tx))
                if is_first and not self._is_released:
                    self._lease.hold(self.run_id)
                return claimed
        return await self._store.run(while_held)  # Outside the lock, so that a turn's calls share a sync.

    async def save(self) -> None:
        # A result that is in the ledger can wait for the next write: asking again would replay it.
        new = self.transcript.entries[self._written :]
        can_wait = (isinstance(each, Answered) and each.outcome.call_id for each in new)
        if self.row is not None and not all(can_wait):
            async with self._writing:
                await self._write()

    async def close(self, status: RunStatus, error: str | None, waits_for: Sequence[Pending] = ()) -> None:
        def end(tx: Transaction, row: RunRow) -> None:
            if status == "waiting":
                # A decision may have come since the loop looked.
                undecided = {each.id for each in pending_calls(tx, row.id)}
                runs.park(tx, row, can_go_on=any(each.id not in undecided for each in waits_for))
            else:
                runs.finish(tx, row, status, error, self._envelope.retention)

        if self.row is not None:
            await self.update(end)

    async def update(self, change: Callable[[Transaction, RunRow], None]) -> None:
        async with self._writing:
            await self._write(change)

    def release(self, *, hand_over: bool = False) -> None:
        """Lets go of a run that was not closed, so that no one has to wait out the lease.

        It counts as failed, unless it is handed over to the next server.
        """
        if hand_over:
            self._retry_after = 0.0
        self._lease.drop()
        # A claim that is under way may be about to put the run on record.
        if (self.is_held or self._writing.locked()) and not self._is_released:
            self._is_released = True
            self._envelope.keep(self._let_go())

    async def _let_go(self) -> None:
        with suppress(StoreError):
            async with self._writing:
                if not self.is_held:
                    return
                if len(self.transcript.entries) > self._written:
                    await self._write()
                await self._store.run_unsynced(
                    runs.let_go, self.run_id, self._lease.owner, self._envelope.retention, self._retry_after
                )

    async def _write(self, then: Callable[[Transaction, RunRow], None] = lambda tx, row: None) -> None:
        """Nothing here waits for the disk: the next claim's sync covers all that came before it."""
        await _uninterrupted(self._commit(self._store.run_unsynced, then))

    async def _commit(
        self, run: Callable[..., Awaitable[Any]], then: Callable[[Transaction, RunRow], T]
    ) -> T:
        await self.transcript.load_prices()
        self.transcript.price()
        new = self.transcript.entries[self._written :]

        def write(tx: Transaction) -> tuple[RunRow, list[ToolCall], T]:
            row = self._begin(tx) if self.row is None else self._held(tx)
            if row.status != "running" and not row.rolled_back:
                row.update(tx, status="running", error=None)
            runs.append(tx, row.id, self._written, [to_json(entry).decode() for entry in new])
            return row, self._audit(tx, new), then(tx, row)

        result: T
        self.row, self._calls, result = await run(write)
        self._written += len(new)
        return result

    def _audit(self, tx: Transaction, entries: Sequence[Entry]) -> list[ToolCall]:
        """The ledger audits the calls that reach it. The others are audited here."""
        tool_calls = self._calls
        for entry in entries:
            if isinstance(entry, Turn):
                tool_calls = entry.message.tool_calls
            elif isinstance(entry, Answered) and entry.outcome.call_id is None:
                call = tool_calls[entry.position]
                arguments = to_json(call.invalid_arguments or call.arguments).decode()
                audit.record(
                    tx, unrecorded_event(entry.outcome), call.name, None, self.run_id, self.caller, arguments
                )
        return tool_calls


async def _uninterrupted(work: Awaitable[T]) -> T:
    """A write goes on in its thread after a cancellation, so we wait to learn what it did."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
