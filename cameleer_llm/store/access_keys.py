"""The keys that callers of the server present. Only their hashes are kept."""

import hashlib
import re
import secrets
from typing import ClassVar, Literal

import msgspec

from cameleer_llm.core.errors import ConfigError, suggest
from cameleer_llm.core.request import is_allowed
from cameleer_llm.store.rows import Row
from cameleer_llm.store.transaction import Transaction

PREFIX = "cml_"
"""Tells our keys from other credentials, for us and for secret scanners."""


Period = Literal["total", "day", "week", "month"]


class Grants(msgspec.Struct, frozen=True):
    """Stored: a field may be added with a default, but never renamed or removed."""

    tools: tuple[str, ...] = ()
    """Tags, or patterns such as `shop*`."""
    admin: bool = False
    models: tuple[str, ...] = ()
    """Names, or patterns such as `groq/*`. With none, it may use any."""
    budget: float | None = None
    period: Period = "total"
    rpm: int | None = None
    tpm: int | None = None
    concurrency: int | None = None

    def may_use(self, model: str) -> bool:
        return is_allowed(model, self.models)


class AccessKey(Row):
    table: ClassVar[str] = "access_keys"

    name: str
    secret_hash: str
    grants: str
    created_at: float
    revoked_at: float | None = None

    @property
    def granted(self) -> Grants:
        return msgspec.json.decode(self.grants, type=Grants)


def hashed(secret: str) -> str:
    # A key is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


def check_name(name: str) -> None:
    # No colon: it parts the key's name from the rest of a run's id.
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name, re.ASCII):
        raise ConfigError(f"'{name}' cannot name a key. Use up to 64 letters, digits and _ . @ -.")


def create(tx: Transaction, name: str, grants: Grants) -> str:
    """Gives the key itself, which cannot be had again."""
    check_name(name)
    if taken := AccessKey.first(tx, "name = ?", name):
        raise ConfigError(
            f"There is already a key '{name}'."
            if taken.revoked_at is None
            else f"The name '{name}' stays with its revoked key, as do its runs and results. Choose another."
        )
    secret = PREFIX + secrets.token_hex(32)
    AccessKey(name, hashed(secret), msgspec.json.encode(grants).decode(), tx.now).insert(tx)
    return secret


def named(tx: Transaction, name: str) -> AccessKey:
    if (key := AccessKey.first(tx, "name = ?", name)) is None:
        raise ConfigError(f"There is no key of that name. {suggest(name, (key.name for key in issued(tx)))}")
    return key


def revoke(tx: Transaction, name: str) -> None:
    key = named(tx, name)
    key.update(tx, revoked_at=key.revoked_at or tx.now)


def find(tx: Transaction, name: str) -> AccessKey | None:
    return AccessKey.first(tx, "name = ?", name)


def issued(tx: Transaction) -> list[AccessKey]:
    """Every key that was ever made, revoked ones included."""
    return AccessKey.where(tx, "TRUE ORDER BY created_at")


def revision(tx: Transaction) -> tuple[int, int]:
    """Differs after any key is made or revoked."""
    [(made, revoked)] = tx.rows("SELECT COUNT(*), COUNT(revoked_at) FROM access_keys")
    return made, revoked
