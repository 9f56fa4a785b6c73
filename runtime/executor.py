"""Advancing a run that this process owns, until it ends or waits."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from handrail.checkpointers.saver import Session
from handrail.core.errors import ClosedError, HandrailError, InputError, LeaseLostError, StorageError
from handrail.core.events import Event
from handrail.core.gc_tuning import collecting_rarely
from handrail.core.loops import at_work
from handrail.core.runs import INTERRUPTED, Request, Run, Status
from handrail.core.signals import Failure, Pause
from handrail.core.tracing import span
from handrail.nodes.context import ActiveRun, Frame
from handrail.nodes.plan import Plan
from handrail.nodes.subgraphs import run_frame
from handrail.runtime.services import Services
from handrail.storage import leases, ledger, lifecycle
from handrail.storage.database import Transaction
from handrail.storage.leases import Lease
from handrail.storage.runs import RunRecord

log = logging.getLogger("handrail")
HEARTBEATS_PER_LEASE = 6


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


async def advance(services: Services, plan: Plan, record: RunRecord, observer: Observer, is_new: bool) -> Run:
    wants_tokens = observer.wants_tokens or record.followed
    run = ActiveRun(services, plan, Lease(services.database, record), observer.listener, wants_tokens)
    if observer.on_accepted:
        observer.on_accepted(record, run)
    run.lease.become(Status.PLANNING)
    if not is_new:
        services.cache.clear(record.identity.tenant)  # it may have written in another process
    run.emit("run_started", resumed=not is_new)
    heartbeat, owner = asyncio.create_task(_keep_lease(run)), asyncio.current_task()
    assert owner
    services.owners[record.key] = owner
    try:
        with at_work(), collecting_rarely(), span("invoke_workflow", plan.name) as attributes:
            attributes |= {"handrail.run.id": record.id, "gen_ai.conversation.id": record.thread}
            outcome = None
            async with services.running(run, observer.closings):
                while outcome is None:
                    frame, is_new = Frame(run, plan, record.input, session=Session(is_new=is_new)), False
                    outcome = await _until_it_stops(frame, observer, services)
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
        heartbeat.cancel()
        if services.owners.get(record.key) is owner:
            del services.owners[record.key]


async def _until_it_stops(frame: Frame, observer: Observer, services: Services) -> Run | None:
    """None if a request was answered just as the run was about to wait for it."""
    run = frame.run
    try:
        return await _to_the_end(frame, observer, services)
    except (LeaseLostError, asyncio.CancelledError) as error:
        if isinstance(error, LeaseLostError) or run.is_lost:
            await run.let_writes_finish()
            await run.lease.leave_trail(frame.journal.outcome())
        raise


async def _to_the_end(frame: Frame, observer: Observer, services: Services) -> Run | None:
    run = frame.run
    try:
        await services.declare_keys()
        await run_frame(frame, observer.config)
    except Pause:
        outcome = frame.journal.outcome()
        pending = await run.lease.write(leases.release_to_wait, run.record, frame.awaited, outcome)
        if pending is None:
            return None
        return Run(
            run.record.id, Status.WAITING_HUMAN, pending=pending, usage=replace(run.record.usage), **outcome
        )
    except Failure as failure:
        return await release(frame, status_after(failure), failure.message)
    except LeaseLostError:
        raise
    except BaseException as error:
        await run.let_writes_finish()
        is_outage = isinstance(error, StorageError) and not error.is_damage
        goes_back = observer.is_worker and (is_outage or isinstance(error, asyncio.CancelledError))
        with suppress(StorageError, LeaseLostError):  # then the lease runs out by itself
            status = Status.RECEIVED if goes_back else Status.FAILED_RETRYABLE
            await asyncio.shield(release(frame, status, _describe(error, goes_back)))
        raise
    return await release(frame, Status.COMPLETED)


def status_after(failure: Failure) -> Status:
    return Status.FAILED_RETRYABLE if failure.retryable else Status.FAILED_FINAL


async def release(frame: Frame, status: Status, error: str | None = None) -> Run:
    record, outcome = frame.run.record, frame.journal.outcome(with_output=error is None) | {"error": error}
    status, outcome, pending = await frame.run.lease.write(_release, record, status, outcome)
    # Copied, since a result may also be in the cache, and the caller is free to change it.
    return Run(record.id, status, pending=pending, usage=replace(record.usage), **deepcopy(outcome))


def _release(
    tx: Transaction, record: RunRecord, status: Status, outcome: dict[str, Any]
) -> tuple[Status, dict[str, Any], list[Request]]:
    """A run that ends with a write in doubt has failed, and says which."""
    if status == Status.COMPLETED and ledger.in_doubt(tx, record.key):
        visible = {name: value for name, value in outcome.get("visible", {}).items() if name != "output"}
        status, outcome = Status.FAILED_FINAL, outcome | {"output": None, "visible": visible}
    pending = leases.release(tx, record, status, outcome)
    if status == Status.FAILED_FINAL:
        outcome = outcome | {"error": lifecycle.error_with_writes(tx, record.key, status, outcome["error"])}
    return status, outcome, pending


def _describe(error: BaseException, goes_back: bool) -> str:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return f"{INTERRUPTED}; {'another worker goes on' if goes_back else 'resume it to go on'}"
    return (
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
