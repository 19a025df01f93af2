"""Idempotent keys."""

from typing import NamedTuple

from cameleer_llm.store.transaction import LeaseLost, Transaction


class Key(NamedTuple):
    repository: str
    key: str


def claim(tx: Transaction, key: Key, ttl: float | None) -> bool:
    """True for the one caller that finds the key free."""
    tx.change("DELETE FROM idempotent_keys WHERE expires_at <= ?", tx.now)
    sql = """INSERT INTO idempotent_keys (repository, message_key, claimed_at, expires_at)
             VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"""
    return tx.change(sql, *key, tx.now, tx.now + ttl if ttl else None) == 1


def hold(tx: Transaction, key: Key, lease: float) -> float | None:
    """Claims the key for the length of a lease. Gives the proof of holding it, or None if it is taken."""
    return tx.now if claim(tx, key, lease) else None


def extend(tx: Transaction, key: Key, proof: float, seconds: float | None) -> None:
    """Keeps a held key for that much longer, or with None for ever."""
    sql = "UPDATE idempotent_keys SET expires_at = ? WHERE repository = ? AND message_key = ? AND claimed_at = ?"
    if not tx.change(sql, tx.now + seconds if seconds else None, *key, proof):
        raise LeaseLost("The lease on an idempotent key ran out, and another message may have taken it.")


def is_claimed(tx: Transaction, key: Key) -> bool:
    sql = """SELECT 1 FROM idempotent_keys
             WHERE repository = ? AND message_key = ? AND (expires_at IS NULL OR expires_at > ?)"""
    return bool(tx.rows(sql, *key, tx.now))


def oldest_in(tx: Transaction, repository: str) -> Key | None:
    sql = """SELECT repository, message_key FROM idempotent_keys
             WHERE repository = ? AND (expires_at IS NULL OR expires_at > ?) ORDER BY claimed_at LIMIT 1"""
    return next((Key(*row) for row in tx.rows(sql, repository, tx.now)), None)


def release(tx: Transaction, key: Key, proof: float | None = None) -> None:
    sql = "DELETE FROM idempotent_keys WHERE repository = ? AND message_key = ?"
    tx.change(f"{sql} AND claimed_at = COALESCE(?, claimed_at)", *key, proof)
