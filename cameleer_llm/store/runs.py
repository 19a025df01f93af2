"""Journaled runs.

`due_at` is when another worker may take a run: the end of its owner's lease, or the moment at which one of the
calls that it waits for was decided. It is null while there is nothing to do.
"""

import math
from collections.abc import Collection, Sequence
from typing import ClassVar, Literal

from cameleer_llm.store.rows import Row
from cameleer_llm.store.transaction import LeaseLost, Transaction

RunStatus = Literal["running", "waiting", "completed", "failed"]
EXPIRED_AT_ONCE = 500


class RunRow(Row):
    table: ClassVar[str] = "runs"

    id: str
    step: str | None
    """The route step that a server resumes it with. None for a run of a Python agent."""
    caller: str
    fingerprint: str
    start: str
    status: RunStatus = "running"
    error: str | None = None
    rolled_back: int = 0
    owes_result: int = 0
    """Its caller has gone, so the result is due to the step's `onComplete`. It counts the tries, from 1."""
    owner: str | None = None
    due_at: float | None = None
    started_at: float = 0
    expires_at: float | None = None

    def is_held(self, now: float) -> bool:
        return self.owner is not None and (self.due_at or 0) > now


def find(tx: Transaction, run_id: str) -> RunRow | None:
    return RunRow.first(tx, "id = ?", run_id)


def entries(tx: Transaction, run_id: str) -> list[tuple[str, float]]:
    return tx.rows("SELECT entry, at FROM run_entries WHERE run_id = ? ORDER BY position", run_id)


def begin(tx: Transaction, run: RunRow, owner: str, lease: float) -> None:
    run.owner, run.due_at, run.started_at = owner, tx.now + lease, tx.now
    run.insert(tx)


def take(tx: Transaction, run: RunRow, owner: str, lease: float) -> bool:
    """False while another worker holds it."""
    if run.is_held(tx.now):
        return False
    run.update(tx, owner=owner, due_at=tx.now + lease, expires_at=None)
    return True


def held(tx: Transaction, run: RunRow, owner: str) -> RunRow:
    """The run as it is now. Every write goes through here, so a worker that has lost its lease cannot write.

    The columns that never change are not read again: `start` has the whole opening conversation.
    """
    sql = """SELECT status, error, rolled_back, owes_result, owner, due_at, started_at, expires_at
             FROM runs WHERE id = ? AND owner = ?"""
    if not (found := tx.rows(sql, run.id, owner)):
        raise LeaseLost(f"The lease on run {run.id} ran out, and another worker has taken it over.")
    return RunRow(run.id, run.step, run.caller, run.fingerprint, run.start, *found[0])


def append(tx: Transaction, run_id: str, first_position: int, new_entries: Sequence[str]) -> None:
    sql = "INSERT INTO run_entries (run_id, position, entry, at) VALUES (?, ?, ?, ?)"
    for position, entry in enumerate(new_entries, first_position):
        tx.write(sql, run_id, position, entry, tx.now)


def finish(tx: Transaction, run: RunRow, status: RunStatus, error: str | None, retention: float) -> None:
    due_at = tx.now if run.owes_result else None
    run.update(tx, status=status, error=error, owner=None, due_at=due_at, expires_at=tx.now + retention)


def let_go(tx: Transaction, run_id: str, owner: str, retention: float, pause: float | None) -> None:
    """For a worker that stops before the run does. With no `pause`, no server is to go on in its caller's place."""
    if (run := RunRow.first(tx, "id = ? AND owner = ?", run_id, owner)) is None:
        return
    if run.status == "running" and pause is None and not run.owes_result:
        finish(tx, run, "failed", "The run was cut short by its caller.", retention)
    else:
        is_over = run.status in ("completed", "failed")
        run.update(
            tx, owner=None, due_at=tx.now + (pause or 0), expires_at=tx.now + retention if is_over else None
        )


def park(tx: Transaction, run: RunRow, *, can_go_on: bool) -> None:
    due_at, owes_result = tx.now if can_go_on else None, int(run.step is not None)
    run.update(tx, status="waiting", error=None, owner=None, due_at=due_at, owes_result=owes_result)


def wake(tx: Transaction, call_id: str) -> None:
    """Makes the runs that wait for this call due."""
    askers = "SELECT run_id FROM call_askers WHERE call_id = ?"
    tx.write(
        f"UPDATE runs SET due_at = ? WHERE owner IS NULL AND status = 'waiting' AND id IN ({askers})",
        tx.now,
        call_id,
    )


def request_resume(tx: Transaction, run: RunRow) -> None:
    """Has a server that knows the run's step take it up, even if it failed."""
    if not run.is_held(tx.now) and run.status != "completed" and not run.rolled_back:
        run.update(tx, status="running", owner=None, due_at=tx.now, owes_result=1, expires_at=None)


def due(tx: Transaction, steps: Collection[str], limit: int) -> list[RunRow]:
    known = ", ".join("?" * len(steps))
    condition = f"step IS NOT NULL AND due_at IS NOT NULL AND due_at <= ? AND step IN ({known})"
    return RunRow.where(tx, f"{condition} ORDER BY due_at LIMIT ?", tx.now, *steps, limit)


def open_steps(tx: Transaction) -> set[str]:
    sql = "SELECT DISTINCT step FROM runs WHERE step IS NOT NULL AND expires_at IS NULL"
    return {step for (step,) in tx.rows(sql)}


def recent(
    tx: Transaction, status: str | None, limit: int, after: tuple[float, str] | None = None
) -> list[RunRow]:
    """Newest first. `after` is the start and the id of the last that was seen."""
    # Not COALESCE, which no index would serve.
    of_status, values = ("status = ? AND", [status]) if status else ("", [])
    condition = f"{of_status} (started_at, id) < (?, ?) ORDER BY started_at DESC, id DESC LIMIT ?"
    return RunRow.where(tx, condition, *values, *(after or (math.inf, "")), limit)


def expire(tx: Transaction) -> bool:
    """Deletes finished runs that are past their time. True if there may be more."""
    old = tx.rows(
        "SELECT id FROM runs WHERE expires_at <= ? AND owes_result = 0 LIMIT ?", tx.now, EXPIRED_AT_ONCE
    )
    for (run_id,) in old:
        tx.write("DELETE FROM run_entries WHERE run_id = ?", run_id)
        tx.write("DELETE FROM runs WHERE id = ?", run_id)
        # The calls keep their identities for a while longer, but a new run of this name is not their run.
        tx.write(
            "UPDATE calls SET run_id = NULL WHERE run_id = ? "
            "AND id IN (SELECT call_id FROM call_askers WHERE run_id = ?)",
            run_id,
            run_id,
        )
    return len(old) == EXPIRED_AT_ONCE
