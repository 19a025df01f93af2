"""Tables whose columns are the fields of a struct."""

from functools import cache
from typing import ClassVar, Self

import msgspec

from cameleer_llm.store.transaction import Transaction


class Row(msgspec.Struct):
    table: ClassVar[str]

    @classmethod
    def where(cls, tx: Transaction, condition: str, *values: object) -> list[Self]:
        return [cls(*row) for row in tx.rows(f"{_statements(cls)[0]} WHERE {condition}", *values)]

    @classmethod
    def first(cls, tx: Transaction, condition: str, *values: object) -> Self | None:
        found = cls.where(tx, f"{condition} LIMIT 1", *values)
        return found[0] if found else None

    def insert(self, tx: Transaction) -> None:
        tx.write(_statements(type(self))[1], *msgspec.structs.astuple(self))

    def update(self, tx: Transaction, **changes: object) -> None:
        """Changes the row, found by its first field, and this copy of it."""
        key = self.__struct_fields__[0]
        sql = f"UPDATE {self.table} SET {' = ?, '.join(changes)} = ? WHERE {key} = ?"
        tx.write(sql, *changes.values(), getattr(self, key))
        for name, value in changes.items():
            setattr(self, name, value)


@cache
def _statements(row: type[Row]) -> tuple[str, str]:
    columns, slots = ", ".join(row.__struct_fields__), ", ".join("?" * len(row.__struct_fields__))
    return f"SELECT {columns} FROM {row.table}", f"INSERT INTO {row.table} ({columns}) VALUES ({slots})"
