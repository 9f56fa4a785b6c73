"""A run whose calls come from outside, one by one, in place of an agent's. Each passes the same gate."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from handrail.compiler.bind_tools import input_shape
from handrail.core.data import digest
from handrail.core.errors import LeaseLostError, NotFoundError
from handrail.core.identity import Identity
from handrail.core.risk import Risk
from handrail.core.runs import Request, Status
from handrail.core.signals import Failure, Pause
from handrail.nodes.context import ActiveRun, Frame
from handrail.nodes.guards import MCP_NODE, reviews_before
from handrail.nodes.journal import Journal, arrival
from handrail.nodes.plan import Plan
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.state import LogEntry
from handrail.nodes.tool_node import make_call
from handrail.runtime.catalogue import catalogue
from handrail.runtime.executor import release
from handrail.runtime.services import Services
from handrail.storage import leases, lifecycle, requests, runs
from handrail.storage.leases import Lease
from handrail.storage.runs import RunRecord
from handrail.tools.builtin import ASK_HUMAN
from handrail.tools.call import Call
from handrail.tools.tool import Rules, Tool, failed

UNFINISHED = "the session ended without going on with a call that had needed a person"


class ToolSession:
    def __init__(self, services: Services, identity: Identity) -> None:
        self._services, self._identity, self._plan = services, identity, services.deployed
        self._record: RunRecord | None = None
        self._journal, self._turn, self._positions = Journal(), asyncio.Lock(), count()
        self._journal.record(arrival(MCP_NODE, []))
        (self._visit,) = self._journal.visits.values()
        self._paused: dict[str, int] = {}
        """By a call's digest, its position: the same call again takes up where it stopped."""

    async def tools(self) -> list[Tool]:
        """The tools that this user may call, and the flow itself."""
        offered = []
        for tool in (await catalogue(self._plan, self._identity)).tools:
            # A caller skips the flow's routes, so the reviews on the way to a tool become its approval.
            if reviews := reviews_before(self._plan, tool.name):
                approvers = {*tool.rules.approver, *(name for review in reviews for name in review.approvers)}
                timeouts = [
                    tool.rules.approval_timeout,
                    *(each.review.timeout for each in reviews if each.review),
                ]
                rules = replace(
                    tool.rules, approval=True, approver=tuple(sorted(approvers)),
                    approval_timeout=min(filter(None, timeouts), default=None),
                )  # fmt: skip
                tool = replace(tool, rules=rules)
            if tool.source != ASK_HUMAN.source:
                offered.append(tool)
        return [*offered, _as_tool(self._plan, {tool.name for tool in offered})]

    async def call(self, tool: Tool, args: dict[str, Any]) -> LogEntry | list[Request]:
        """The call's entry, or the requests that it waits for."""
        async with self._turn:
            frame, same = await self._frame(), digest(tool.name, args)
            position = self._paused.pop(same) if same in self._paused else next(self._positions)
            database, key = self._services.database, frame.run.record.key
            await database.write(requests.expire, key)
            pending = await database.read(requests.pending, key)
            frame.run.unanswered = frozenset(str(each.tool) for each in pending if each.kind == "approval")
            try:
                async with self._services.running(frame.run):
                    entry = await make_call(
                        Call(VisitScope(frame, self._visit), self._plan, tool, str(position), args)
                    )
                self._journal.record({"kind": "call", "visit": self._visit.id, **entry})
                return entry
            except Failure as failure:
                return {"result": failed(failure.message)}
            except Pause as pause:
                self._paused[same] = position
                awaited = await database.read(requests.by_id, key, pause.request_ids)
                return [each.request.narrowed() for each in awaited]
            finally:
                frame.become(Status.WAITING_HUMAN if self._paused else Status.OBSERVING)
                await frame.run.lease.renew()

    async def close(self) -> None:
        async with self._turn:
            if self._record:
                with suppress(LeaseLostError, NotFoundError):  # it was cancelled, or erased
                    ending = (Status.FAILED_FINAL, UNFINISHED) if self._paused else (Status.COMPLETED,)
                    await release(await self._frame(), *ending)

    async def _frame(self) -> Frame:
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
            await services.declare_keys()
            await services.database.write(lifecycle.create, record, services.text)
            self._record = record
        self._record = await services.database.write(leases.enter_step, self._record.key, 0)
        run = ActiveRun(services, plan, Lease(services.database, self._record))
        return Frame(run, plan, None, journal=self._journal)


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
