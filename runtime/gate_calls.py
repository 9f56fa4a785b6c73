"""A call from another app's agent: which run it belongs to, and who owns that run meanwhile."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt

from handrail.core.data import digest, plain
from handrail.core.errors import ConfigError, ConflictError, LeaseLostError
from handrail.core.identity import Identity, checked_id
from handrail.core.loops import at_work
from handrail.core.runs import Status
from handrail.core.signals import Failure
from handrail.nodes.context import ActiveRun
from handrail.runtime import executor
from handrail.runtime.callers import Caller
from handrail.runtime.messages import Exchange
from handrail.runtime.proposals import Arrival, Arrivals, Proposal, StartOver
from handrail.runtime.services import Services
from handrail.storage import leases, ledger, lifecycle, requests, runs
from handrail.storage.database import Transaction
from handrail.storage.runs import RunRecord
from handrail.tools.tool import Tool
from handrail.tools.validation import Mismatch

BACKOFF_SECONDS = 0.2


@dataclass(eq=False)
class _Stretch:
    """The calls of one run that are under way together on one event loop. They share its lease."""

    run: ActiveRun | None = None
    calls: int = 0
    failure: Failure | None = None
    held: ExitStack = field(default_factory=ExitStack)
    changing: asyncio.Condition = field(default_factory=asyncio.Condition)
    arrivals: Arrivals = field(default_factory=lambda: defaultdict(Arrival))

    async def lets_interrupt(self, arrival: Arrival) -> bool:
        """The graph must not stop while the turn's other calls go on. One of them may bring this one's answer."""
        arrival.is_interrupted = True
        arrival.left.set()
        async with self.changing:
            await self.changing.wait_for(lambda: not (self.calls and arrival.is_interrupted))
        is_interrupted, arrival.is_interrupted = arrival.is_interrupted, False
        return is_interrupted

    def wake_interrupted(self) -> None:
        for arrival in self.arrivals.values():
            if arrival.is_interrupted:
                arrival.is_interrupted = False
                arrival.left.clear()


class GateCalls:
    def __init__(self, services: Services, by_name: Mapping[str, Tool]) -> None:
        self._services, self._by_name = services, by_name
        self._stretches: WeakValueDictionary[tuple[object, ...], _Stretch] = WeakValueDictionary()

    async def answer(self, name: str, args: Any, call_id: str, state: Any, config: RunnableConfig) -> Any:
        caller, exchange = Caller.of(config, Identity()), Exchange.around(state, call_id, args)
        proposal = Proposal(
            self._by_name, name, self._by_name[name], _readable(args), call_id, exchange, caller, config
        )
        run_id, who = await self._run_id(proposal), caller.identity
        key = asyncio.get_running_loop(), run_id, who.tenant, who.user, who.permissions
        stretch = self._stretches.setdefault(key, _Stretch())
        arrival = stretch.arrivals[proposal.key]
        arrival.came.set()
        arrival.left.clear()
        try:
            while True:
                try:
                    with at_work():
                        if message := await self._attempt(stretch, run_id, proposal):
                            return message
                except GraphInterrupt:
                    if await stretch.lets_interrupt(arrival):
                        raise
        finally:
            arrival.left.set()

    async def _run_id(self, proposal: Proposal) -> str:
        caller, exchange, flow = proposal.caller, proposal.exchange, self._services.deployed.name
        if (given := proposal.config.get("configurable", {}).get("gate_run_id")) is not None:
            return checked_id("gate_run_id", given)
        if exchange.is_continued and caller.thread and caller.origin:
            tenant = caller.identity.tenant if caller.is_named else None
            database, graph = self._services.database, caller.origin.graph
            if latest := await database.read(runs.latest_of_agent, caller.thread, flow, graph, tenant):
                return latest
        if not (caller.thread or exchange.message_id):
            raise ConfigError(
                "the gate cannot tell a repeated call from a new one; put a thread_id in the config, "
                "or give the messages ids with add_messages"
            )
        where = caller.thread or [caller.identity.tenant, caller.identity.user]
        which = exchange.message_id or exchange.message_index
        return f"run_{digest(flow, where, which, exchange.text)[:23]}"

    async def _attempt(self, stretch: _Stretch, run_id: str, proposal: Proposal) -> ToolMessage | None:
        """None means try again, as when another process has taken the run. The ledger says what is left to do."""
        outcome = None
        async with self._joined(stretch, run_id, proposal) as run:
            try:
                async with self._services.running(run):
                    outcome = await proposal.settle(run, stretch.arrivals)
                if stretch.calls > 1:  # the last one's release saves the rest
                    await run.lease.save()
            except StartOver:
                stretch.wake_interrupted()
            except LeaseLostError:
                await run.lease.leave_trail({})
            except Failure as failure:
                stretch.failure = failure
                raise
        if run.lease.is_lost:  # two callers must not keep taking the run from each other
            await asyncio.sleep(random.uniform(0, BACKOFF_SECONDS))
            return None
        return outcome

    @asynccontextmanager
    async def _joined(self, stretch: _Stretch, run_id: str, proposal: Proposal) -> AsyncIterator[ActiveRun]:
        services = self._services
        stretch.calls += 1
        try:
            async with stretch.changing:
                if stretch.run is None or stretch.run.lease.is_lost:
                    stretch.held.close()
                    await services.shared.declare_keys()
                    record, has_written = await executor.take(services, self._open, run_id, proposal)
                    plan, observer = await services.plan_for(record), executor.Observer()
                    owning = executor.owning(services, plan, record, observer, False, None, has_written)
                    stretch.run, stretch.failure = stretch.held.enter_context(owning), None
                run = stretch.run
            yield run
        finally:
            await asyncio.shield(_leave(stretch))

    def _open(self, tx: Transaction, run_id: str, proposal: Proposal) -> tuple[RunRecord, bool]:
        services, caller, who = self._services, proposal.caller, proposal.caller.identity
        # Whoever resumes a thread without saying who they are carries on its user's run.
        where = "id = ? AND tenant = COALESCE(?, tenant)", [run_id, who.tenant if caller.is_named else None]
        if not runs.select(tx, *where):
            new = RunRecord(
                runs.new_key(), run_id, who, caller.thread, services.deployed.name, services.text.digest,
                plain(proposal.exchange.text), direct=True, lease_until=time.time(), origin=caller.origin,
            )  # fmt: skip
            lifecycle.create_direct(tx, new, services.text, None, caller.went_back_to)
        record, *others = runs.select(tx, *where)
        is_stranger = caller.is_named and who.user != record.identity.user
        is_elsewhere = record.thread != caller.thread or record.flow_name != services.deployed.name
        if others or not record.direct or is_elsewhere:
            raise ConflictError(f"the run id '{run_id}' is already in use")
        if is_stranger and not (caller.thread and requests.of_run(tx, record.key)):
            raise ConflictError("this thread belongs to another user")
        if caller.is_named and not is_stranger:
            runs.keep_only(tx, record.key, who.permissions)
        runs.save_origin(tx, record.key, caller.origin)
        leases.require_no_write_under_way(tx, record.key)
        return leases.reopen(tx, record.key), bool(ledger.under(tx, record.key, ""))


async def _leave(stretch: _Stretch) -> None:
    """Nothing says that a call is its run's last, so between calls the run counts as completed."""
    async with stretch.changing:
        stretch.calls -= 1
        stretch.changing.notify_all()
        if stretch.calls:
            return
        run, stretch.run, failure = stretch.run, None, stretch.failure
        with stretch.held, suppress(LeaseLostError):
            if run and failure:
                await executor.fail(run, {}, failure)
            elif run:
                await run.lease.write(_rest, run.record)


def _rest(tx: Transaction, record: RunRecord) -> None:
    executor.record_end(
        tx, record, Status.WAITING_HUMAN if requests.pending(tx, record.key) else Status.COMPLETED, {}
    )


def _readable(args: Any) -> Any:
    try:
        return plain(args, exact=True)
    except ValueError as error:
        return Mismatch(str(error))
