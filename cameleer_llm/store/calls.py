"""The ledger of tool calls with effects. Each function here is one atomic step of a call's life:

    awaiting ─► approved ─► running ─► done ─► compensated
        │                    ▲ │  └──► failed
        └─► denied           │ ▼
                           unknown ──► (a person) done or approved

`call_askers` says which call each asker got. Several may share one: runs that were served the same turn, and
any that give the same declared key.
"""

from collections.abc import Container
from typing import ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from cameleer_llm.core.messages import Json
from cameleer_llm.store import audit, runs
from cameleer_llm.store.rows import Row
from cameleer_llm.store.runs import EXPIRED_AT_ONCE
from cameleer_llm.store.transaction import LeaseLost, Transaction

CallStatus = Literal["awaiting", "approved", "running", "unknown", "done", "failed", "denied", "compensated"]
Verdict = Literal["start", "recover", "busy", "waiting", "replay", "conflict", "others"]
_STOPPED = "The process that was running it stopped."
_OF_RUN = (
    "id IN (SELECT call_id FROM call_askers WHERE run_id = ?) ORDER BY COALESCE(ended_at, asked_at), asked_at"
)
_PENDING = """ended_at IS NULL AND caller = COALESCE(?, caller)
    AND (status IN ('awaiting', 'unknown') OR (status = 'running' AND due_at <= ?))"""


class CallError(ValueError):
    """A decision that cannot be made: there is no such call, or it is not waiting for that."""


class NoSuchCall(CallError):
    pass


class CallRow(Row):
    table: ClassVar[str] = "calls"

    id: str
    """The identity of its first asker."""
    tool: str
    arguments: str
    digest: str
    """Of the arguments, however they were spelled."""
    fingerprint: str
    """Of the tool, the arguments and the scope."""
    audience: str
    """Of the gateway key and the context: who may see the result."""
    caller: str
    run_id: str | None
    """The run that started it, and whose rollback undoes it."""
    held_key: str | None
    key_ttl: float | None
    undoes: str | None
    retention: float
    status: CallStatus
    output: str | None = None
    note: str | None = None
    """Why it is unknown, failed or denied."""
    doubted: int = 0
    """Its outcome has been unknown. Whoever asks for the same while it is open means this very call."""
    owner: str | None = None
    due_at: float | None = None
    asked_at: float = 0
    ended_at: float | None = None
    expires_at: float | None = None

    def is_held(self, now: float) -> bool:
        return self.owner is not None and (self.due_at or 0) > now


class Claimant(NamedTuple):
    owner: str
    lease: float
    can_recover: bool
    """The tool is idempotent, or has a reconcile hook."""
    alive: Container[str]
    """The owners that are known to be alive, being in this process."""
    watched: str | None
    """The call that it was last told to wait for."""


def claim(tx: Transaction, asked: CallRow, claimant: Claimant) -> tuple[Verdict, CallRow]:
    """Finds the call that `asked` stands for, or records it. Only "start" and "recover" let the tool run."""
    call = by_identity(tx, asked.id) or _by_key(tx, asked) or _unsettled_twin(tx, asked, claimant)
    running: Json = {"status": "running", "owner": claimant.owner, "due_at": tx.now + claimant.lease}
    if call is None:
        may_start = asked.status == "approved"
        call = replace(asked, asked_at=tx.now, **(running if may_start else {}))
        call.insert(tx)
        _add_asker(tx, call, asked)
        _log(tx, "asked" if may_start else "held", call, arguments=call.arguments)
        if may_start:
            _log(tx, "started", call)
        return "start" if may_start else "waiting", call
    if call.digest != asked.digest and call.arguments != asked.arguments:
        _log(tx, "conflict", call, asked, arguments=asked.arguments)
        return "conflict", call
    _notice_lapse(tx, call)
    if call.status == "running":
        return "busy", call
    if call.audience != asked.audience:
        _log(tx, "duplicate", call, asked)
        return "others", call
    _add_asker(tx, call, asked)
    if call.ended_at is not None:
        _log(tx, "replayed", call, asked)
        return "replay", call
    recovers = call.status == "unknown" and claimant.can_recover and not call.is_held(tx.now)
    if call.status != "approved" and not recovers:
        return "waiting", call
    call.update(tx, **running, run_id=asked.run_id)
    _log(tx, "recovering" if recovers else "started", call)
    return "recover" if recovers else "start", call


def _add_asker(tx: Transaction, call: CallRow, asked: CallRow) -> None:
    sql = "INSERT INTO call_askers (identity, run_id, call_id) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.write(sql, asked.id, asked.run_id or "", call.id)


def by_identity(tx: Transaction, identity: str) -> CallRow | None:
    return CallRow.first(tx, "id = (SELECT call_id FROM call_askers WHERE identity = ? LIMIT 1)", identity)


def _by_key(tx: Transaction, asked: CallRow) -> CallRow | None:
    call = CallRow.first(tx, "held_key = ?", asked.held_key) if asked.held_key else None
    if call and call.key_ttl and call.ended_at is not None and call.ended_at + call.key_ttl <= tx.now:
        call.update(tx, held_key=None)
        return None
    return call


def _unsettled_twin(tx: Transaction, asked: CallRow, claimant: Claimant) -> CallRow | None:
    """The same call, asked for earlier, whose outcome is unknown or may yet turn out so."""
    twins = CallRow.where(tx, "fingerprint = ? AND ended_at IS NULL", asked.fingerprint)
    if claimant.watched:  # Someone else may have recovered it since the last look.
        twins += CallRow.where(tx, "id = ? AND fingerprint = ?", claimant.watched, asked.fingerprint)
    for call in twins:
        if call.doubted or (call.status == "running" and call.owner not in claimant.alive):
            return call
    return None


def _notice_lapse(tx: Transaction, call: CallRow) -> None:
    if call.status == "running" and not call.is_held(tx.now):
        call.update(tx, status="unknown", doubted=1, owner=None, note=_STOPPED)
        _log(tx, "unknown", call, note=call.note)


def settle(
    tx: Transaction, call_id: str, owner: str, status: CallStatus, output: str | None, note: str | None
) -> None:
    """Records what the worker that ran the call knows."""
    call = _owned(tx, call_id, owner)
    if status == "unknown":
        call.update(tx, status=status, doubted=1, note=note, owner=None)
    else:
        _end(tx, call, status, output, note)
    _log(tx, status, call, note=note)


def overran(tx: Transaction, call_id: str, owner: str, note: str) -> None:
    """The call is past its timeout but still running, so its worker keeps the lease and may yet settle it."""
    call = _owned(tx, call_id, owner)
    call.update(tx, status="unknown", doubted=1, note=note)
    _log(tx, "unknown", call, note=note)


def confirm(tx: Transaction, call_id: str, owner: str, lease: float) -> None:
    """Its worker is about to run the call again, and must still hold it."""
    call = _owned(tx, call_id, owner)
    call.update(tx, doubted=1, due_at=tx.now + lease)
    _log(tx, "restarted", call)


def _owned(tx: Transaction, call_id: str, owner: str) -> CallRow:
    if (call := CallRow.first(tx, "id = ? AND owner = ?", call_id, owner)) is None:
        raise LeaseLost(f"The lease on call {call_id} ran out, so its outcome was not recorded.")
    return call


def _end(tx: Transaction, call: CallRow, status: CallStatus, output: str | None, note: str | None) -> None:
    held_key = call.held_key if status == "done" else None
    lives_for = call.retention if held_key is None else call.key_ttl and max(call.key_ttl, call.retention)
    expires_at = lives_for and tx.now + lives_for
    changes = {"status": status, "output": output, "note": note, "held_key": held_key, "owner": None}
    call.update(tx, **changes, ended_at=tx.now, expires_at=expires_at)
    if status == "done" and call.undoes and (undone := find(tx, call.undoes)):
        _end(tx, undone, "compensated", undone.output, None)
        _log(tx, "compensated", undone)
    runs.wake(tx, call.id)


def approve(tx: Transaction, call_id: str, actor: str) -> CallRow:
    call = _waiting_for(tx, call_id, "awaiting")
    call.update(tx, status="approved")
    return _decided(tx, call, "approved", actor)


def deny(tx: Transaction, call_id: str, actor: str, reason: str) -> CallRow:
    call = _waiting_for(tx, call_id, "awaiting")
    _end(tx, call, "denied", None, reason)
    return _decided(tx, call, "denied", actor, reason)


def resolve(tx: Transaction, call_id: str, actor: str, output: str | None) -> CallRow:
    """A person says that the call happened, with this output; or, with None, that it did not and should run."""
    call = _waiting_for(tx, call_id, "unknown")
    if output is not None:
        _end(tx, call, "done", output, None)
    elif call.is_held(tx.now):
        raise CallError(f"Call {call_id} is still running past its timeout, so it cannot be tried again yet.")
    else:
        call.update(tx, status="approved", owner=None)
    return _decided(tx, call, "resolved", actor, "It did not happen." if output is None else "It happened.")


def withdraw(tx: Transaction, run_id: str) -> None:
    """Denies a rolled-back run's calls that have not started, unless someone else waits for them."""
    others = """SELECT 1 FROM call_askers LEFT JOIN runs ON runs.id = run_id
                WHERE call_id = ? AND COALESCE(rolled_back, 0) = 0"""
    for call in of_run(tx, run_id):
        if call.status in ("awaiting", "approved") and not call.undoes and not tx.rows(others, call.id):
            _end(tx, call, "denied", None, "The run was rolled back.")
            _log(tx, "denied", call, note=call.note)


def _waiting_for(tx: Transaction, call_id: str, status: CallStatus) -> CallRow:
    if (call := find(tx, call_id)) is None:
        raise NoSuchCall(f"There is no call {call_id}.")
    if call.status != status:
        wanted = "approval" if status == "awaiting" else "its outcome"
        raise CallError(f"Call {call_id} is {call.status}, so it is not waiting for {wanted}.")
    return call


def _decided(tx: Transaction, call: CallRow, event: str, actor: str, note: str | None = None) -> CallRow:
    audit.record(tx, event, call.tool, call.id, call.run_id, actor, note=note)
    runs.wake(tx, call.id)
    return call


def _log(
    tx: Transaction,
    event: str,
    call: CallRow,
    asker: CallRow | None = None,
    *,
    arguments: str | None = None,
    note: str | None = None,
) -> None:
    asker = asker or call
    audit.record(tx, event, call.tool, call.id, asker.run_id, asker.caller, arguments, note)


def find(tx: Transaction, call_id: str) -> CallRow | None:
    return next(iter(_current(tx, CallRow.where(tx, "id = ?", call_id))), None)


def of_run(tx: Transaction, run_id: str) -> list[CallRow]:
    """The calls that a run asked for, oldest first."""
    return _current(tx, CallRow.where(tx, _OF_RUN, run_id))


def seen_of_run(tx: Transaction, run_id: str) -> list[CallRow]:
    return _as_seen(tx, CallRow.where(tx, _OF_RUN, run_id))


def pending(tx: Transaction) -> list[CallRow]:
    """The calls that wait for a person."""
    unended = _current(tx, CallRow.where(tx, "ended_at IS NULL ORDER BY asked_at"))
    return [call for call in unended if call.status in ("awaiting", "unknown")]


def pending_after(
    tx: Transaction, after: tuple[float, str] | None, limit: int, caller: str | None
) -> list[CallRow]:
    condition = f"{_PENDING} AND (asked_at, id) > (?, ?) ORDER BY asked_at, id LIMIT ?"
    return _as_seen(tx, CallRow.where(tx, condition, caller, tx.now, *(after or (0.0, "")), limit))


def count_pending(tx: Transaction) -> int:
    return int(tx.rows(f"SELECT COUNT(*) FROM calls WHERE {_PENDING}", None, tx.now)[0][0])


def recent(tx: Transaction, limit: int) -> list[CallRow]:
    return _current(tx, CallRow.where(tx, "TRUE ORDER BY asked_at DESC LIMIT ?", limit))


def _current(tx: Transaction, found: list[CallRow]) -> list[CallRow]:
    for call in found:
        _notice_lapse(tx, call)
    return found


def _as_seen(tx: Transaction, found: list[CallRow]) -> list[CallRow]:
    """`_current` for a transaction that only reads. The lapse is recorded by whoever next acts on the call."""
    for call in found:
        if call.status == "running" and not call.is_held(tx.now):
            call.status, call.note = "unknown", _STOPPED
    return found


def expire(tx: Transaction) -> bool:
    """Deletes ended calls that are past their time, hold no key and belong to no run. True if there may be more."""
    in_a_run = "SELECT 1 FROM call_askers JOIN runs ON runs.id = call_askers.run_id WHERE call_id = calls.id"
    sql = f"SELECT id FROM calls WHERE expires_at <= ? AND NOT EXISTS ({in_a_run}) LIMIT ?"
    old = tx.rows(sql, tx.now, EXPIRED_AT_ONCE)
    for (call_id,) in old:
        tx.write("DELETE FROM call_askers WHERE call_id = ?", call_id)
        tx.write("DELETE FROM calls WHERE id = ?", call_id)
    return len(old) == EXPIRED_AT_ONCE
