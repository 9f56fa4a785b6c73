"""SQLite with group commit: whatever concurrent runs have queued shares one thread hop and one fsync."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from handrail.checkpointers.database import migrate
from handrail.core.errors import NotFoundError, StorageError

T = TypeVar("T")
BUSY_SECONDS = 30


@dataclass(slots=True)
class _Job:
    work: Callable[..., Any]
    args: tuple[Any, ...]
    writes: bool
    result: Any = None
    error: Exception | None = None

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        return self.result


class SqliteDatabase:
    def __init__(self, path: Path | None, create: bool = True) -> None:
        self._path, self._create = path, create
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._connection: sqlite3.Connection | None = None
        self._connection_lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "handrail-sqlite")
        self._queued: dict[asyncio.AbstractEventLoop, list[tuple[_Job, asyncio.Future[None]]]] = {}

    async def write(self, work: Callable[..., T], *args: Any) -> T:
        result: T = await self._queue(_Job(work, args, writes=True))
        return result

    async def read(self, work: Callable[..., T], *args: Any) -> T:
        result: T = await self._queue(_Job(work, args, writes=False))
        return result

    def read_now(self, work: Callable[..., T], *args: Any) -> T:
        result: T = self._now(_Job(work, args, writes=False))
        return result

    def write_now(self, work: Callable[..., T], *args: Any) -> T:
        result: T = self._now(_Job(work, args, writes=True))
        return result

    def _now(self, job: _Job) -> Any:
        self._commit([job])
        return job.outcome()

    def close(self) -> None:
        with self._connection_lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    async def _queue(self, job: _Job) -> Any:
        if self._process != os.getpid():  # neither a connection nor a thread survives a fork
            self._reset()
        loop = asyncio.get_running_loop()
        if loop not in self._queued:
            self._queued[loop] = []
            loop.call_soon(self._send, loop)
        done = loop.create_future()
        self._queued[loop].append((job, done))
        await done
        return job.outcome()

    def _send(self, loop: asyncio.AbstractEventLoop) -> None:
        """A loop has one batch out at a time. What it queues meanwhile forms the next."""
        batch = self._queued.pop(loop)
        if not batch:
            return
        self._queued[loop] = []

        def deliver() -> None:
            for _, done in batch:
                if not done.done():
                    done.set_result(None)
            self._send(loop)

        def commit() -> None:
            self._commit([job for job, _ in batch])
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                loop.call_soon_threadsafe(deliver)

        try:
            self._thread.submit(commit)
        except RuntimeError:  # the interpreter is exiting and starts no more threads
            commit()

    def _commit(self, jobs: list[_Job]) -> None:
        with self._connection_lock:
            try:
                connection = self._connection = self._connection or self._connect()
                while jobs:
                    jobs = _attempt(connection, jobs)
            except Exception as error:
                broken = StorageError(f"cannot use the database {self._path}: {error}")
                for job in jobs:
                    job.error = broken if isinstance(error, sqlite3.Error | OSError) else error

    # Turning on WAL does not wait for other processes as other statements do.
    @retry(
        retry=retry_if_exception(lambda error: getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"),
        wait=wait_random(0, 0.05),
        stop=stop_after_delay(BUSY_SECONDS),
        reraise=True,
    )
    def _connect(self) -> sqlite3.Connection:
        if self._path and not self._path.exists():
            if not self._create:
                raise NotFoundError(
                    f"there is no database at {self._path}; name one with --db or HANDRAIL_DB"
                )
            self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            self._path or ":memory:", BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            for setting in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
                connection.execute(f"PRAGMA {setting}")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection


def _attempt(connection: sqlite3.Connection, jobs: list[_Job]) -> list[_Job]:
    """Commit all the jobs, or roll back and return those to try again without the one that raised."""
    with connection:
        connection.execute("BEGIN IMMEDIATE" if any(job.writes for job in jobs) else "BEGIN")
        for job in jobs:
            try:
                job.result = job.work(connection, *job.args)
            except sqlite3.Error:
                raise
            except Exception as error:
                job.error = error
                connection.rollback()
                return [other for other in jobs if other is not job]
    return []
