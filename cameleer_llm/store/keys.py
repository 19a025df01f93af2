"""Idempotent keys."""

from typing import NamedTuple

from cameleer_llm.store.database import Transaction


class Key(NamedTuple):
    repository: str
    key: str


def claim(tx: Transaction, key: Key, ttl: float | None) -> bool:
    """True for the one caller that finds the key free."""
    tx.change("DELETE FROM idempotent_keys WHERE expires_at <= ?", tx.now)
    sql = """INSERT INTO idempotent_keys (repository, message_key, claimed_at, expires_at)
             VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"""
    return tx.change(sql, *key, tx.now, tx.now + ttl if ttl else None) == 1


def is_claimed(tx: Transaction, key: Key) -> bool:
    sql = """SELECT 1 FROM idempotent_keys
             WHERE repository = ? AND message_key = ? AND (expires_at IS NULL OR expires_at > ?)"""
    return bool(tx.rows(sql, *key, tx.now))


def release(tx: Transaction, key: Key) -> None:
    tx.change("DELETE FROM idempotent_keys WHERE repository = ? AND message_key = ?", *key)
