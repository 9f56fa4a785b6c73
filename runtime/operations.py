"""Starting, deciding and resuming: each ends by advancing the run, if it is this caller's to advance."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from handrail.checkpointers import due, leases, requests, runs
from handrail.checkpointers.database import Transaction
from handrail.checkpointers.leases import Lease
from handrail.checkpointers.requests import EXPIRED, VOID, RequestRecord
from handrail.checkpointers.runs import RunRecord
from handrail.core.errors import ConfigError, ConflictError, InputError
from handrail.core.identity import ANONYMOUS, Identity, checked_id
from handrail.core.loops import at_work
from handrail.core.runs import FINAL, Run, Status
from handrail.nodes.decisions import checked_value
from handrail.nodes.plan import Plan
from handrail.runtime.inputs import Start, new_run
from handrail.runtime.services import Services
from handrail.runtime.stretch import Observer, advance

OWNER_POLL_SECONDS = 0.05
ROLLOUT_SECONDS = 15 * 60


async def start(services: Services, given: Any, options: Start, observer: Observer) -> Run:
    return await begin(services, new_run(services.deployed, services.text, given, options), observer)


async def begin(services: Services, record: RunRecord, observer: Observer) -> Run:
    plan, record.followed = services.deployed, observer.follows
    services.check_environment(plan, record.identity.tenant)
    try:
        existing = await _create_owned(services, record)
    except ConflictError:
        overdue = await services.database.read(due.waiting_on_thread, record)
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
        return await services.database.write(runs.create, record, services.text)


async def submit(services: Services, given: Any, options: Start) -> Run:
    record = new_run(services.deployed, services.text, given, options)
    if existing := await services.database.write(runs.create, record, services.text):
        return await _view(services, existing)
    return Run(record.id, record.status)


async def work_on(services: Services, key: str, observer: Observer) -> Run | None:
    """A worker's turn at a run. None if there is nothing for it to do."""
    record = await services.database.write(leases.claim, key, False, False)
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
            leases.release, record, status, record.outcome | {"error": str(error)}, lease.seconds / 3
        )
        return await _view(services, record)
    return await advance(services, plan, record, observer, is_new=False)


async def resume(services: Services, run_id: str, force: bool, tenant: str | None, observer: Observer) -> Run:
    record = await services.database.read(runs.find, checked_id("run id", run_id), tenant)
    if record.status in FINAL:
        return await _view(services, record)
    if record.direct:
        raise ConflictError(
            f"run {record.id} is advanced by its own caller: an MCP client, Studio, or flow.graph.invoke(None, config)"
        )
    plan = await _ready_plan(services, record)
    await services.let_go([record.key])
    if claimed := await services.database.write(leases.claim, record.key, force):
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
    by: str | None,
    permissions: Iterable[str],
    tenant: str | None,
    observer: Observer,
) -> Run:
    by = ANONYMOUS if by is None else checked_id("name of whoever decides", by)
    request, record = await services.database.write(
        _find_request, checked_id("request id", request_id), tenant
    )
    if request.decision and not (
        request.decision in (EXPIRED, VOID) and record.status == Status.WAITING_HUMAN
    ):
        raise requests.already_closed(request)
    plan = await _ready_plan(services, record)
    if request.decision:  # nobody closed it, so nobody has carried the run on
        run = await _carry_on(services, plan, record, observer)
        raise ConflictError(f"{requests.already_closed(request)}; the run went on and is now {run.status}")
    plans, decider = (plan, services.deployed), Identity.of(record.identity.tenant, by, permissions, None)
    value = await checked_value(plans, record, request, decision, value, decider)
    claimed = await services.database.write(_decide_and_claim, request, decision, value, by)
    if claimed:
        return await advance(services, plan, claimed, observer, is_new=False)
    if observer.on_accepted:
        observer.on_accepted(record, None)
    return await _carry_on(services, plan, record, observer)


def _find_request(tx: Transaction, request_id: str, tenant: str | None) -> tuple[RequestRecord, RunRecord]:
    run = runs.get(tx, runs.lock(tx, requests.get(tx, request_id, tenant).run_key))
    requests.expire(tx, run.key)
    return requests.get(tx, request_id), run


def _decide_and_claim(
    tx: Transaction, request: RequestRecord, decision: str, value: Any, by: str
) -> RunRecord | None:
    runs.lock(tx, request.run_key)
    requests.decide(tx, request.id, decision, value, by)
    return leases.claim(tx, request.run_key)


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
    services.check_environment(plan, record.identity.tenant)
    return plan


async def _view(services: Services, record: RunRecord) -> Run:
    return await services.database.read(runs.view, record.key)
