"""One server's flows and jobs, and the operations that its HTTP interfaces share."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from handrail.core.errors import ConfigError, HandrailError, NotFoundError
from handrail.core.events import Event
from handrail.core.identity import DEFAULT_TENANT, MAX_ID_LENGTH
from handrail.core.loops import stop
from handrail.core.runs import AT_REST, Run
from handrail.runtime import operations
from handrail.runtime.base import Runtime
from handrail.runtime.inputs import new_run, start_as
from handrail.server.access import Access
from handrail.server.jobs import Decision, Jobs, Operation, Repeat
from handrail.server.metrics import Metrics
from handrail.server.middleware import caller
from handrail.server.webhook import Webhook
from handrail.storage import events as event_rows
from handrail.storage import lifecycle, queue, runs
from handrail.storage.database import Transaction
from handrail.storage.listing import Filter, RunSummary
from handrail.storage.runs import RunRecord

log = logging.getLogger("handrail")
SWEEP_SECONDS = 0.5
POLL_SECONDS = 0.25
_OWN_PATHS = ("api", "static", "metrics", "docs", "openapi.json")


class AppState:
    def __init__(self, flows: Sequence[Runtime], max_runs: int, max_runs_per_tenant: int | None) -> None:
        _check(flows)
        self.flows = {flow.name: flow.services for flow in flows}
        for services in self.flows.values():
            services.preload()
        self.database, self.metrics = flows[0].services.database, Metrics()
        self.jobs = Jobs(self.metrics, max_runs, max_runs_per_tenant)
        self._webhook = Webhook.from_environment()

    def access(self) -> Access:
        return Access(caller.get(), self.flows, self.database)

    async def starting(
        self, flow: str, given: Any, thread: str | None, run_id: str | None
    ) -> tuple[RunRecord, Operation]:
        """Raises now if the input does not fit, so that a batch can be checked before any of it starts."""
        access = self.access()
        services, start = access.flow(flow), start_as(access.caller) | {"thread": thread, "run_id": run_id}
        record = new_run(services.deployed, services.text, given, start)
        if run_id and self.jobs.shares.room(access.caller.tenant) < 1:
            with suppress(NotFoundError):
                await self.database.read(runs.find, run_id, access.caller.tenant)
                return record, Repeat(operations.begin, services, record)
        return record, partial(operations.begin, services, record)

    async def deciding(
        self, request_id: str, decision: str, value: Any, by: str | None
    ) -> tuple[RunRecord | RunSummary, Operation]:
        access = self.access()
        run, decider = (await access.request_to_decide(request_id, decision)).run, access.decider(by)
        services = self.flows[run.flow_name]
        return run, Decision(
            operations.decide, services, request_id, decision, value, decider, access.caller.tenant
        )

    async def follow(self, run: RunRecord, last_seen: int) -> AsyncIterator[list[Event]]:
        """A run's events until it comes to rest: live if it is this server's, or else as they are stored.

        The first list comes at once, and may be empty.
        """
        is_first = True
        while True:
            job = self.jobs.owning.get(run.key)
            now, stored = await self.database.read(_news, run, last_seen)
            async for events in _chain(stored, job.follow() if job else None):
                if fresh := [event for event in events if (event.id or 0) > last_seen]:
                    last_seen = fresh[-1].id or 0
                if fresh or is_first:
                    yield fresh
                is_first = False
            if job is None and now.status in AT_REST:
                yield [Event.finishing(now)]
                return
            if job is None and run.key not in self.jobs.owning:
                await asyncio.sleep(POLL_SECONDS)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        chores: list[Callable[[], Awaitable[None]]] = [self._pick_up]
        if self._webhook:
            served = Filter(flow_names=tuple(self.flows))
            chores.append(partial(self._webhook.announce_new, self.database, served, self.metrics))
        tasks = [asyncio.create_task(_repeat(chore)) for chore in chores]
        try:
            yield
        finally:
            await stop(tasks)
            await self.jobs.close()
            for services in self.flows.values():
                await services.close()

    async def _pick_up(self) -> None:
        """Runs that were put back, whose owner has died, or whose wait is over."""
        for name, services in self.flows.items():
            shares = self.jobs.shares
            for run in await self.database.read(
                queue.unowned, name, shares.total - shares.used, shares.full_tenants()
            ):
                if run.key not in self.jobs.owning and shares.room(run.tenant) > 0:
                    self.jobs.launch(run.tenant, partial(operations.work_on, services, run.key))


def _check(flows: Sequence[Runtime]) -> None:
    names = [flow.name for flow in flows]
    if len({flow.services.database.name for flow in flows}) != 1:
        raise ConfigError("a server takes one or more flows, all on one database")
    for flow in flows:
        if names.count(flow.name) > 1:
            raise ConfigError(f"two of the flows are named '{flow.name}'")
        if flow.name in _OWN_PATHS or not re.fullmatch(rf"\w[\w .-]{{0,{MAX_ID_LENGTH - 1}}}", flow.name):
            raise ConfigError(
                f"the flow name '{flow.name}' cannot be a URL path; use letters, digits, '_', '.' and '-', "
                f"and none of {', '.join(_OWN_PATHS)}"
            )
        services = flow.services
        servers = (server for plan in services.deployed.family() for server in plan.servers)
        for tenant in {tenant for server in servers for tenant in server.tenant_headers} or {DEFAULT_TENANT}:
            services.check_environment(services.deployed, tenant)


def _news(tx: Transaction, run: RunRecord, last_seen: int) -> tuple[Run, list[Event]]:
    """The status first: if it says that the run is at rest, all events were stored before."""
    return lifecycle.view(tx, run.key), event_rows.since(tx, run.key, run.id, last_seen)


async def _chain(first: list[Event], rest: AsyncIterator[list[Event]] | None) -> AsyncIterator[list[Event]]:
    yield first
    if rest:
        async for events in rest:
            yield events


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Exception as error:
            log.warning("could not look for work: %s", error, exc_info=not isinstance(error, HandrailError))
        await asyncio.sleep(SWEEP_SECONDS)
