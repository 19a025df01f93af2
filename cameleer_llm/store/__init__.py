"""Durable state. The SQL is written once, in the part that SQLite and PostgreSQL share."""

from cameleer_llm.store.database import Store, StoreError, Transaction

__all__ = ["Store", "StoreError", "Transaction"]
