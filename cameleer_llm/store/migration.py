"""Brings a store up to this release's format."""

from collections.abc import Callable

from cameleer_llm.store.schema import MIGRATIONS
from cameleer_llm.store.transaction import Database, StoreError, Transaction


def migrate(tx: Transaction, database: Database, in_dialect: Callable[[str], str] = str) -> None:
    """The transaction must shut out every other that migrates."""
    tx.change("CREATE TABLE IF NOT EXISTS store_format (version INTEGER PRIMARY KEY)")
    [(version,)] = tx.rows("SELECT COALESCE(MAX(version), 0) FROM store_format")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store {database.name} has format {version}, and this release reads up to "
            f"{len(MIGRATIONS)}. Upgrade cameleer-llm."
        )
    database.is_migrating = 0 < version < len(MIGRATIONS)
    try:
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            for statement in statements:
                tx.change(in_dialect(statement))
            tx.change("INSERT INTO store_format (version) VALUES (?)", number)
    finally:
        database.is_migrating = False
