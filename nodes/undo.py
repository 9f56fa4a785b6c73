"""The `undo` fallback: compensate finished writes, newest first, and then fail."""

from handrail.checkpointers import ledger
from handrail.checkpointers.ledger import Write
from handrail.core.data import to_json
from handrail.nodes.acting import make_call
from handrail.nodes.journal import Visit
from handrail.nodes.plan import Plan
from handrail.nodes.scopes import VisitScope
from handrail.nodes.signals import Failure, Trigger
from handrail.nodes.step import Step
from handrail.nodes.tools.call import Call


async def undo(step: Step, visit: Visit) -> str:
    frame, failure = step.frame, visit.failure
    if visit.id != min(other for other, place in step.active.items() if place["at"] == step.station):
        return step.station  # one branch undoes for all
    run, database = frame.run, frame.run.services.database
    plans = {plan.file: plan for plan in run.plan.family()}
    writes = await database.read(ledger.under, run.record.key, frame.path)
    for write in reversed(_with_compensation(writes, plans)):
        if not any(call["undoes"] == write.slot for call in visit.calls if "undoes" in call):
            entry = await _compensate(step, visit, write, plans[write.flow])
            step.record(visit, "call", undoes=write.slot, **entry)
    everything = [
        w for w in await database.read(ledger.of_run, run.record.key) if w.slot.startswith(frame.path)
    ]
    report = [
        f"{label}: {', '.join(calls)}"
        for label, state in [("Undone", "undone"), ("Not undone", "done"), ("Outcome unknown", "started")]
        if (calls := [f"{w.tool} {to_json(w.args)}" for w in everything if w.state == state and not w.undoes])
    ]
    cause: str = failure["message"] if failure else "the undo was taken up again"
    trigger: Trigger = failure["trigger"] if failure else "agent_error"
    raise Failure(trigger, ". ".join([cause.rstrip("."), *(report or ["There was nothing to undo"])]) + ".")


def _undo_name(write: Write, plan: Plan) -> str | None:
    entry = plan.registry.declared(write.version)
    return entry.rules.undo if entry else None


def _with_compensation(writes: list[Write], plans: dict[str, Plan]) -> list[Write]:
    """A composite tool's own compensation stands for those of its parts."""
    found = [w for w in writes if w.state == "done" and not w.undoes and _undo_name(w, plans[w.flow])]
    wholes = tuple(w.inner_path for w in writes if w.undoes or w in found)
    return [write for write in found if not write.slot.startswith(wholes)]


async def _compensate(step: Step, visit: Visit, write: Write, plan: Plan) -> dict[str, object]:
    """The compensation takes its arguments by name, from the write's result and its arguments."""
    tool = await step.frame.run.tool(plan, str(_undo_name(write, plan)))
    data = write.result["data"] if write.result else None
    known = (data if isinstance(data, dict) else {}) | write.args
    args = {name: known[name] for name in tool.arguments.schema.get("properties", {}) if name in known}
    return await make_call(
        Call(VisitScope(step.frame, visit), plan, tool, f"undo.{write.sequence}", args, write.slot)
    )
