"""Steps, which call a tool or a sub-flow with no model."""

from handrail.core.reasons import Reason
from handrail.core.signals import Failure
from handrail.core.slots import inner_path
from handrail.nodes import limits
from handrail.nodes.calls import make_call, new_call
from handrail.nodes.log import Ending
from handrail.nodes.plan import FlowStep, ToolStep
from handrail.nodes.resolvers import VisitScope, narrowed_call
from handrail.nodes.subgraphs import run_child, visible_input
from handrail.nodes.update import Update
from handrail.nodes.visit import Visit
from handrail.tools.validation import Mismatch


async def call_tool(node: ToolStep, update: Update, visit: Visit) -> None:
    frame = update.frame
    update.announce(visit)
    if not visit.handles:  # a fallback may run after the deadline
        await limits.seconds_left(frame)
    tool = await frame.run.tool(frame.plan, node.tool)
    scope, position = VisitScope(frame, visit, with_stale=True), str(len(visit.calls))
    args, hidden = node.args.fill(scope, tool.arguments.schema), node.args.differing(scope, scope.narrowed())
    entry = await make_call(
        visit, new_call(update, VisitScope(frame, visit), frame.plan, tool, position, args, hidden=hidden)
    )
    update.add(entry)
    if not entry["result"]["success"]:
        cause = Reason.stored(entry, entry["result"]["error"])
        raise Failure("tool_error", cause.leading_to("step_failed", node=node.name), "transient" in entry)
    update.end(visit, Ending(entry["result"]["data"], narrowed_call(entry)[1]["data"], entry.get("shown")))


async def call_flow(node: FlowStep, update: Update, visit: Visit) -> None:
    frame = update.frame
    update.announce(visit)
    scope = VisitScope(frame, visit, with_stale=True)
    args = node.args.fill(scope, node.shape.schema)
    try:
        if isinstance(args, Mismatch):
            raise args
        given = node.shape.check(args).plain
    except Mismatch as mismatch:
        reason = Reason("bad_input", {"node": node.name, "problem": str(mismatch)})
        raise Failure("tool_error", reason) from None
    visible = visible_input(node.flow, given, node.args.differing(scope, scope.narrowed()))
    given, path = given if node.flow.input else given["input"], inner_path(frame.path + visit.id)
    update.end(visit, await run_child(frame.run, (frame, visit), node.flow, path, given, visible=visible))
