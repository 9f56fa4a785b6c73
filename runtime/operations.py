"""Starting, deciding and resuming: each ends by advancing the run, if it is this caller's to advance."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from handrail.core.errors import ConfigError, ConflictError, InputError, StorageError
from handrail.core.identity import ANONYMOUS, checked_id, permission_set
from handrail.core.loops import at_work
from handrail.core.reasons import Reason, error_fields
from handrail.core.runs import FINAL, Run, Status
from handrail.nodes.context import ActiveRun
from handrail.nodes.decisions import checked_value, refuse_if_too_late
from handrail.nodes.guards import Decider
from handrail.nodes.plan import Plan
from handrail.runtime.executor import OWNER_POLL_SECONDS, Observer, advance
from handrail.runtime.inputs import Start, new_run
from handrail.runtime.probation import PROBATION
from handrail.runtime.services import Services
from handrail.storage import leases, lifecycle, queue, requests, runs
from handrail.storage.database import Transaction
from handrail.storage.leases import Lease
from handrail.storage.requests import EXPIRED, VOID, RequestRecord
from handrail.storage.runs import RunRecord

log = logging.getLogger("handrail")
PROBATION_SECONDS = 1
ROLLOUT_SECONDS = 15 * 60


async def start(services: Services, given: Any, options: Start, observer: Observer) -> Run:
    return await begin(services, new_run(services.deployed, services.text, given, options), observer)


async def begin(services: Services, record: RunRecord, observer: Observer) -> Run:
    plan, record.followed, record.given_models = services.deployed, observer.follows, services.given_models
    services.check_environment(plan, record.identity.tenant)
    try:
        existing = await _create_owned(services, record)
    except ConflictError:
        overdue = await services.database.read(queue.waiting_on_thread, record)
        if overdue is None:
            raise
        await _carry_on(services, await _ready_plan(services, overdue), overdue, Observer())
        existing = await _create_owned(services, record)
    if existing:
        return await _view(services, existing)
    return await advance(services, plan, record, observer, is_new=True)


async def _create_owned(services: Services, record: RunRecord) -> RunRecord | None:
    record.lease_until = time.time() + runs.lease_seconds()
    with at_work():
        return await services.database.write(lifecycle.create, record, services.text)


async def submit(services: Services, given: Any, options: Start) -> Run:
    record = new_run(services.deployed, services.text, given, options)
    record.given_models = services.given_models
    if existing := await services.database.write(lifecycle.create, record, services.text):
        return await _view(services, existing)
    return Run(record.id, record.status)


async def work_on(services: Services, key: str, observer: Observer) -> Run | None:
    """A worker's turn at a run. None if there is nothing for it to do."""
    leave = PROBATION.admit(await services.database.read(queue.takeovers_if_claimed, key))
    if leave is None:
        await services.database.write(queue.wake, key, PROBATION_SECONDS)
        return None

    def on_accepted(record: RunRecord, run: ActiveRun | None) -> None:
        if run:
            run.lease.on_progress = leave
        if observer.on_accepted:
            observer.on_accepted(record, run)

    try:
        return await _take_over(services, key, replace(observer, on_accepted=on_accepted))
    finally:
        leave()


async def _take_over(services: Services, key: str, observer: Observer) -> Run | None:
    try:
        record = await services.database.write(leases.claim, key, False, False)
    except StorageError as error:
        if not error.is_damage:
            raise
        log.error("%s", error)
        await services.database.write(queue.wake, key, ROLLOUT_SECONDS)
        return None
    if record is None:
        return None
    try:
        plan = await _ready_plan(services, record)
    except (ConfigError, InputError) as error:
        # A new run may be from a deployment that is still rolling out, whose workers will have what it needs.
        is_new = time.time() - record.created_at < ROLLOUT_SECONDS
        status, lease = (
            Status.RECEIVED if is_new else Status.FAILED_RETRYABLE,
            Lease(services.database, record),
        )
        await lease.write(
            leases.release,
            record,
            status,
            record.outcome | error_fields(Reason.other(error)),
            lease.seconds / 3,
        )
        return await _view(services, record)
    return await advance(services, plan, record, observer, is_new=False)


async def resume(
    services: Services,
    run_id: str,
    force: bool,
    tenant: str | None,
    observer: Observer,
    by: Decider | None = None,
) -> Run:
    record = await services.database.read(runs.find, checked_id("run id", run_id), tenant)
    if record.status in FINAL:
        return await _view(services, record)
    if record.direct:
        raise ConflictError(
            f"run {record.id} is advanced by its own caller: an MCP client, Studio, or its graph's invoke(None, config)"
        )
    plan = await _ready_plan(services, record)
    await services.let_go([record.key])
    if claimed := await services.database.write(_claim_as, record, by, force):
        return await advance(services, plan, claimed, observer, is_new=False)
    record = await services.database.read(runs.get, record.key)
    if record.status in FINAL:
        return await _view(services, record)
    raise ConflictError(
        f"run {record.id} is held by another process for {max(0, record.lease_until - time.time()):.0f}s more; "
        "if that process is dead, wait or resume with force (--force)"
    )


async def decide(
    services: Services,
    request_id: str,
    decision: str,
    value: Any,
    decider: Decider,
    tenant: str | None,
    observer: Observer,
) -> Run:
    request, record = await services.database.write(
        _find_request, checked_id("request id", request_id), tenant
    )
    if request.decision and not (
        request.decision in (EXPIRED, VOID) and record.status == Status.WAITING_HUMAN
    ):
        raise requests.already_closed(request)
    has_ended = record.status in FINAL
    plan = await (services.plan_for(record) if has_ended else _ready_plan(services, record))
    if request.decision:  # nobody closed it, so nobody has carried the run on
        run = await _carry_on(services, plan, record, observer)
        raise ConflictError(f"{requests.already_closed(request)}; the run went on and is now {run.status}")
    value = await checked_value((plan, services.deployed), record, request, decision, value, decider)
    claimed = await services.database.write(
        _decide_and_claim, request, decision, value, decider, observer.has_room
    )
    if claimed:
        return await advance(services, plan, claimed, observer, is_new=False)
    if observer.on_accepted:
        observer.on_accepted(record, None)
    return await (
        _carry_on(services, plan, record, observer) if observer.has_room else _view(services, record)
    )


def trusted_decider(by: str | None, permissions: Iterable[str]) -> Decider:
    """For a caller who has the database anyway, and says who decides."""
    name = ANONYMOUS if by is None else checked_id("name of whoever decides", by)
    return Decider(name, permission_set(permissions), is_named=name != ANONYMOUS)


def _find_request(tx: Transaction, request_id: str, tenant: str | None) -> tuple[RequestRecord, RunRecord]:
    run = runs.get(tx, runs.lock(tx, requests.get(tx, request_id, tenant).run_key))
    requests.expire(tx, run.key)
    return requests.get(tx, request_id), run


def _decide_and_claim(
    tx: Transaction, request: RequestRecord, decision: str, value: Any, decider: Decider, has_room: bool
) -> RunRecord | None:
    run = runs.get(tx, runs.lock(tx, request.run_key))
    refuse_if_too_late(run, decision)
    requests.decide(tx, request.id, decision, value, decider.name)
    if run.status in FINAL:
        lifecycle.wind_up(tx, run.key)
    if has_room or run.status != Status.WAITING_HUMAN:
        return _claim_as(tx, run, decider)
    _narrow(tx, run, decider)
    queue.queue(tx, run.key)
    return None


def _claim_as(tx: Transaction, run: RunRecord, by: Decider | None, force: bool = False) -> RunRecord | None:
    _narrow(tx, run, by)
    return leases.claim(tx, run.key, force)


def _narrow(tx: Transaction, run: RunRecord, by: Decider | None) -> None:
    """Whoever steers their own run does so with the permissions that they have now."""
    if by and by.is_signed_in and by.name == run.identity.user:
        runs.keep_only(tx, run.key, by.permissions)


async def _carry_on(services: Services, plan: Plan, record: RunRecord, observer: Observer) -> Run:
    """Another process may be advancing the run. Wait until it stops, and then see to what is left."""
    while not record.direct and record.status not in FINAL:
        if record.lease_until < time.time() and (
            claimed := await services.database.write(leases.claim, record.key, False)
        ):
            return await advance(services, plan, claimed, observer, is_new=False)
        await asyncio.sleep(OWNER_POLL_SECONDS)
        record = await services.database.read(runs.get, record.key)
    return await _view(services, record)


async def _ready_plan(services: Services, record: RunRecord) -> Plan:
    plan = await services.plan_for(record)
    services.require_own_models(plan, record)
    services.check_environment(plan, record.identity.tenant)
    return plan


async def _view(services: Services, record: RunRecord) -> Run:
    return await services.database.read(lifecycle.view, record.key)
