"""The seam between the stores, which are plain functions of a transaction, and a database engine."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Rows: ...


class Database(Protocol):
    """Runs `work(transaction, *args)` atomically, and returns once it is durable.

    `work` may be run again after a rollback, so it changes nothing but the database. Once it is awaited it
    is committed, even if the caller is cancelled.
    """

    @property
    def name(self) -> str: ...
    async def write(self, work: Callable[..., T], *args: Any) -> T: ...
    async def read(self, work: Callable[..., T], *args: Any) -> T: ...
    def read_now(self, work: Callable[..., T], *args: Any) -> T: ...
    def write_now(self, work: Callable[..., T], *args: Any) -> T: ...
    def close(self) -> None: ...

    def purge(self) -> None:
        """Take what has been deleted out of the engine's log, where that can be done."""


def stop_writers(tx: Transaction, table: str) -> None:
    """Until this transaction ends. SQLite has one writer anyway."""
    if not isinstance(getattr(tx, "inner", tx), sqlite3.Connection):
        tx.execute(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")


def starting_with(column: str, prefix: str) -> tuple[str, list[str]]:
    """A test that can use an index, and its parameters."""
    if not prefix:
        return "1 = 1", []
    return f"{column} >= ? AND {column} < ?", [prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)]


def in_pages(
    tx: Transaction,
    table: str,
    key: Sequence[str],
    columns: str,
    where: str = "1 = 1",
    parameters: Sequence[Any] = (),
    size: int = 1000,
) -> Iterator[Any]:
    """Each row's key and then its `columns`, without holding the whole table in memory."""
    order, last = ", ".join(key), [""] * len(key)
    query = f"""SELECT {order}, {columns} FROM {table}
        WHERE {where} AND ({order}) > ({", ".join("?" * len(key))}) ORDER BY {order} LIMIT {size}"""
    while rows := tx.execute(query, [*parameters, *last]).fetchall():
        yield from rows
        last = rows[-1][: len(key)]
