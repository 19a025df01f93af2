"""Durable state. The SQL is written once, in the part that SQLite and PostgreSQL share."""

from cameleer_llm.store.database import Store
from cameleer_llm.store.transaction import LeaseLost, StoreError, Transaction

__all__ = ["LeaseLost", "Store", "StoreError", "Transaction"]
