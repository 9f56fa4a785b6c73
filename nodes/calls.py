"""A node's call, as the gate takes it and as the log keeps it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from handrail.core.expressions import Parts
from handrail.nodes import deployed
from handrail.nodes.log import CallEntry
from handrail.nodes.plan import Plan
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.subgraphs import run_parts
from handrail.nodes.update import Update
from handrail.nodes.visit import Visit
from handrail.storage.precedents import Rerun
from handrail.tools import gate
from handrail.tools.call import Call, InForce
from handrail.tools.context import Place
from handrail.tools.tool import Tool


def new_call(
    update: Update,
    scope: VisitScope,
    plan: Plan,
    tool: Tool,
    position: str,
    args: Any,
    reruns: Sequence[Rerun] = (),
    call_id: str | None = None,
    **details: Any,
) -> Call:
    """`plan` is the flow that declares the tool."""
    frame, visit, rules = scope.frame, scope.visit, list(rules_in_force(scope, plan, tool))
    place = Place(
        visit.node, frame.path + visit.id, position, plan.file,
        list(scope.visit_paths())[1:] if any(each.rules.reads for each in rules) else (),
        frame.item_path, frame.step, (*reruns, *frame.reruns), frame.is_hidden, frame.is_edited(visit),
        update.config, call_id,
    )  # fmt: skip
    return Call(frame.run, place, tool, args, rules, partial(run_parts, frame.run, (frame, visit)), **details)


async def make_call(visit: Visit, call: Call) -> CallEntry:
    outcome = await gate.call_tool(call)
    entry = CallEntry(
        kind="call", visit=visit.id, tool=call.tool.name, args=outcome.args, result=outcome.envelope
    )
    if outcome.verdict not in ("ok", "failed"):
        entry["verdict"] = outcome.verdict
    if outcome.reason:
        entry["code"], entry["values"] = outcome.reason.code, outcome.reason.values
    if outcome.shown:
        entry["shown"] = outcome.shown
    if outcome.visible:
        entry["visible"] = outcome.visible
    if outcome.mistake:
        entry["mistake"] = True
    if outcome.transient:
        entry["transient"] = True
    if call.undoes:
        entry["undoes"] = call.undoes
    return entry


def rules_in_force(scope: VisitScope, plan: Plan, tool: Tool) -> Iterator[InForce]:
    """The tool's own rules, those of the flows around the call, and both as they are deployed now."""
    run = scope.frame.run
    yield InForce(tool.rules, scope)
    homes, outer = {plan.file: scope}, scope.outer
    while outer:
        caller = outer.frame.plan
        if caller.file not in homes:
            homes[caller.file] = outer
            if tool.name in caller.guarded and (rules := deployed.rules_in(caller, tool.full_name)):
                yield InForce(rules, _Home(outer, scope))
        outer = outer.outer
    is_bound_by_root = run.plan.file not in homes and tool.name in run.plan.guarded  # if called from outside
    if is_bound_by_root and (rules := deployed.rules_in(run.plan, tool.full_name)):
        yield InForce(rules)
    if run.plan is not (root := run.services.deployed):
        found = deployed.tool_binding(root, plan.file, scope.frame.path, tool.full_name)
        for now, rules in deployed.tool_rules(found, tool.full_name):
            yield InForce(rules, _Home(homes.get(now.file, scope), scope))


@dataclass(frozen=True)
class _Home:
    """For a rule that is written in the flow of `home`, about a call made from `here`."""

    home: VisitScope
    here: VisitScope

    def lookup(self, path: Parts) -> Any:
        # A deployment may have moved the rule and the node that it reads out of the run's sub-flow.
        is_moved = path[0] not in self.home.frame.plan.nodes and path[0] in self.here.frame.plan.nodes
        return (self.here if is_moved else self.home).lookup(path)
