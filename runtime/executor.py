"""Advancing a run that this process owns, until it ends or waits."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig

from handrail.core.errors import ClosedError, HandrailError, InputError, LeaseLostError, StorageError
from handrail.core.events import Event
from handrail.core.loops import at_work
from handrail.core.reasons import Reason, error_fields
from handrail.core.runs import Request, Run, Status
from handrail.core.signals import Failure, Pause
from handrail.core.tracing import span
from handrail.nodes.context import ActiveRun, Frame
from handrail.nodes.plan import Plan
from handrail.nodes.subgraphs import run_frame
from handrail.runtime.handlers import sparing_threads
from handrail.runtime.services import Services
from handrail.storage import leases, ledger, lifecycle
from handrail.storage.database import Transaction
from handrail.storage.deferred import Deferred
from handrail.storage.leases import Lease
from handrail.storage.runs import RunRecord

log = logging.getLogger("handrail")
T = TypeVar("T")
HEARTBEATS_PER_LEASE = 6
OWNER_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Observer:
    config: RunnableConfig | None = None
    """LangChain's callbacks, tags and metadata."""
    listener: Callable[[Event], None] | None = None
    wants_tokens: bool = False
    is_worker: bool = False
    """A run that is cut short then goes back on the queue, rather than wait for `resume`."""
    follows: bool = False
    """A run that it starts keeps its events."""
    on_accepted: Callable[[RunRecord, ActiveRun | None], None] | None = None
    """Called once the start or decision is on record, and with the run whenever this process takes it up."""
    closings: int | None = None
    """How often the flow had been closed when the call was made."""
    has_room: bool = True
    """If not, a decision is recorded and its run is left for later."""

    def __post_init__(self) -> None:
        if self.listener is not None and (
            not callable(self.listener) or inspect.iscoroutinefunction(self.listener)
        ):
            raise InputError("on_event takes a plain function; to await events, use astream")
        if not isinstance(self.config, dict | None) or "thread_id" in (self.config or {}).get(
            "configurable", {}
        ):
            raise InputError("config takes callbacks, tags and metadata; name a conversation with thread=")


async def take(services: Services, work: Callable[..., T], *args: Any) -> T:
    """Become the owner of a run that its own caller advances, once no other owner is in the middle of a write."""
    while True:
        with suppress(leases.WriteUnderWay):
            return await services.database.write(work, *args)
        await asyncio.sleep(OWNER_POLL_SECONDS)


@contextmanager
def owning(
    services: Services,
    plan: Plan,
    record: RunRecord,
    observer: Observer,
    is_new: bool,
    deferred: Deferred | None = None,
    may_have_written: bool = True,
) -> Iterator[ActiveRun]:
    """Around one stretch of a run whose lease this process has just taken."""
    run = ActiveRun(
        services.shared, Lease(services.database, record, deferred), observer.listener, services=services,
        plan=plan, is_new=is_new, wants_tokens=observer.wants_tokens or record.followed,
    )  # fmt: skip
    if observer.on_accepted:
        observer.on_accepted(record, run)
    run.lease.become(Status.PLANNING)
    if may_have_written and not is_new:  # in another process, whose writes cleared only its own cache
        services.shared.cache.clear(record.identity.tenant)
    run.emit("run_started", resumed=not is_new)
    heartbeat = asyncio.create_task(_keep_lease(run))
    try:
        with run.lease.saving_soon():
            yield run
    finally:
        heartbeat.cancel()


async def advance(services: Services, plan: Plan, record: RunRecord, observer: Observer, is_new: bool) -> Run:
    owner = asyncio.current_task()
    assert owner
    services.owners[record.key] = owner
    try:
        with (
            owning(services, plan, record, observer, is_new) as run,
            at_work(),
            span("invoke_workflow", plan.name) as attributes,
        ):
            attributes |= {"handrail.run.id": record.id, "gen_ai.conversation.id": record.thread}
            outcome = None
            async with services.running(run, observer.closings):
                while outcome is None:
                    outcome = await _until_it_stops(Frame(run, plan, record.input), observer)
            attributes |= {
                "handrail.run.status": outcome.status.value,
                "error.type": outcome.error and outcome.status.value,
            }
        return outcome
    except ClosedError:
        return await services.database.read(lifecycle.view, record.key)
    except LeaseLostError:
        now: Run = await services.database.read(lifecycle.view, record.key)
        if now.status != Status.CANCELLED:
            raise
        return now
    finally:
        if services.owners.get(record.key) is owner:
            del services.owners[record.key]


async def _until_it_stops(frame: Frame, observer: Observer) -> Run | None:
    """None if a request was answered just as the run was about to wait for it."""
    run = frame.run
    try:
        try:
            await run.shared.declare_keys()
            await run_frame(frame, sparing_threads(observer.config or {}))
        except Pause:
            outcome = frame.journal.outcome()
            pending = await run.lease.write(leases.release_to_wait, run.record, frame.awaited, outcome)
            if pending is None:
                return None
            return Run(
                run.record.id,
                Status.WAITING_HUMAN,
                pending=pending,
                usage=replace(run.record.usage),
                **outcome,
            )
        except Failure as failure:
            return await fail(run, frame.journal.outcome(), failure)
        return await release(run, Status.COMPLETED, frame.journal.outcome(with_output=True))
    except BaseException as error:
        await stop_on(frame, error, observer.is_worker)
        raise


async def stop_on(frame: Frame, error: BaseException, is_worker: bool = False) -> None:
    """Put on record what cut the stretch short."""
    run = frame.run
    await run.let_writes_finish()
    if not isinstance(error, LeaseLostError):
        is_outage = isinstance(error, StorageError) and not error.is_damage
        goes_back = is_worker and (is_outage or isinstance(error, asyncio.CancelledError))
        status = Status.RECEIVED if goes_back else Status.FAILED_RETRYABLE
        with suppress(StorageError, LeaseLostError):  # then the lease runs out by itself
            await asyncio.shield(
                fail(run, frame.journal.outcome(), error)
                if isinstance(error, Failure)
                else release(run, status, frame.journal.outcome(), _describe(error, goes_back))
            )
            return
    if isinstance(error, LeaseLostError) or run.lease.is_lost:
        await run.lease.leave_trail(frame.journal.outcome())


async def fail(run: ActiveRun, outcome: dict[str, Any], failure: Failure) -> Run:
    status = Status.FAILED_RETRYABLE if failure.retryable else Status.FAILED_FINAL
    return await release(run, status, outcome, failure.reason)


async def release(
    run: ActiveRun, status: Status, outcome: dict[str, Any], error: Reason | None = None
) -> Run:
    record, outcome = run.record, outcome | error_fields(error)
    status, outcome, pending = await run.lease.write(record_end, record, status, outcome)
    # Copied, since a result may also be in the cache, and the caller is free to change it.
    return Run(record.id, status, pending=pending, usage=replace(record.usage), **deepcopy(outcome))


def record_end(
    tx: Transaction, record: RunRecord, status: Status, outcome: dict[str, Any]
) -> tuple[Status, dict[str, Any], list[Request]]:
    """A run that ends with a write in doubt has failed, and says which."""
    if status == Status.COMPLETED and ledger.in_doubt(tx, record.key):
        visible = {name: value for name, value in outcome.get("visible", {}).items() if name != "output"}
        status, outcome = Status.FAILED_FINAL, outcome | {"output": None, "visible": visible}
    pending = leases.release(tx, record, status, outcome)
    if status == Status.FAILED_FINAL:
        outcome = outcome | lifecycle.error_with_writes(tx, record.key, status, outcome)
    return status, outcome, pending


def _describe(error: BaseException, goes_back: bool) -> Reason:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
        advice = "another worker goes on" if goes_back else "resume it to go on"
        return Reason("interrupted", {"advice": advice})
    return Reason.other(
        str(error)
        if isinstance(error, HandrailError)
        else f"an unexpected {type(error).__name__} stopped the run"
    )


async def _keep_lease(run: ActiveRun) -> None:
    while True:
        await asyncio.sleep(run.lease.seconds / HEARTBEATS_PER_LEASE)
        try:
            await run.lease.renew()
        except LeaseLostError:
            run.stop_thinking()
        except StorageError as error:
            log.warning("could not renew the lease of run %s: %s", run.record.id, error)
