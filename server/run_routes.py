"""The task API: runs, their events and their traces."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query
from sse_starlette import EventSourceResponse

from handrail.compiler.layout import END, START
from handrail.core.data import to_utf8
from handrail.core.errors import ConfigError, ConflictError, HandrailError, InputError
from handrail.core.events import Event
from handrail.core.runs import FINAL, Status
from handrail.core.text import listing
from handrail.nodes.journal import Journal
from handrail.nodes.plan import FAIL
from handrail.runtime import operations
from handrail.server import schemas
from handrail.server.access import Access
from handrail.server.responses import Json
from handrail.server.routing import Caller, From, Limit, TheState, detail, graph, page, summary
from handrail.storage import lifecycle, requests
from handrail.storage.history import history_of
from handrail.storage.listing import Filter, Position, latest

router = APIRouter(prefix="/api", tags=["runs"])
LAST_EVENT_ID = 2**63 - 1


@router.post("/runs", response_model=schemas.RunDetail, status_code=202)
async def start_run(body: schemas.NewRun, state: TheState, access: Caller) -> Json:
    """Start a run without waiting for it. With a `run_id` of your own, it is safe to repeat."""
    if body.flow is None and len(state.flows) > 1:
        raise InputError(f"name the flow: {listing(state.flows)}")
    flow = next(iter(state.flows)) if body.flow is None else body.flow
    record, operation = await state.starting(flow, body.input, body.thread, body.run_id)
    await state.jobs.launch(access.caller.tenant, operation, follows=True).accepted()
    return await detail(access, await access.run(record.id), 202)


@router.get("/runs", response_model=schemas.RunPage)
async def list_runs(
    access: Caller,
    before: From,
    flow: str | None = None,
    status: Status | None = None,
    thread: str | None = None,
    limit: Limit = 50,
) -> Json:
    """Your own runs, or with `runs:manage` your tenant's, newest first."""
    return await _page(
        "runs", access, replace(access.runs(flow), status=status, thread=thread), limit, before
    )


@router.get("/threads", response_model=schemas.ThreadPage)
async def list_threads(access: Caller, before: From, flow: str | None = None, limit: Limit = 50) -> Json:
    """The latest run of each of your own threads, newest first."""
    which = replace(access.runs(flow), user_id=access.caller.user, ends_thread=True)
    return await _page("threads", access, which, limit, before)


async def _page(name: str, access: Access, which: Filter, limit: int, before: Position | None) -> Json:
    found = await access.database.read(latest, which, limit + 1, before)
    return page(name, [((run.created_at, run.key), summary(run)) for run in found], limit)


@router.get("/runs/{run_id:path}/events", response_class=EventSourceResponse)
async def follow_run(
    run_id: str,
    state: TheState,
    access: Caller,
    last_event_id: Annotated[int, Header(ge=0, le=LAST_EVENT_ID)] = 0,
    after: Annotated[int, Query(ge=0, le=LAST_EVENT_ID, description="In place of Last-Event-ID.")] = 0,
) -> EventSourceResponse:
    """The run's events, as server-sent events. The last is `run_finished`, when it ends or waits."""
    run = await access.run(run_id)

    following = state.follow(run, max(last_event_id, after))
    stored = await anext(following)  # now, so that what cannot be read has its status

    def chunk(events: list[Event]) -> bytes:
        return b"".join(_server_sent(each.narrowed() if access.owns(run) else each) for each in events)

    async def chunks() -> AsyncIterator[bytes]:
        yield chunk(stored)
        with suppress(HandrailError):  # the client connects again, and is then told what is wrong
            async for events in following:
                yield chunk(events)

    return EventSourceResponse(chunks())


def _server_sent(event: Event) -> bytes:
    head = (f"id: {event.id}\n" if event.id else "") + f"event: {event.kind}\n"
    return b"%sdata: %s\n\n" % (head.encode(), to_utf8(event.as_data()))


@router.get("/runs/{run_id:path}/trace", response_model=schemas.Trace)
async def trace_run(run_id: str, access: Caller) -> Json:
    """The flow as a graph with the path taken, and the run's audit trail, requests and writes."""
    run = await access.run(run_id)
    services = access.flow(run.flow_name)
    try:
        plan = await services.plan_for(run)
    except ConfigError:  # its own text no longer compiles
        plan = services.deployed
    journal, history = Journal(), await access.database.read(history_of, run.key, access.owns(run))
    if access.owns(run) and (plan.hides_fields or services.deployed.hides_fields):
        history["timeline"] = [
            event | {"kept": None} for event in history["timeline"]
        ]  # `audit` may name any field
    journal.catch_up((await services.saver.values(run.key)).get("log", []))
    return Json({"graph": graph(plan), "path": _path(journal, run.status), **history})


def _path(journal: Journal, status: Status) -> dict[str, Any]:
    nodes, edges = {}, []
    for visit in journal.visits.values():
        has_failed = visit.failures.standing or (not visit.ending and status in FINAL)
        nodes[visit.node] = "failed" if has_failed else "done" if visit.ending else "active"
        edges += [(parent.node, visit.node) for parent in visit.parents] or [(START, visit.node)]
        if visit.failures.standing and visit.failures.standing["action"] != FAIL:
            edges.append((visit.node, visit.failures.standing["action"]))
            nodes.setdefault(visit.failures.standing["action"], "done" if status in FINAL else "active")
        elif visit.is_leaf and visit.ending and status == Status.COMPLETED:
            edges.append((visit.node, END))
    return {"nodes": nodes, "edges": list(dict.fromkeys(edges))}


@router.post("/runs/{run_id:path}/cancel", response_model=schemas.RunDetail)
async def cancel_run(run_id: str, state: TheState, access: Caller) -> Json:
    """End a run. It makes no further call, and only an unknown outcome still needs an answer."""
    run = await access.run_to_manage(run_id)
    await access.database.write(lifecycle.cancel, run.id, access.caller.tenant, access.caller.user)
    state.jobs.hurry(run.key)
    return await detail(access, run)


@router.post("/runs/{run_id:path}/resume", response_model=schemas.RunDetail, status_code=202)
async def resume_run(run_id: str, state: TheState, access: Caller) -> Json:
    """Go on after a retryable failure."""
    run, tenant = await access.run_to_manage(run_id), access.caller.tenant
    pending = await access.database.read(requests.pending, run.key)
    if run.status in FINAL or (run.status == Status.WAITING_HUMAN and pending):
        raise ConflictError(f"run {run.id} is {run.status}, so there is nothing to resume")
    operation = partial(
        operations.resume, access.flow(run.flow_name), run.id, False, tenant, by=access.decider()
    )
    await state.jobs.launch(tenant, operation).accepted()
    return await detail(access, run, 202)


@router.get("/runs/{run_id:path}", response_model=schemas.RunDetail)
async def get_run(run_id: str, access: Caller) -> Json:
    """The run as it stands."""
    return await detail(access, await access.run(run_id))
