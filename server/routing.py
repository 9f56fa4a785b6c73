"""What the task API's routes share: their parameters, pages and summaries."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Depends, Query, Request

from handrail.compiler.layout import drawing
from handrail.nodes.plan import Plan
from handrail.server.access import Access
from handrail.server.app_state import AppState
from handrail.server.responses import Json
from handrail.storage import lifecycle, runs
from handrail.storage.listing import Position, RunSummary
from handrail.storage.runs import RunRecord


async def _state(request: Request) -> AppState:
    state: AppState = request.app.state.handrail
    return state


async def _access(request: Request) -> Access:
    return (await _state(request)).access()


async def _position(
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,20}~[a-z0-9_]{1,40}$")] = None,
) -> Position | None:
    at, _, key = (cursor or "").partition("~")
    return (float(at), key) if cursor else None


TheState = Annotated[AppState, Depends(_state)]
Caller = Annotated[Access, Depends(_access)]
From = Annotated[Position | None, Depends(_position)]
Limit = Annotated[int, Query(ge=1, le=200)]


def page(name: str, rows: list[tuple[Position, Any]], limit: int) -> Json:
    """`rows` has one more than `limit` if there is a next page."""
    cursor = "{!r}~{}".format(*rows[limit - 1][0]) if len(rows) > limit else None
    return Json({name: [row for _, row in rows[:limit]], "next": cursor})


def about(run: RunRecord | RunSummary) -> dict[str, Any]:
    return {"run_id": run.id, "flow": run.flow_name, "user": run.identity.user, "preview": run.preview}


def summary(run: RunRecord | RunSummary) -> dict[str, Any]:
    facts = {"status": run.status, "thread": run.thread, "created_at": run.created_at}
    return about(run) | facts | {"usage": asdict(run.usage)}


async def detail(access: Access, run: RunRecord | RunSummary, status: int = 200) -> Json:
    record = run if isinstance(run, RunRecord) else await access.database.read(runs.get, run.key)
    now = await access.database.read(lifecycle.view, run.key)
    shown = (now.narrowed() if access.owns(run) else now).as_data()
    return Json(summary(run) | shown | {"input": record.input, "can_manage": access.manages(run)}, status)


def graph(plan: Plan) -> dict[str, Any]:
    boxes, arrows = drawing(plan)
    return {"nodes": [box._asdict() for box in boxes], "edges": [arrow._asdict() for arrow in arrows]}
