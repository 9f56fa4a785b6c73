"""A run whose calls come from outside, one by one, in place of an agent's. Each passes the same gate."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import Any

from handrail.compiler.bind_tools import input_shape
from handrail.core.data import digest
from handrail.core.errors import LeaseLostError, NotFoundError
from handrail.core.identity import Identity
from handrail.core.reasons import Reason
from handrail.core.risk import Risk
from handrail.core.runs import Request, Status
from handrail.core.signals import Failure, Pause
from handrail.core.slots import outside_visit
from handrail.nodes.context import ActiveRun
from handrail.nodes.plan import Plan
from handrail.runtime import outside
from handrail.runtime.catalogue import catalogue
from handrail.runtime.executor import release
from handrail.runtime.services import Services
from handrail.storage import leases, lifecycle, requests, runs
from handrail.storage.leases import Lease
from handrail.storage.runs import RunRecord
from handrail.tools import gate
from handrail.tools.builtin import ASK_HUMAN
from handrail.tools.call import Outcome
from handrail.tools.context import Place
from handrail.tools.tool import Rules, Tool, failed

MCP_NODE = "mcp"
"""What an MCP client's calls are recorded under."""
UNFINISHED = Reason.other("the session ended without going on with a call that had needed a person")


class ToolSession:
    def __init__(self, services: Services, identity: Identity) -> None:
        self._services, self._identity, self._plan = services, identity, services.deployed
        self._record: RunRecord | None = None
        self._turn, self._positions = asyncio.Lock(), count()
        self._paused: dict[str, int] = {}
        """By a call's digest, its position: the same call again takes up where it stopped."""

    async def tools(self) -> list[Tool]:
        """The tools that this user may call, and the flow itself."""
        tools = (await catalogue(self._plan, self._identity)).tools
        offered = [
            outside.with_reviews(self._plan, tool) for tool in tools if tool.source != ASK_HUMAN.source
        ]
        whole = [_as_tool(self._plan, {tool.name for tool in offered})] if self._plan.nodes else []
        return [*offered, *whole]

    async def call(self, tool: Tool, args: dict[str, Any]) -> Outcome | list[Request]:
        """The call's outcome, or the requests that it waits for."""
        async with self._turn:
            run, same = await self._run(), digest(tool.name, args)
            position = self._paused.pop(same) if same in self._paused else next(self._positions)
            database, key = self._services.database, run.record.key
            run.unanswered = await database.write(outside.unanswered, key)
            try:
                async with self._services.running(run):
                    place = Place(MCP_NODE, outside_visit(MCP_NODE), str(position))
                    return await gate.call_tool(outside.new_call(run, place, tool, args))
            except Failure as failure:
                return Outcome(failed(str(failure)), None, "failed")
            except Pause as pause:
                self._paused[same] = position
                awaited = await database.read(requests.by_id, key, pause.request_ids)
                return [each.request.narrowed() for each in awaited]
            finally:
                run.lease.become(Status.WAITING_HUMAN if self._paused else Status.OBSERVING)
                await run.lease.renew()

    async def close(self) -> None:
        async with self._turn:
            if self._record:
                with suppress(LeaseLostError, NotFoundError):  # it was cancelled, or erased
                    status = Status.FAILED_FINAL if self._paused else Status.COMPLETED
                    await release(await self._run(), status, {}, UNFINISHED if self._paused else None)

    async def _run(self) -> ActiveRun:
        services, plan = self._services, self._plan
        if self._record is None:
            key = runs.new_key()
            record = RunRecord(
                key,
                f"run_{key}",
                self._identity,
                None,
                plan.name,
                services.text.digest,
                "(an MCP session)",
                True,
            )
            await services.shared.declare_keys()
            await services.database.write(lifecycle.create, record, services.text)
            self._record = record
        self._record = await services.database.write(leases.reopen, self._record.key)
        return ActiveRun(
            services.shared, Lease(services.database, self._record), services=services, plan=plan
        )


def _as_tool(plan: Plan, taken: set[str]) -> Tool:
    """It needs no approval and may be repeated, since each call inside it passes the gate itself."""
    risks = {
        tool.rules.risk or Risk.WRITE_IRREVERSIBLE
        for member in plan.family()
        for node in member.workers()
        for tool in member.tools_of(node)
    }
    rules = Rules(max(risks, key=list(Risk).index, default=Risk.READ_ONLY), approval=False, repeatable=True)
    name = plan.name.replace("@", "_") + ".flow" * (plan.name in taken)
    return Tool(name, f"flow {plan.file}", plan.description, input_shape(plan), rules, flow=plan)
