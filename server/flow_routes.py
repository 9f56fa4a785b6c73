"""The task API: flows, their tools and figures, and the caller's memory."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.responses import FileResponse

from handrail.core import durations
from handrail.core.errors import NotFoundError
from handrail.core.identity import checked_id
from handrail.core.risk import Risk
from handrail.nodes.plan import FlowStep, Plan
from handrail.runtime.catalogue import catalogue
from handrail.runtime.services import Services
from handrail.server import schemas
from handrail.server.responses import Json
from handrail.server.routing import Caller, graph
from handrail.storage import memory, statistics
from handrail.tools.schemas import inlined
from handrail.tools.tool import Tool

router = APIRouter(prefix="/api", tags=["flows"])
BUCKETS = 24


def _module(services: Services) -> Path:
    return Path(services.text.path).with_name("console.js")


@router.get("/flows", response_model=schemas.Flows)
async def list_flows(access: Caller) -> Json:
    """The flows that this server runs."""
    described = [
        {
            "name": name,
            "description": services.deployed.description,
            "input_schema": services.deployed.input and services.deployed.input_schema,
            "has_module": _module(services).is_file(),
            "graph": graph(services.deployed),
        }
        for name, services in access.flows.items()
    ]
    return Json({"flows": described})


@router.get("/flows/{flow}/console.js", include_in_schema=False)
async def flow_module(flow: str, access: Caller) -> FileResponse:
    if not (path := _module(access.flow(flow))).is_file():
        raise NotFoundError(f"the flow '{flow}' has no console.js")
    return FileResponse(path, media_type="text/javascript")


@router.get("/tools", response_model=schemas.Tools)
async def list_tools(access: Caller, flow: str | None = None) -> Json:
    """The tools that your runs can call, as the flows' MCP servers list them now."""
    tools: dict[tuple[str, str], Any] = {}
    unavailable = []
    for name in access.flow_names(flow):
        for plan in _with_steps_flows(access.flow(name).deployed):
            found = await catalogue(plan, access.caller)
            tools = tools | {
                (name, t.name): _described(name, t) for t in found.tools if (name, t.name) not in tools
            }
            unavailable += [{"flow": name, "error": problem} for problem in found.problems]
    return Json({"tools": list(tools.values()), "unavailable": unavailable})


def _with_steps_flows(plan: Plan) -> list[Plan]:
    """Not the flows of composite tools, each of which is listed as one tool."""
    inner = (node.flow for node in plan.workers() if isinstance(node, FlowStep))
    return [plan, *(each for flow in dict.fromkeys(inner) for each in _with_steps_flows(flow))]


def _described(flow: str, tool: Tool) -> dict[str, Any]:
    rules = tool.rules
    approval = rules.risk is Risk.WRITE_IRREVERSIBLE if rules.approval is None else rules.approval
    return {
        "flow": flow,
        "name": tool.name,
        "description": tool.description,
        "risk": rules.risk,
        "approval": "always" if approval is True else "sometimes" if approval else "never",
        "approval_rule": getattr(approval, "text", None),
        "parameters": inlined(tool.arguments.schema),
    }


@router.get("/stats", response_model=schemas.Statistics)
async def get_statistics(
    access: Caller,
    flow: str | None = None,
    since: Annotated[str, Query(max_length=20, description="A duration, such as 24h or 7d.")] = "24h",
) -> Json:
    """Figures per flow and tool, over the runs that you may list."""
    which, read = replace(access.runs(flow), since=durations.time_ago(since)), access.database.read
    return Json(
        {
            "flows": await read(statistics.per_flow, which),
            "tools": await read(statistics.per_tool, which),
            "series": await read(statistics.over_time, which, time.time(), BUCKETS),
        }
    )


@router.get("/memory", response_model=schemas.Memories, tags=["memory"])
async def list_memory(access: Caller) -> Json:
    """What is remembered about you, newest first."""
    entries = await access.database.read(memory.find, access.caller.tenant, access.caller.user)
    return Json(
        {"memory": [{name: getattr(e, name) for name in schemas.Memory.model_fields} for e in entries]}
    )


@router.delete("/memory/{key:path}", status_code=204, tags=["memory"])
async def delete_memory(key: str, access: Caller) -> None:
    """Forget something about you."""
    owner = access.caller.tenant, access.caller.user, checked_id("key", key)
    if not await access.database.write(memory.delete, *owner):
        raise NotFoundError(f"you have no memory '{key}'")
