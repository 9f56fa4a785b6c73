"""Advancing a run that this process owns, until it ends or waits."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from handrail.checkpointers import leases, ledger, runs
from handrail.checkpointers.leases import Lease
from handrail.checkpointers.runs import LEASE_SECONDS, RunRecord
from handrail.checkpointers.saver import Session
from handrail.core.data import to_json
from handrail.core.errors import HandrailError, LeaseLostError, StorageError
from handrail.core.events import Event
from handrail.core.runs import FINAL, Run, Status
from handrail.nodes.children import run_frame
from handrail.nodes.context import ActiveRun, Frame
from handrail.nodes.plan import Plan
from handrail.nodes.scope import as_text
from handrail.nodes.signals import Failure, Pause
from handrail.runtime.services import Services

log = logging.getLogger("handrail")
HEARTBEAT_SECONDS = LEASE_SECONDS / 6


@dataclass(frozen=True)
class Observer:
    config: RunnableConfig | None = None
    """LangChain's callbacks, tags and metadata."""
    listener: Callable[[Event], None] | None = None
    wants_tokens: bool = False


async def conversation_before(services: Services, record: RunRecord) -> list[dict[str, Any]]:
    messages = []
    for earlier in await services.database.read(runs.earlier_in_thread, record) if record.thread else ():
        answer = as_text(earlier.outcome.get("output"))
        if earlier.status != Status.COMPLETED:
            answer = f"[This request ended as {earlier.status}. Some of it may have been carried out.]"
        messages += [
            {"role": "user", "content": as_text(earlier.input)},
            {"role": "assistant", "content": answer},
        ]
    return messages


async def advance(services: Services, plan: Plan, record: RunRecord, observer: Observer, is_new: bool) -> Run:
    run = ActiveRun(
        services, plan, Lease(services.database, record), [], observer.listener, observer.wants_tokens
    )
    record.status = Status.PLANNING
    if not is_new:
        services.cache.clear(record.identity.tenant)  # it may have written in another process
    run.emit("run_started", resumed=not is_new)
    heartbeat = asyncio.create_task(_keep_lease(run.lease))
    try:
        outcome = None
        while outcome is None:
            frame, is_new = Frame(run, plan, record.input, session=Session(is_new=is_new)), False
            outcome = await _until_it_stops(frame, observer.config)
        return outcome
    except LeaseLostError:
        await _let_writes_finish(run)
        now: Run = await services.database.read(runs.view, record.key)
        if now.status != Status.CANCELLED:
            raise
        return now
    finally:
        heartbeat.cancel()


async def _until_it_stops(frame: Frame, config: RunnableConfig | None) -> Run | None:
    """None if a request was answered just as the run was about to wait for it."""
    run = frame.run
    try:
        run.conversation = await conversation_before(run.services, run.record)  # type: ignore[arg-type]
        await run_frame(frame, config)
    except Pause:
        outcome: dict[str, Any] = {"results": frame.journal.results()}
        pending = await run.lease.write(leases.release_to_wait, run.record.key, frame.awaited, outcome)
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
        await _let_writes_finish(run)
        with suppress(StorageError, LeaseLostError):
            await asyncio.shield(release(frame, Status.FAILED_RETRYABLE, _describe(error)))
        raise
    return await release(frame, Status.COMPLETED)


def status_after(failure: Failure) -> Status:
    return Status.FAILED_RETRYABLE if failure.retryable else Status.FAILED_FINAL


async def release(frame: Frame, status: Status, error: str | None = None) -> Run:
    record, journal = frame.run.record, frame.journal
    if status in FINAL and (doubts := await frame.run.services.database.read(ledger.in_doubt, record.key)):
        unknown = ", ".join(f"{write.tool} {to_json(write.args)}" for write in doubts)
        if "Outcome unknown" not in (error or ""):
            error = f"{(error or 'the run went on past a write').rstrip('.')}. Outcome unknown: {unknown}."
        status = Status.FAILED_FINAL
    outcome: dict[str, Any] = {
        "output": journal.output() if error is None else None,
        "results": journal.results(),
        "error": error,
    }
    pending = await frame.run.lease.write(leases.release, record.key, status, outcome)
    # Copied, since a result may also be in the cache, and the caller is free to change it.
    return Run(record.id, status, pending=pending, usage=replace(record.usage), **deepcopy(outcome))


def _describe(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return "the run was interrupted; resume it to go on"
    return (
        str(error)
        if isinstance(error, HandrailError)
        else f"an unexpected {type(error).__name__} stopped the run"
    )


async def _let_writes_finish(run: ActiveRun) -> None:
    if run.writing:
        await asyncio.wait(run.writing, timeout=max(run.writing.values()) - asyncio.get_running_loop().time())


async def _keep_lease(lease: Lease) -> None:
    with suppress(LeaseLostError):
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            try:
                await lease.database.write(lease.renew)
            except StorageError as error:
                log.warning("could not renew the lease of run %s: %s", lease.run.id, error)
