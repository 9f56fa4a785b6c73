"""Event loop plumbing: the loop behind the sync API, and connections that stay open on a loop."""

import asyncio
import atexit
import contextvars
import os
import sys
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
SHUTDOWN_SECONDS = 10
MOST_IDLE_THREADS = 16

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id: threads do not survive a fork
_idle_threads: defaultdict[int, list["SimpleQueue[Callable[[], None]]"]] = defaultdict(list)  # likewise
_runs_at_work: list[asyncio.AbstractEventLoop] = []
_starting = threading.RLock()  # a finaliser may ask for the loop at any moment


def _background_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = _new_loop()
            threading.Thread(target=_keep_running, args=[loop], name="handrail-loop", daemon=True).start()
        return _loops[os.getpid()]


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these out of the loop as well as into their task, whose caller will get them.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


@atexit.register
def _shut_down() -> None:
    async def cancel_everything() -> None:
        await stop(asyncio.all_tasks() - {asyncio.current_task()})

    if os.getpid() in _loops:
        run_sync(cancel_everything())


async def stop(tasks: Iterable["asyncio.Task[Any]"], patience: float | None = SHUTDOWN_SECONDS) -> None:
    """Cancel tasks and give them time to clean up."""
    if cancelled := [task for task in tasks if task.cancel()]:
        await asyncio.wait(cancelled, timeout=patience)


@contextmanager
def at_work() -> Iterator[None]:
    """Around each run that is being advanced."""
    _runs_at_work.append(loop := asyncio.get_running_loop())
    try:
        yield
    finally:
        _runs_at_work.remove(loop)


def is_alone(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether it is the sync API's own loop, and has the process's only run."""
    return _runs_at_work == [loop] and loop is _loops.get(os.getpid())


def detach(work: Coroutine[Any, Any, T]) -> "Future[T]":
    """Start work that must outlive the caller's event loop."""
    return asyncio.run_coroutine_threadsafe(work, _background_loop())


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run on a loop of our own, so that it also works where a loop is running, as in a notebook."""
    if asyncio._get_running_loop() is _background_loop():
        work.close()
        raise RuntimeError("an async tool must await Handrail's async methods, such as ainvoke")
    started, ended = threading.Event(), threading.Event()

    async def watched() -> T:
        started.set()
        try:
            return await work
        finally:
            ended.set()

    future = detach(watched())
    try:
        return future.result()
    except KeyboardInterrupt:
        # The work must have unwound by the time that the caller goes on: a write may be under way.
        if future.cancel() and started.is_set():
            ended.wait()
        raise


def iterate_sync(items: AsyncGenerator[T, None]) -> Iterator[T]:
    async def take() -> list[T]:
        async for item in items:
            return [item]
        return []

    try:
        while taken := run_sync(take()):
            yield taken[0]
    finally:
        if not getattr(items, "ag_running", False):  # after Ctrl-C it is still unwinding
            run_sync(items.aclose())


async def in_thread(work: Callable[[], T]) -> T:
    """Not on an executor: calls that hang would fill it, and would keep the process from exiting."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except (SystemExit, StopIteration) as error:  # neither may cross into a task
            outcome.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        jobs = _idle_threads[os.getpid()].pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_work_through, args=[jobs], daemon=True).start()
    jobs.put(partial(contextvars.copy_context().run, run))
    return await asyncio.wrap_future(outcome)


def _work_through(jobs: "SimpleQueue[Callable[[], None]]") -> None:
    while True:
        jobs.get()()
        if len(idle := _idle_threads[os.getpid()]) >= MOST_IDLE_THREADS:
            return
        idle.append(jobs)


async def all_of(works: list[Awaitable[T]]) -> list[T]:
    """Like `gather`, but nothing is left running when the first error is raised."""
    if len(works) == 1:
        return [await works[0]]
    results = []
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


class Kept(Generic[T]):
    """A connection that opens on first use and stays open, once per event loop.

    One task enters and leaves it, as MCP sessions require. `asyncio.run` cancels that task when it
    ends, so the connection closes with its loop even if nobody calls `close`.
    """

    def __init__(self, connect: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._connect = connect
        self._held: dict[asyncio.AbstractEventLoop, tuple[asyncio.Task[None], asyncio.Future[T]]] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            ready = loop.create_future()
            self._held[loop] = loop.create_task(self._hold(ready), context=contextvars.Context()), ready
        ready = self._held[loop][1]
        return ready.result() if ready.done() else await asyncio.shield(ready)

    async def _hold(self, ready: "asyncio.Future[T]") -> None:
        loop = ready.get_loop()
        failure: Exception = ConnectionError("the connection was closed while it was opening")
        try:
            async with self._connect() as connection:
                ready.set_result(connection)
                try:
                    await loop.create_future()
                except asyncio.CancelledError:
                    self._forget(ready)
                    # Our own cancellation is over, so leave in good order. A transport's own
                    # cancel scope still raises its error on the way out.
        except Exception as error:
            failure = error
        finally:
            self._forget(ready)
            if not ready.done():
                ready.set_exception(failure)
                ready.exception()  # whoever asked may have stopped waiting

    def _forget(self, ready: "asyncio.Future[T]") -> None:
        loop = ready.get_loop()
        if loop in self._held and self._held[loop][1] is ready:
            del self._held[loop]

    async def close(self, only: T | None = None) -> None:
        """Close on every loop, or `only` that one connection. The next `get` opens a new one."""
        for loop, (holder, ready) in list(self._held.items()):
            if only is not None and not (ready.done() and ready.result() is only):
                continue
            self._forget(ready)
            if loop.is_running():
                stopped = asyncio.run_coroutine_threadsafe(stop([holder]), loop)
                # The other loop may be blocked in a sync `close` that is waiting for us.
                patience = SHUTDOWN_SECONDS if loop is asyncio.get_running_loop() else 3
                await asyncio.wait([asyncio.wrap_future(stopped)], timeout=patience)
