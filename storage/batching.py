"""Group commit: whatever concurrent runs have queued shares one thread hop and one transaction."""

import asyncio
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from handrail.core.errors import StorageError
from handrail.core.loops import is_alone
from handrail.storage.buffering import Buffering
from handrail.storage.database import Transaction

T = TypeVar("T")


@dataclass(slots=True)
class Queued:
    work: Callable[..., Any]
    args: tuple[Any, ...]
    writes: bool
    result: Any = None
    error: Exception | None = None

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        return self.result


_attempts = threading.local()


def current_attempt() -> object:
    """Tells this thread's transaction from any other, and from an earlier try at it."""
    return _attempts.current


class _RolledBack(Exception):
    pass


class BatchingDatabase(ABC):
    """An engine says how to hold a transaction, and which errors are its own."""

    engine_errors: tuple[type[Exception], ...]
    threads: int

    def __init__(self) -> None:
        self._reset()

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def purge(self) -> None: ...

    @abstractmethod
    def _transaction(self, writes: bool) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _begin_at_once(self, writes: bool) -> bool:
        """Open the next transaction, if that takes no waiting for a lock or a network."""
        return False

    def _reset(self) -> None:
        """Also called after a fork, which neither a connection nor a thread survives."""
        self._process = os.getpid()
        self._threads = ThreadPoolExecutor(self.threads, "handrail-database")
        self._queued: dict[asyncio.AbstractEventLoop, list[tuple[Queued, asyncio.Future[None]]]] = {}

    def _notice_fork(self) -> None:
        if self._process != os.getpid():
            self._reset()

    def close(self) -> None:
        self._notice_fork()
        self._disconnect()

    async def write(self, work: Callable[..., T], *args: Any) -> T:
        result: T = await self._queue(Queued(work, args, writes=True))
        return result

    async def read(self, work: Callable[..., T], *args: Any) -> T:
        result: T = await self._queue(Queued(work, args, writes=False))
        return result

    def read_now(self, work: Callable[..., T], *args: Any) -> T:
        result: T = self._now(Queued(work, args, writes=False))
        return result

    def write_now(self, work: Callable[..., T], *args: Any) -> T:
        result: T = self._now(Queued(work, args, writes=True))
        return result

    def _now(self, job: Queued) -> Any:
        self._notice_fork()
        self._commit([job])
        return job.outcome()

    async def _queue(self, job: Queued) -> Any:
        self._notice_fork()
        loop = asyncio.get_running_loop()
        if loop not in self._queued:
            # Two thread switches would cost a lone run more than its commit.
            if is_alone(loop) and self._begin_at_once(job.writes):
                return self._now(job)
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
            self._threads.submit(commit)
        except RuntimeError:  # the interpreter is exiting and starts no more threads
            commit()

    def _commit(self, jobs: list[Queued]) -> None:
        try:
            while jobs:
                jobs = self._attempt(jobs)
        except Exception as error:
            for job in jobs:
                job.error = self._unusable(error) if isinstance(error, self.engine_errors) else error

    def _unusable(self, error: Exception) -> StorageError:
        return StorageError(f"cannot use the database {self.name}: {' '.join(str(error).split())}")

    def _attempt(self, jobs: list[Queued]) -> list[Queued]:
        """Commit all the jobs, or roll back and return those to try again without the one that raised."""
        _attempts.current = object()
        with suppress(_RolledBack), self._transaction(any(job.writes for job in jobs)) as inner:
            tx = Buffering(inner)
            for job in jobs:
                try:
                    job.result = job.work(tx, *job.args)
                except self.engine_errors:
                    raise
                except Exception as error:
                    job.error = error
                    raise _RolledBack from None
            tx.flush()
        return [job for job in jobs if not job.error] if any(job.error for job in jobs) else []
