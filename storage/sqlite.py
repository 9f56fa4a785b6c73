"""SQLite, for any number of processes on one machine."""

import os
import sqlite3
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from weakref import WeakSet

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from handrail.core.errors import ConfigError, NotFoundError, StorageError
from handrail.storage.batching import BatchingDatabase
from handrail.storage.database import Transaction
from handrail.storage.migrations import migrate

BUSY_SECONDS = 30
_SETTINGS = ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON")

_on_disk: "WeakSet[SqliteDatabase]" = WeakSet()
_forking, _kept_closed = threading.Lock(), ExitStack()
_creating = threading.Lock()  # closing a file drops every lock that this process has on it


class SqliteDatabase(BatchingDatabase):
    engine_errors = (sqlite3.Error, OSError)
    threads = 1

    def __init__(self, path: Path | Callable[[], Path] | None, create: bool = True) -> None:
        """A function is asked for the path when that is first needed. None keeps the database in memory."""
        self._location, self._create = path, create
        super().__init__()
        if path:
            with _forking:
                _on_disk.add(self)

    def _reset(self) -> None:
        super()._reset()
        self._connection: sqlite3.Connection | None = None
        self._lock, self._busy_timeout = threading.Lock(), BUSY_SECONDS

    @cached_property
    def _path(self) -> Path | None:
        try:
            return self._location() if callable(self._location) else self._location
        except OSError as error:
            raise ConfigError(
                f"cannot make the default database: {error}; name one with --db or HANDRAIL_DB"
            ) from None

    @property
    def name(self) -> str:
        return str(self._path)

    def purge(self) -> None:
        try:
            with self._lock:
                self._connection = self._connection or self._connect()
                self._wait_up_to(self._connection, BUSY_SECONDS)
                is_busy = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except self.engine_errors as error:
            raise self._unusable(error) from error
        if is_busy:
            raise StorageError(f"a long read keeps deleted data in {self.name}-wal; run this again")

    def _disconnect(self) -> None:
        with self._closed():
            pass

    @contextmanager
    def _closed(self) -> Iterator[None]:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None
            yield

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[Transaction]:
        with self._lock:
            self._connection = self._connection or self._connect()
            with self._connection as connection:
                if not connection.in_transaction:
                    self._begin(connection, writes, BUSY_SECONDS)
                yield connection

    def _begin(self, connection: sqlite3.Connection, writes: bool, timeout: int) -> None:
        """Under WAL a read seldom waits, and if it does, then not here but at its first query."""
        self._wait_up_to(connection, timeout if writes else BUSY_SECONDS)
        connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")

    def _wait_up_to(self, connection: sqlite3.Connection, seconds: int) -> None:
        if seconds != self._busy_timeout:
            connection.execute(f"PRAGMA busy_timeout = {seconds * 1000}")
            self._busy_timeout = seconds

    def _begin_at_once(self, writes: bool) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        try:
            if self._connection:
                self._begin(self._connection, writes, timeout=0)
            return self._connection is not None
        except sqlite3.Error:
            return False
        finally:
            self._lock.release()

    # Turning on WAL does not wait for other processes as other statements do.
    @retry(
        retry=retry_if_exception(lambda error: getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"),
        wait=wait_random(0, 0.05),
        stop=stop_after_delay(BUSY_SECONDS),
        reraise=True,
    )
    def _connect(self) -> sqlite3.Connection:
        if self._path:
            if not (self._create or self._path.exists()):
                raise NotFoundError(
                    f"there is no database at {self._path}; name one with --db or HANDRAIL_DB"
                )
            create_private(self._path)
        connection = sqlite3.connect(
            self._path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.text_factory = partial(
            str, errors="replace"
        )  # or one damaged row would fail its whole query
        try:
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                migrate(connection)
        except BaseException:
            connection.close()
            raise
        self._busy_timeout = BUSY_SECONDS
        return connection


def create_private(path: Path) -> None:
    """Make the file if it is not there, for its owner alone. A group that may write to it keeps its rights."""
    path.parent.parent.mkdir(parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with _creating, suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    for file in (Path(f"{path.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")):
        with suppress(OSError):  # it is not there, or is someone else's
            mode = file.stat().st_mode
            private = stat.S_IMODE(mode) & (
                0o770 if mode & stat.S_IWGRP and not mode & stat.S_IWOTH else 0o700
            )
            if stat.S_ISREG(mode) and private != stat.S_IMODE(mode):
                file.chmod(private)


def _before_fork() -> None:
    """A child of a process with the file open would believe that it has locks, and lose what it commits."""
    _kept_closed.enter_context(_forking)
    for database in list(_on_disk):
        database._notice_fork()
        _kept_closed.enter_context(database._closed())


def _after_fork() -> None:
    _kept_closed.pop_all().close()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
