"""The seam between the stores, which are plain functions of a transaction, and a database engine."""

import os
import re
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol, TypeVar

from handrail.core.errors import ConfigError, StorageError, needs_extra

T = TypeVar("T")
DEFAULT_URL = "sqlite:///.handrail/runs.db"
_NO_FILE = re.compile(
    r"://|^\s*(sqlite|postgres)[\w+]*:|:.*@|(^|\s)(host|dbname|user|password)\s*=", re.IGNORECASE
)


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

    name: str

    async def write(self, work: Callable[..., T], *args: Any) -> T: ...
    async def read(self, work: Callable[..., T], *args: Any) -> T: ...
    def read_now(self, work: Callable[..., T], *args: Any) -> T: ...
    def write_now(self, work: Callable[..., T], *args: Any) -> T: ...
    def close(self) -> None: ...


def open_database(url: str | os.PathLike[str] | None, *, create: bool = True) -> Database:
    """Nothing is opened until the first transaction."""
    url = os.fspath(url or os.environ.get("HANDRAIL_DB") or DEFAULT_URL)
    if url.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres", "PostgreSQL"):
            from handrail.checkpointers.postgres import PostgresDatabase
        return PostgresDatabase(url)
    from handrail.checkpointers.sqlite import SqliteDatabase

    path = url.removeprefix("sqlite:///")
    if not path or _NO_FILE.search(path):
        scheme = re.split(r"[^\w+]", url)[0]  # the rest may hold a password
        raise ConfigError(
            f"cannot use this '{scheme}' database URL; write sqlite:///PATH or postgresql://..."
        )
    return SqliteDatabase(None if path == ":memory:" else Path(path).expanduser().absolute(), create)


def migrations() -> list[str]:
    scripts = [
        file for file in files("handrail.checkpointers.migrations").iterdir() if file.name.endswith(".sql")
    ]
    return [file.read_text("utf-8") for file in sorted(scripts, key=lambda file: file.name)]


def migrate(tx: Transaction) -> None:
    tx.execute("CREATE TABLE IF NOT EXISTS handrail_schema (version INTEGER PRIMARY KEY)")
    (current,) = tx.execute("SELECT COALESCE(MAX(version), 0) FROM handrail_schema").fetchone()
    scripts = migrations()
    if current > len(scripts):
        raise StorageError(
            f"the database has schema version {current}, from a newer Handrail; "
            f"this one knows up to version {len(scripts)}"
        )
    for version, script in enumerate(scripts[current:], current + 1):
        for statement in filter(str.strip, script.split(";\n")):
            tx.execute(statement)
        tx.execute("INSERT INTO handrail_schema VALUES (?)", [version])
