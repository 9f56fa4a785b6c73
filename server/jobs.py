"""The runs that a server is advancing. Each is a task of its own, which outlives the request for it."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from handrail.checkpointers.runs import RunRecord
from handrail.core.errors import BusyError, HandrailError
from handrail.core.events import Event
from handrail.core.loops import stop
from handrail.core.runs import Run, Usage
from handrail.nodes.context import ActiveRun
from handrail.runtime.stretch import Observer
from handrail.server.metrics import Metrics

log = logging.getLogger("handrail")
Operation = Callable[[Observer], Awaitable[Run | None]]


class Repeat(partial[Any]):
    """An operation that only returns a run which is already there, and so needs no room."""


class Job:
    """One start, decision or resumption, until its run ends or waits."""

    task: "asyncio.Task[Run | None]"

    def __init__(self, tenant: str) -> None:
        self.tenant, self.is_accepted = tenant, False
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
        self._metrics, self._max_runs, self._per_tenant = metrics, max_runs, max_runs_per_tenant or max_runs
        self.most = min(self._max_runs, self._per_tenant)
        self._all: set[Job] = set()
        self._by_tenant: Counter[str] = Counter()
        self.owning: dict[str, Job] = {}
        """By run key."""
        metrics.at_work.set_function(lambda: len(self._all))

    def room(self, tenant: str | None = None) -> int:
        overall = self._max_runs - len(self._all)
        return overall if tenant is None else min(overall, self._per_tenant - self._by_tenant[tenant])

    def require_room(self, tenant: str, count: int = 1) -> None:
        if count and self.room(tenant) < count:
            limit = self._max_runs if self.room() < count else f"{self._per_tenant} of one tenant's"
            raise BusyError(f"this server advances at most {limit} runs at once; try again shortly")

    def launch(self, tenant: str, operation: Operation, follows: bool = False, listens: bool = True) -> Job:
        if not isinstance(operation, Repeat):
            self.require_room(tenant)
        job = Job(tenant)
        observer = Observer(
            listener=job.add if listens else None,
            wants_tokens=follows,
            is_worker=True,
            follows=follows,
            on_accepted=partial(self._accept, job),
        )
        job.task = asyncio.ensure_future(operation(observer))
        job.task.add_done_callback(lambda _: self._finish(job))
        self._all.add(job)
        self._by_tenant[tenant] += 1
        return job

    def _accept(self, job: Job, record: RunRecord, run: ActiveRun | None) -> None:
        job.is_accepted = True
        if run:
            job.run, job.usage_before, self.owning[record.key] = run, replace(record.usage), job
            run.lease.on_audit = partial(self._metrics.observe, record.flow_name)
        job.wake()

    def _finish(self, job: Job) -> None:
        self._all.discard(job)
        self._by_tenant -= Counter([job.tenant])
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
        await stop([job.task for job in self._all], patience=None)
