"""Rows that many runs add to one table in a shared transaction go in a few statements, not one each."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from handrail.storage.database import Rows, Transaction

MAX_ROWS = 32


class Insert(NamedTuple):
    table: str
    on_conflict: str


class Buffering:
    """A statement that names a table first sends the rows that are held for it."""

    def __init__(self, inner: Transaction) -> None:
        self.inner = inner
        self.held: dict[Insert, dict[Hashable, Sequence[Any]]] = {}

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows:
        for insert in self.held:
            if insert.table in sql:
                self.flush()
                break
        return self.inner.execute(sql, parameters)

    def flush(self) -> None:
        held, self.held = self.held, {}
        for insert, by_key in held.items():
            rows = list(by_key.values())
            while rows:
                # In powers of two, so that there are few statements to prepare.
                count = min(MAX_ROWS, 1 << (len(rows).bit_length() - 1))
                some, rows = rows[:count], rows[count:]
                self.inner.execute(
                    _sql(insert, len(some[0]), count), [value for row in some for value in row]
                )


def add_row(tx: Transaction, insert: Insert, key: Hashable, row: Sequence[Any]) -> None:
    """Of rows with the same key, the last counts."""
    if isinstance(tx, Buffering):
        tx.held.setdefault(insert, {})[key] = row
    else:
        tx.execute(_sql(insert, len(row), 1), row)


@cache
def _sql(insert: Insert, columns: int, rows: int) -> str:
    values = ", ".join([f"({', '.join('?' * columns)})"] * rows)
    return f"INSERT INTO {insert.table} VALUES {values} ON CONFLICT {insert.on_conflict}"
