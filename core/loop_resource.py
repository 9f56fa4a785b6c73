"""Connections that stay open on an event loop."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

from handrail.core.loops import SHUTDOWN_SECONDS, stop

T = TypeVar("T")


class LoopResource(Generic[T]):
    """A connection that opens on first use and stays open, once per event loop.

    One task enters and leaves it, as MCP sessions require. `asyncio.run` cancels that task when it
    ends, so the connection closes with its loop even if nobody calls `close`.
    """

    def __init__(self, connect: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._connect = connect
        self._held: dict[asyncio.AbstractEventLoop, tuple[asyncio.Task[None], asyncio.Future[T], int]] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            ready = loop.create_future()
            self._held[loop] = (
                loop.create_task(self._hold(ready), context=contextvars.Context()),
                ready,
                os.getpid(),
            )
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
        for loop, (holder, ready, process) in list(self._held.items()):
            if only is not None and not (ready.done() and ready.result() is only):
                continue
            if process != os.getpid():  # it is from before a fork, and the parent's to close
                continue
            self._forget(ready)
            if loop.is_running():
                stopped = asyncio.run_coroutine_threadsafe(stop([holder]), loop)
                # The other loop may be blocked in a sync `close` that is waiting for us.
                timeout = SHUTDOWN_SECONDS if loop is asyncio.get_running_loop() else 3
                await asyncio.wait([asyncio.wrap_future(stopped)], timeout=timeout)
