"""Blocking calls, each on a thread of its own."""

import asyncio
import contextvars
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

MOST_IDLE_THREADS = 16
# By process id: threads do not survive a fork.
_idle_threads: defaultdict[int, list["SimpleQueue[Callable[[], None]]"]] = defaultdict(list)


async def in_thread(work: Callable[[], T]) -> T:
    """Not on an executor: calls that hang would fill it, and would keep the process from exiting."""
    outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def settle(how: Callable[[Any], None], what: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            outcome.get_loop().call_soon_threadsafe(lambda: None if outcome.done() else how(what))

    def run() -> None:
        try:
            settle(outcome.set_result, work())
        except (SystemExit, StopIteration) as error:  # neither may cross into a task
            settle(outcome.set_exception, RuntimeError(repr(error)))
        except BaseException as error:
            settle(outcome.set_exception, error)

    try:
        jobs = _idle_threads[os.getpid()].pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_work_through, args=[jobs], daemon=True).start()
    jobs.put(partial(contextvars.copy_context().run, run))
    return await outcome


def _work_through(jobs: "SimpleQueue[Callable[[], None]]") -> None:
    while True:
        jobs.get()()
        if len(idle := _idle_threads[os.getpid()]) >= MOST_IDLE_THREADS:
            return
        idle.append(jobs)
