"""Handrail, as it comes: durable commits, ledger and audit trail."""

import json
import tempfile
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from job import MCP_SERVER, REFERENCE, REQUEST, Job

import handrail


@asynccontextmanager
async def opened(job: Job):
    with tempfile.TemporaryDirectory() as folder:
        path = _over_mcp(job, Path(folder)) if job.mcp else REFERENCE / job.flow
        async with handrail.compile(path, db=job.database) as flow:

            async def run() -> str:
                if job.way == "graph":
                    config = {"configurable": {"thread_id": uuid.uuid4().hex}}
                    return (await flow.graph.ainvoke({"input": REQUEST}, config, durability="sync"))["output"]
                if job.way == "stream":
                    return [event async for event in flow.astream(REQUEST)][-1].run.output
                return (
                    flow.invoke(REQUEST)
                    if job.way == "sync"
                    else await flow.ainvoke(REQUEST, config=job.config())
                ).output

            yield run


def _over_mcp(job: Job, folder: Path) -> Path:
    text = job.text | {"mcp": {"name": "shop", **MCP_SERVER}}
    for entry in text["tool"]:
        entry["mcp"] = entry.pop("python").replace("tools.py:", "shop/")
    (folder / "flow.yaml").write_text(json.dumps(text))
    return folder / "flow.yaml"
