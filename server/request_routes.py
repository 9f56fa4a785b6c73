"""The task API: open requests and decisions."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastapi import APIRouter

from handrail.core.errors import ConfigError
from handrail.nodes.decisions import shape_for
from handrail.server import schemas
from handrail.server.access import Access
from handrail.server.responses import Json
from handrail.server.routing import Caller, From, Limit, TheState, about, detail, page
from handrail.storage import inbox, runs
from handrail.storage.history import described_request
from handrail.storage.inbox import Item
from handrail.storage.listing import Position
from handrail.tools.schemas import Schema, inlined

router = APIRouter(prefix="/api", tags=["requests"])


def _described(access: Access, item: Item) -> dict[str, Any]:
    facts = {
        "created_at": item.record.created_at,
        "allowed": access.allowed(item),
        "lacking": sorted(access.lacks(item)),
        "needs_name": access.needs_name(item),
    }
    request = item.record.request
    return (request.narrowed() if access.owns(item.run) else request).as_data() | about(item.run) | facts


@router.get("/requests", response_model=schemas.RequestPage)
async def list_requests(access: Caller, after: From, flow: str | None = None, limit: Limit = 50) -> Json:
    """The open requests of your own runs, and those that you may decide, oldest first."""
    which = access.runs(flow)
    if access.decides_for_others():
        which = replace(which, user_id=None)
    rows: list[tuple[Position, Any]] = []
    while len(rows) <= limit and (
        items := await access.database.read(inbox.waiting, which, after, limit + 1)
    ):
        for item in items:
            after = item.record.created_at, item.record.id
            if access.sees(item):
                rows.append((after, _described(access, item)))
    return page("requests", rows, limit)


@router.get("/requests/{request_id}", response_model=schemas.RequestDetail)
async def get_request(request_id: str, access: Caller) -> Json:
    """One request, open or not."""
    item = await access.request(request_id)
    closing = await access.database.read(described_request, item.record, access.owns(item.run))
    return Json(_described(access, item) | closing | {"value_schema": await _value_schema(access, item)})


async def _value_schema(access: Access, item: Item) -> Schema | None:
    with suppress(ConfigError):  # its server is down, and it can still be shown and rejected
        run = await access.database.read(runs.get, item.run.key)
        plan = await access.flow(run.flow_name).plan_for(run)
        decision = "edit" if item.record.request.kind == "approval" else "answer"
        if shape := await shape_for(plan, run, item.record, decision):
            return inlined(shape.schema)
    return None


@router.post("/requests/{request_id}/decision", response_model=schemas.RunDetail, status_code=202)
async def decide_request(request_id: str, body: schemas.NewDecision, state: TheState, access: Caller) -> Json:
    """Answer a request, once. Its run goes on in the background."""
    run, operation = await state.deciding(request_id, body.decision, body.value, body.by)
    await state.jobs.launch(access.caller.tenant, operation).accepted()
    return await detail(access, run, 202)
