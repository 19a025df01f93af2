"""Idempotent keys."""

from typing import NamedTuple

from cameleer_llm.store.transaction import LeaseLost, Transaction


class Key(NamedTuple):
    repository: str
    key: str


def claim(tx: Transaction, key: Key, ttl: float | None, *, is_leased: bool = False) -> bool:
    """True for the one caller that finds the key free."""
    tx.write("DELETE FROM idempotent_keys WHERE expires_at <= ?", tx.now)
    sql = """INSERT INTO idempotent_keys (repository, message_key, claimed_at, expires_at, is_leased)
             VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
    return tx.change(sql, *key, tx.now, tx.now + ttl if ttl else None, int(is_leased)) == 1


def hold(tx: Transaction, key: Key, lease: float) -> float | None:
    """Claims the key for the length of a lease. Gives the proof of holding it, or None if it is taken."""
    return tx.now if claim(tx, key, lease, is_leased=True) else None


def extend(
    tx: Transaction, key: Key, proof: float, seconds: float | None, *, is_leased: bool = False
) -> None:
    """Keeps a held key for that much longer, or with None for ever."""
    sql = """UPDATE idempotent_keys SET expires_at = ?, is_leased = ?
             WHERE repository = ? AND message_key = ? AND claimed_at = ?"""
    if not tx.change(sql, tx.now + seconds if seconds else None, int(is_leased), *key, proof):
        raise LeaseLost("The lease on an idempotent key ran out, and another message may have taken it.")


def is_claimed(tx: Transaction, key: Key, *, for_good: bool = False) -> bool:
    """`for_good` leaves out a key that is only leased."""
    sql = """SELECT is_leased FROM idempotent_keys
             WHERE repository = ? AND message_key = ? AND (expires_at IS NULL OR expires_at > ?)"""
    return any(not (for_good and is_leased) for (is_leased,) in tx.rows(sql, *key, tx.now))


def oldest_in(tx: Transaction, repository: str) -> Key | None:
    sql = """SELECT repository, message_key FROM idempotent_keys
             WHERE repository = ? AND (expires_at IS NULL OR expires_at > ?) ORDER BY claimed_at LIMIT 1"""
    return next((Key(*row) for row in tx.rows(sql, repository, tx.now)), None)


def release(tx: Transaction, key: Key, proof: float | None = None) -> None:
    sql = "DELETE FROM idempotent_keys WHERE repository = ? AND message_key = ?"
    tx.write(f"{sql} AND claimed_at = COALESCE(?, claimed_at)", *key, proof)
