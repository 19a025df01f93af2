"""Timers and watched folders: which process runs each, and how far it has come."""

from typing import ClassVar

from cameleer_llm.store.leases import Lease
from cameleer_llm.store.rows import Row
from cameleer_llm.store.transaction import LeaseLost, Transaction

FORGOTTEN_AFTER_SECONDS = 7 * 86400


class SourceRow(Row):
    table: ClassVar[str] = "sources"

    id: str
    """Also the repository of the idempotent keys that it remembers."""
    server: str
    owner: str
    due_at: float
    """The end of the owner's lease."""
    seen_at: float
    """When the owner was last known to be alive."""
    rounds: int = 0
    next_at: float | None = None


def is_free(tx: Transaction, source_id: str, lease: Lease) -> bool:
    return not SourceRow.first(tx, "id = ? AND owner <> ? AND due_at > ?", source_id, lease.owner, tx.now)


def take(tx: Transaction, source_id: str, lease: Lease, server: str, joined_at: float) -> SourceRow | None:
    """It goes on from where it was, unless its last owner was gone before this server joined: a restart."""
    if not is_free(tx, source_id, lease):
        return None
    if row := SourceRow.first(tx, "id = ? AND (server = ? OR seen_at >= ?)", source_id, server, joined_at):
        row.update(tx, server=server, owner=lease.owner, due_at=tx.now + lease.seconds, seen_at=tx.now)
        return row
    over, values = "FROM sources WHERE id = ? OR due_at < ?", (source_id, tx.now - FORGOTTEN_AFTER_SECONDS)
    tx.write(f"DELETE FROM idempotent_keys WHERE repository IN (SELECT id {over})", *values)
    tx.write(f"DELETE {over}", *values)
    row = SourceRow(source_id, server, lease.owner, tx.now + lease.seconds, tx.now)
    row.insert(tx)
    return row


def renew(tx: Transaction, source_id: str, lease: Lease, *, is_leaving: bool = False) -> bool:
    sql = "UPDATE sources SET due_at = ?, seen_at = ? WHERE id = ? AND owner = ?"
    return bool(tx.change(sql, tx.now + (0 if is_leaving else lease.seconds), tx.now, source_id, lease.owner))


def excuse(tx: Transaction, source_id: str, lease: Lease) -> None:
    """After an outage of the store, in which the owner could not renew, starts its lease afresh."""
    sql = "UPDATE sources SET due_at = ? WHERE id = ? AND due_at > seen_at"
    tx.write(sql, tx.now + lease.seconds, source_id)


def confirm(tx: Transaction, source_id: str, lease: Lease) -> None:
    if not renew(tx, source_id, lease):
        raise LeaseLost("Its lease ran out, and another worker has taken over.")


def begin_round(tx: Transaction, source_id: str, lease: Lease, number: int, until_next: float) -> None:
    confirm(tx, source_id, lease)
    tx.write(
        "UPDATE sources SET rounds = ?, next_at = ? WHERE id = ?", number, tx.now + until_next, source_id
    )


def remembered(tx: Transaction, source_id: str) -> list[str]:
    sql = "SELECT message_key FROM idempotent_keys WHERE repository = ? ORDER BY claimed_at"
    return [key for (key,) in tx.rows(sql, source_id)]
