"""The event loop behind the sync API, and starting and stopping tasks."""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
SHUTDOWN_SECONDS = 10

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id: threads do not survive a fork
_at_work: list["asyncio.Task[Any]"] = []
_starting = threading.RLock()  # a finaliser may ask for the loop at any moment


def _background_loop() -> asyncio.AbstractEventLoop:
    """Not uvloop: it is an eighth faster, but refuses some of the subprocesses that a tool may start."""
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=_keep_running, args=[loop], name="handrail-loop", daemon=True).start()
        return _loops[os.getpid()]


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these out of the loop as well as into their task, whose caller will get them.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_at_work.clear)


@atexit.register
def _shut_down() -> None:
    async def cancel_everything() -> None:
        # Runs first: each waits for its write under way, which needs its own task and its connections.
        await stop(asyncio.all_tasks() & set(_at_work), timeout=None)
        await stop(asyncio.all_tasks() - {asyncio.current_task()})

    if os.getpid() in _loops:
        run_sync(cancel_everything())


async def stop(tasks: Iterable["asyncio.Task[Any]"], timeout: float | None = SHUTDOWN_SECONDS) -> None:
    """Cancel tasks and give them time to clean up."""
    if cancelled := [task for task in tasks if task.cancel()]:
        await asyncio.wait(cancelled, timeout=timeout)


@contextmanager
def at_work() -> Iterator[None]:
    """Around each run that is being created or advanced, and again around work that fans out."""
    task = asyncio.current_task()
    assert task
    _at_work.append(task)
    try:
        yield
    finally:
        _at_work.remove(task)


def is_alone(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether it is the sync API's own loop, and has the process's only work."""
    return is_lasting(loop) and [task.get_loop() for task in _at_work[:2]] == [loop]


def is_lasting(loop: asyncio.AbstractEventLoop) -> bool:
    return loop is _loops.get(os.getpid())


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
        # After Ctrl-C it is still unwinding. At exit it has been cancelled, and the loop's thread has gone.
        if not (getattr(items, "ag_running", False) or sys.is_finalizing()):
            run_sync(items.aclose())


async def all_of(works: list[Awaitable[T]]) -> list[T]:
    """Like `gather`, but nothing is left running when the first error is raised."""
    if len(works) == 1:
        return [await works[0]]
    with at_work():
        outcomes = await asyncio.gather(*works, return_exceptions=True)
    results = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
