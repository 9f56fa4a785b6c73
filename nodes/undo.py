"""The `undo` fallback: compensate finished writes, newest first, and then fail."""

from handrail.checkpointers import ledger
from handrail.checkpointers.ledger import Write
from handrail.core.data import to_json
from handrail.nodes.acting import make_call
from handrail.nodes.journal import Visit
from handrail.nodes.plan import Plan
from handrail.nodes.scopes import VisitScope
from handrail.nodes.signals import Failure
from handrail.nodes.step import Step
from handrail.nodes.tools.call import Call


async def undo(step: Step, visit: Visit) -> None:
    frame, failure = step.frame, visit.failure
    if failure is None:
        _start_over(step)
        return
    run, database = frame.run, frame.run.services.database
    writes = await database.read(ledger.under, run.record.key, frame.path)
    for write, plan, name in reversed(_with_compensation(writes, run.plan)):
        if not any(call["undoes"] == write.slot for call in visit.calls if "undoes" in call):
            entry = await _compensate(step, visit, write, plan, name)
            step.record(visit, "call", undoes=write.slot, **entry)
    everything = [
        w
        for w in await database.read(ledger.of_run, run.record.key)
        if w.slot.startswith(frame.path) and not w.undoes
    ]
    report = [
        f"{label}: {', '.join(calls)}"
        for label, state in [("Undone", "undone"), ("Not undone", "done"), ("Outcome unknown", "started")]
        if (calls := [f"{w.tool} {to_json(w.args)}" for w in reversed(everything) if w.state == state])
    ]
    cause, trigger = failure["message"], failure["trigger"]
    raise Failure(trigger, ". ".join([cause.rstrip("."), *(report or ["There was nothing to undo"])]) + ".")


def _start_over(step: Step) -> None:
    """The calling flow wants a retry, and an undone flow has nothing left to go on from."""
    journal = step.frame.journal
    leaves = [visit for visit in journal.visits.values() if visit.is_leaf]
    for visit_id in step.active:
        step.close(journal.visits[visit_id])
    for name in step.frame.plan.start:
        step.open(name, leaves, handles="an earlier attempt failed, and was undone")


def _compensation(write: Write, root: Plan) -> tuple[Plan, str] | None:
    """The flow that names it, and its name: the write's own flow first, then those that call it."""
    callers = [
        plan
        for plan in root.family()
        if write.tool in plan.guarded and any(p.file == write.flow for p in plan.family())
    ]
    for plan in [*(plan for plan in root.family() if plan.file == write.flow), *reversed(callers)]:
        if (entry := plan.registry.declared(write.version)) and entry.rules.undo:
            return plan, entry.rules.undo
    return None


def _with_compensation(writes: list[Write], root: Plan) -> list[tuple[Write, Plan, str]]:
    """A composite tool's own compensation stands for those of its parts."""
    standing = (write for write in writes if write.state == "done" and not write.undoes)
    found = [(write, *named) for write in standing if (named := _compensation(write, root))]
    wholes = (
        *(write.inner_path for write in writes if write.undoes),
        *(write.inner_path for write, *_ in found),
    )
    return [each for each in found if not each[0].slot.startswith(wholes)]


async def _compensate(step: Step, visit: Visit, write: Write, plan: Plan, name: str) -> dict[str, object]:
    """It takes its arguments by name, from the write's result or else from the write's own arguments."""
    tool = await step.frame.run.tool(plan, name)
    data = write.result["data"] if write.result else None
    known = write.args | (data if isinstance(data, dict) else {})
    args = {name: known[name] for name in tool.arguments.schema.get("properties", {}) if name in known}
    return await make_call(
        Call(VisitScope(step.frame, visit), plan, tool, f"undo.{write.sequence}", args, write.slot)
    )
