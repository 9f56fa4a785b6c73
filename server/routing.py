"""What the task API's routes share: their parameters, pages and summaries."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Depends, Query, Request

from handrail.checkpointers import runs
from handrail.checkpointers.listing import Position
from handrail.checkpointers.runs import RunRecord
from handrail.compiler.layout import drawing
from handrail.core.text import shorten
from handrail.nodes.plan import Plan
from handrail.nodes.scope import as_text
from handrail.server.access import Access
from handrail.server.responses import Json
from handrail.server.site import Site


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _access(request: Request) -> Access:
    return (await _site(request)).access()


async def _position(
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,20}~[a-z0-9_]{1,40}$")] = None,
) -> Position | None:
    at, _, key = (cursor or "").partition("~")
    return (float(at), key) if cursor else None


TheSite = Annotated[Site, Depends(_site)]
Caller = Annotated[Access, Depends(_access)]
From = Annotated[Position | None, Depends(_position)]
Limit = Annotated[int, Query(ge=1, le=200)]


def page(name: str, rows: list[tuple[Position, Any]], limit: int) -> Json:
    """`rows` has one more than `limit` if there is a next page."""
    cursor = "{!r}~{}".format(*rows[limit - 1][0]) if len(rows) > limit else None
    return Json({name: [row for _, row in rows[:limit]], "next": cursor})


def about(run: RunRecord) -> dict[str, Any]:
    preview = shorten(as_text(run.input))
    return {"run_id": run.id, "flow": run.flow_name, "user": run.identity.user, "preview": preview}


def summary(run: RunRecord) -> dict[str, Any]:
    facts = {"status": run.status, "thread": run.thread, "created_at": run.created_at}
    return about(run) | facts | {"usage": asdict(run.usage)}


async def detail(access: Access, run: RunRecord, status: int = 200) -> Json:
    now = await access.database.read(runs.view, run.key)
    return Json(
        summary(run) | now.as_data() | {"input": run.input, "can_manage": access.manages(run)}, status
    )


def graph(plan: Plan) -> dict[str, Any]:
    boxes, arrows = drawing(plan)
    return {"nodes": [box._asdict() for box in boxes], "edges": [arrow._asdict() for arrow in arrows]}
