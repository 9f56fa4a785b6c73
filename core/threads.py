"""Threads for blocking calls. Nothing can stop a call that hangs, so their number is bounded and shared out."""

import asyncio
import contextvars
import os
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from handrail.core.environment import count_from
from handrail.core.shares import share_of

T = TypeVar("T")
MAX_THREADS = 256
MAX_IDLE_THREADS = 16


class NoThread(Exception):
    """The call was not started."""


class Caller(NamedTuple):
    tenant: str
    name: str
    """Of the tool, or whatever else is called."""


class _Count:
    def __init__(self) -> None:
        self._held: Counter[object] = Counter()

    def add(self, caller: Caller, amount: int) -> None:
        for key in (None, caller.tenant, caller):
            self._held[key] += amount
            if not self._held[key]:
                del self._held[key]

    def has_room(self, caller: Caller, total: int) -> bool:
        """A tenant gets a share of all threads, and each of its tools a share of the tenant's."""
        everyones, tenants, own = self._held[None], self._held[caller.tenant], self._held[caller]
        return own < share_of(share_of(total, everyones - tenants), tenants - own)


class Thread:
    """A thread that is reserved for one call. `release` gives it back, once that call has returned."""

    def __init__(self, pool: "_Pool", caller: Caller, jobs: "SimpleQueue[Callable[[], None] | None]") -> None:
        self._pool, self.caller, self.jobs = pool, caller, jobs
        self.is_running = self.is_released = False

    async def run(self, work: Callable[[], T]) -> T:
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        context = contextvars.copy_context()

        def job() -> None:
            settle: Callable[[Any], None] = outcome.set_exception
            value: Any
            try:
                value, settle = context.run(work), outcome.set_result
            except (SystemExit, StopIteration) as error:  # neither may cross into a task
                value = RuntimeError(repr(error))
            except BaseException as error:
                value = error
            self._pool.finish(self)
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                outcome.get_loop().call_soon_threadsafe(lambda: None if outcome.done() else settle(value))

        self._pool.start(self, job)
        return await outcome

    def release(self) -> None:
        self._pool.release(self)


class _Pool:
    """Not an executor: calls that hang would fill it for everyone, and would keep the process from exiting."""

    def __init__(self) -> None:
        self._total, self._lock = count_from("HANDRAIL_TOOL_THREADS", MAX_THREADS), threading.RLock()
        self._taken, self._hung = _Count(), _Count()
        self._idle: list[SimpleQueue[Callable[[], None] | None]] = []
        self._waiting: dict[Caller, deque[Future[Thread]]] = {}

    def reserve(self, caller: Caller) -> "Future[Thread]":
        reserved: Future[Thread] = Future()
        with self._lock:
            self._waiting.setdefault(caller, deque()).append(reserved)
            self._hand_out()
        return reserved

    def start(self, thread: Thread, job: Callable[[], None]) -> None:
        with self._lock:
            if thread.is_released:
                raise NoThread("it was given up before it began")
            thread.is_running = True
        thread.jobs.put(job)

    def finish(self, thread: Thread) -> None:
        with self._lock:
            thread.is_running = False
            if thread.is_released:
                self._hung.add(thread.caller, -1)
                self._free(thread)

    def release(self, thread: Thread) -> None:
        with self._lock:
            if thread.is_released:
                return
            thread.is_released = True
            if thread.is_running:
                self._hung.add(thread.caller, 1)
                self._hand_out()
            else:
                self._free(thread)

    def _free(self, thread: Thread) -> None:
        self._taken.add(thread.caller, -1)
        self._idle.append(thread.jobs)
        self._hand_out()
        if len(self._idle) > MAX_IDLE_THREADS:
            self._idle.pop().put(None)

    def _hand_out(self) -> None:
        """A call waits for those that are still within their time, but not for those that hang."""
        for caller, queue in list(self._waiting.items()):
            while queue and (
                (has_room := self._taken.has_room(caller, self._total))
                or not self._hung.has_room(caller, self._total)
            ):
                if not (reserved := queue.popleft()).set_running_or_notify_cancel():
                    continue
                try:
                    if not has_room:
                        raise NoThread("too many earlier calls are still running past their timeouts")
                    reserved.set_result(self._take(caller))
                except NoThread as error:
                    reserved.set_exception(error)
            if not queue:
                self._waiting.pop(caller, None)

    def _take(self, caller: Caller) -> Thread:
        if not self._idle:
            jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
            try:
                threading.Thread(target=_work_through, args=[jobs], name="handrail-tool", daemon=True).start()
            except (RuntimeError, MemoryError):
                raise NoThread("this process cannot start another thread") from None
            self._idle.append(jobs)
        self._taken.add(caller, 1)
        return Thread(self, caller, self._idle.pop())


def _work_through(jobs: "SimpleQueue[Callable[[], None] | None]") -> None:
    while job := jobs.get():
        job()
        del job  # an idle thread must not keep its last call's run alive


_pools: defaultdict[int, _Pool] = defaultdict(_Pool)  # by process id: threads do not survive a fork


async def reserve(caller: Caller) -> Thread:
    """Raises NoThread."""
    reserved = _pools[os.getpid()].reserve(caller)
    try:
        return reserved.result() if reserved.done() else await asyncio.wrap_future(reserved)
    except asyncio.CancelledError:
        if not reserved.cancel():
            reserved.add_done_callback(
                lambda _: None if reserved.exception() else reserved.result().release()
            )
        raise


async def in_thread(caller: Caller, work: Callable[[], T]) -> T:
    thread = await reserve(caller)
    try:
        return await thread.run(work)
    finally:
        thread.release()
