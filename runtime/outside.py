"""A run whose calls come from outside any flow's graph: from an MCP client, or from another app's agent."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from handrail.core.errors import ConfigError
from handrail.core.expressions import UNKNOWN, Parts, Scope
from handrail.core.identity import Identity
from handrail.nodes import deployed
from handrail.nodes.context import ActiveRun
from handrail.nodes.guards import reviews_before
from handrail.nodes.plan import Plan
from handrail.nodes.subgraphs import run_parts
from handrail.runtime.catalogue import catalogue
from handrail.storage import requests
from handrail.storage.database import Transaction
from handrail.tools.builtin import ASK_HUMAN
from handrail.tools.call import Call, InForce
from handrail.tools.context import Place
from handrail.tools.tool import Tool


def with_reviews(plan: Plan, tool: Tool) -> Tool:
    """An outside caller skips the flow's routes, so the reviews on the way to a tool become its approval."""
    if not (reviews := reviews_before(plan, tool.name)):
        return tool
    approvers = {*tool.rules.approver, *(name for review in reviews for name in review.approvers)}
    timeouts = [tool.rules.approval_timeout, *(each.review.timeout for each in reviews if each.review)]
    rules = replace(
        tool.rules, approval=True, approver=tuple(sorted(approvers)),
        approval_timeout=min(filter(None, timeouts), default=None),
    )  # fmt: skip
    return replace(tool, rules=rules)


async def all_tools(plan: Plan, identity: Identity) -> list[Tool]:
    """Those that its nodes have, or with no nodes, all that it declares."""
    found = await catalogue(plan, identity, every=True)
    if found.problems:
        raise ConfigError(found.problems[0])
    return [tool for tool in found.tools if tool is not ASK_HUMAN]


async def tool_in(run: ActiveRun, name: str) -> Tool:
    """As the run's own text of the flow has it, unless the tool is newer than that."""
    plan = run.plan if run.plan.registry.declared(name) else run.services.deployed
    await run.bind(plan)
    return with_reviews(plan, await run.tool(plan, name))


def new_call(run: ActiveRun, place: Place, tool: Tool, args: Any, scope: Scope | None = None) -> Call:
    rules, now = [tool.rules], run.services.deployed
    if run.plan is not now and (newer := deployed.rules_in(now, tool.full_name)):
        rules.append(with_reviews(now, replace(tool, rules=newer)).rules)
    in_force = [InForce(each, scope) for each in rules]
    place = replace(place, flow=run.plan.file)
    return Call(run, place, tool, args, in_force, partial(run_parts, run, None))


class MessageScope(NamedTuple):
    """To a rule, `input` is the user's message."""

    text: str

    def lookup(self, path: Parts) -> Any:
        return self.text if path == ("input",) else UNKNOWN


def unanswered(tx: Transaction, run_key: str) -> frozenset[str]:
    requests.expire(tx, run_key)
    return frozenset(str(each.tool) for each in requests.pending(tx, run_key) if each.kind == "approval")
