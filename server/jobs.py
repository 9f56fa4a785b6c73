"""The runs that a server is advancing. Each is a task of its own, which outlives the request for it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from handrail.core.errors import BusyError, HandrailError
from handrail.core.events import Event
from handrail.core.loops import stop
from handrail.core.runs import Run, Usage
from handrail.core.shares import Shares
from handrail.nodes.context import ActiveRun
from handrail.runtime.executor import Observer
from handrail.server.metrics import Metrics
from handrail.storage.runs import RunRecord

log = logging.getLogger("handrail")
Operation = Callable[[Observer], Awaitable[Run | None]]


class Repeat(partial[Any]):
    """An operation that only returns a run which is already there, and so needs no room."""


class Decision(partial[Any]):
    """It is never refused for want of room. With none, it is recorded and its run goes on later."""


class Job:
    """One start, decision or resumption, until its run ends or waits."""

    task: "asyncio.Task[Run | None]"

    def __init__(self, tenant: str, shares: Shares | None) -> None:
        self.tenant, self.shares, self.is_accepted = tenant, shares, False
        self.run: ActiveRun | None = None
        self.usage_before = Usage()
        self.events: list[Event] = []
        self._news = asyncio.Event()

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.wake()

    def wake(self) -> None:
        self._news.set()
        self._news.clear()

    async def accepted(self) -> None:
        """Returns once it is on record. Raises if it was refused."""
        while not (self.is_accepted or self.task.done()):
            await self._news.wait()
        if not self.is_accepted:
            await self.outcome()

    async def outcome(self) -> Run:
        await asyncio.wait(
            [self.task]
        )  # which, unlike awaiting the task, leaves it running if we are cancelled
        if self.task.cancelled():
            raise BusyError("the server is stopping; a run that has begun goes on when it is back")
        run = self.task.result()
        assert run
        return run

    async def follow(self) -> AsyncIterator[list[Event]]:
        """Its events from the first, as many at a time as are ready."""
        sent = 0
        while sent < len(self.events) or not self.task.done():
            if fresh := self.events[sent:]:
                sent += len(fresh)
                yield fresh
            else:
                await self._news.wait()


class Jobs:
    def __init__(self, metrics: Metrics, max_runs: int, max_runs_per_tenant: int | None) -> None:
        self._metrics, self.shares = metrics, Shares(max_runs, max_runs_per_tenant)
        self._for_decisions = Shares(max_runs, max_runs_per_tenant)
        """Decisions have room of their own, so that new runs cannot keep them waiting."""
        self.most = self.shares.limit("")
        self._all: set[Job] = set()
        self.owning: dict[str, Job] = {}
        """By run key."""
        metrics.at_work.set_function(lambda: len(self._all))

    def require_room(self, tenant: str, count: int = 1) -> None:
        if count and self.shares.room(tenant) < count:
            limit = (
                f"{self.shares.total} runs at once, and {self.shares.limit(tenant)} of your tenant's just now"
            )
            raise BusyError(f"this server advances at most {limit}; try again shortly")

    def launch(self, tenant: str, operation: Operation, follows: bool = False, listens: bool = True) -> Job:
        shares: Shares | None = None
        if isinstance(operation, Decision):
            shares = self._for_decisions if self._for_decisions.room(tenant) > 0 else None
        elif not isinstance(operation, Repeat):
            self.require_room(tenant)
            shares = self.shares
        job = Job(tenant, shares)
        observer = Observer(
            listener=job.add if listens else None,
            wants_tokens=follows,
            is_worker=True,
            follows=follows,
            has_room=shares is not None,
            on_accepted=partial(self._accept, job),
        )
        job.task = asyncio.ensure_future(operation(observer))
        job.task.add_done_callback(lambda _: self._finish(job))
        self._all.add(job)
        if shares:
            shares.take(tenant)
        return job

    def _accept(self, job: Job, record: RunRecord, run: ActiveRun | None) -> None:
        job.is_accepted = True
        if run:
            job.run, job.usage_before, self.owning[record.key] = run, replace(record.usage), job
            run.lease.on_audit = partial(self._metrics.observe, record.flow_name)
        job.wake()

    def _finish(self, job: Job) -> None:
        self._all.discard(job)
        if job.shares:
            job.shares.give_back(job.tenant)
        job.wake()
        error = None if job.task.cancelled() else job.task.exception()
        if job.run:
            record, job.run = job.run.record, None
            if self.owning.get(record.key) is job:
                del self.owning[record.key]
            outcome = None if job.task.cancelled() or error else job.task.result()
            self._metrics.count(record, job.usage_before, outcome.status if outcome else "interrupted")
            if error:
                trace = None if isinstance(error, HandrailError) else error
                log.error("run %s stopped: %s", record.id, error, exc_info=trace)

    def hurry(self, run_key: str) -> None:
        """Have a run that was cancelled drop its model call now, not at its next heartbeat."""
        if (job := self.owning.get(run_key)) and job.run:
            job.run.stop_thinking()

    async def close(self) -> None:
        """A write under way is waited for. The runs go back, for the next server to pick up."""
        await stop([job.task for job in self._all], timeout=None)
