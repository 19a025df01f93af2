"""The audit record: every call and every decision. Nothing changes or deletes an entry."""

import itertools
import os
from typing import ClassVar

from cameleer_llm.store.rows import Row
from cameleer_llm.store.transaction import Transaction

_sequence = itertools.count()


class AuditEntry(Row):
    table: ClassVar[str] = "audit"

    id: str
    """Sorts by time."""
    at: float
    event: str
    tool: str
    call_id: str | None
    run_id: str | None
    actor: str
    """The key that called or the person who decided. Empty for the program itself."""
    arguments: str | None
    """JSON, on the first entry of a call."""
    note: str | None


def record(
    tx: Transaction,
    event: str,
    tool: str,
    call_id: str | None,
    run_id: str | None,
    actor: str,
    arguments: str | None = None,
    note: str | None = None,
) -> None:
    entry_id = f"{int(tx.now * 1e6):016d}-{next(_sequence) % 10**8:08d}-{os.urandom(4).hex()}"
    AuditEntry(entry_id, tx.now, event, tool, call_id, run_id, actor, arguments, note).insert(tx)


def page(tx: Transaction, after: str = "", limit: int = 1000) -> list[AuditEntry]:
    return AuditEntry.where(tx, "id > ? ORDER BY id LIMIT ?", after, limit)
