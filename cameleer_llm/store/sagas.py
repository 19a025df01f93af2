"""Sagas that are not over yet. A row is deleted only when every action that it calls for has succeeded.

`due_at` is when another worker may take the saga: the end of the owner's lease, or the time of the next
retry. It is null once the retries have run out and the saga waits for a person.
"""

from collections.abc import Collection
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from cameleer_llm.store import keys
from cameleer_llm.store.transaction import LeaseLost, Transaction


class SagaStep(msgspec.Struct):
    number: int
    compensation: str | None
    completion: str | None
    options: dict[str, Any]
    caller: str = ""
    """The gateway key that its action is charged to."""


class OutsideKey(msgspec.Struct):
    """An idempotent key that is not in the store, with the proof that it takes to release it."""

    repository: str
    key: str
    proof: str


class Saga(msgspec.Struct):
    id: str
    route: str
    status: Literal["running", "compensating", "completing"]
    steps: list[SagaStep]
    held_keys: list[keys.Key | OutsideKey]
    """The idempotent keys around it."""
    attempts: int = 0
    error: str | None = None
    owner: str | None = None
    due_at: float | None = None
    started_at: float = 0


_COLUMNS = "id, route, status, steps, held_keys, attempts, error, owner, due_at, started_at"


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _select(tx: Transaction, condition: str, *values: object) -> list[Saga]:
    sagas = []
    for saga_id, route, status, steps, held, *rest in tx.rows(
        f"SELECT {_COLUMNS} FROM sagas WHERE {condition} ORDER BY started_at", *values
    ):
        decoded = (
            msgspec.json.decode(steps, type=list[SagaStep]),
            msgspec.json.decode(held, type=list[keys.Key | OutsideKey]),
        )
        sagas.append(Saga(saga_id, route, status, *decoded, *rest))
    return sagas


def _as_owner(tx: Transaction, saga: Saga, sql: str, *values: object) -> None:
    if not tx.change(f"{sql} WHERE id = ? AND owner = ?", *values, saga.id, saga.owner):
        raise LeaseLost(f"The lease on saga {saga.id} ran out, and another worker has taken it over.")


def begin(tx: Transaction, saga: Saga, lease: float) -> None:
    known = saga.id, saga.route, saga.status, _text(saga.steps), _text(saga.held_keys), saga.owner
    tx.write(
        f"INSERT INTO sagas ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, 0, NULL, ?, ?, ?)",
        *known,
        tx.now + lease,
        tx.now,
    )


def save(tx: Transaction, saga: Saga) -> None:
    changed = saga.status, _text(saga.steps), _text(saga.held_keys)
    _as_owner(tx, saga, "UPDATE sagas SET status = ?, steps = ?, held_keys = ?", *changed)


def finish(tx: Transaction, saga: Saga, *, release_keys: bool) -> None:
    _as_owner(tx, saga, "DELETE FROM sagas")
    for key in saga.held_keys if release_keys else ():
        if isinstance(key, keys.Key):
            keys.release(tx, key)


def postpone(tx: Transaction, saga: Saga, delay: float | None) -> None:
    """Gives the saga up for now, or, with no delay, until a person asks for it."""
    sql = "UPDATE sagas SET owner = NULL, attempts = ?, error = ?, due_at = ?"
    _as_owner(tx, saga, sql, saga.attempts, saga.error, None if delay is None else tx.now + delay)


def renew(tx: Transaction, ids: Collection[str], owner: str, lease: float) -> None:
    for saga_id in ids:
        tx.write("UPDATE sagas SET due_at = ? WHERE id = ? AND owner = ?", tx.now + lease, saga_id, owner)


def confirm(tx: Transaction, saga: Saga, lease: float) -> None:
    _as_owner(tx, saga, "UPDATE sagas SET due_at = ?", tx.now + lease)


def due(tx: Transaction) -> list[Saga]:
    return _select(tx, "due_at <= ?", tx.now)


def take(tx: Transaction, saga_id: str, owner: str, lease: float) -> Saga | None:
    """The saga, for the one worker that finds it due."""
    sql = "UPDATE sagas SET owner = ?, due_at = ? WHERE id = ? AND due_at <= ?"
    return (
        _select(tx, "id = ?", saga_id)[0] if tx.change(sql, owner, tx.now + lease, saga_id, tx.now) else None
    )


def may_free(tx: Transaction, key: keys.Key | OutsideKey) -> bool:
    """Whether the key is around a saga that may yet be undone, without a person's help."""
    written = _text(key).partition(',"proof":')[0]  # Whoever holds it.
    sql = """SELECT 1 FROM sagas
             WHERE due_at IS NOT NULL AND status <> 'completing' AND replace(held_keys, ?, '') <> held_keys"""
    return bool(tx.rows(sql, written))


def unfinished(tx: Transaction) -> list[Saga]:
    return _select(tx, "TRUE")


def retry(tx: Transaction, saga_id: str, *, without_key: bool = False) -> bool:
    for saga in _select(tx, "id = ? AND owner IS NULL", saga_id):
        steps = [replace(step, caller="") for step in saga.steps] if without_key else saga.steps
        tx.write(
            "UPDATE sagas SET attempts = 0, due_at = ?, steps = ? WHERE id = ?", tx.now, _text(steps), saga_id
        )
        return True
    return False
