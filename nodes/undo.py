"""The `undo` fallback: compensate finished writes, newest first, and then fail."""

from collections import defaultdict
from contextlib import AsyncExitStack
from typing import Any

from handrail.core.narrowing import visible_data
from handrail.core.reasons import Reason
from handrail.core.signals import Failure
from handrail.core.slots import is_within
from handrail.nodes.calls import make_call, new_call
from handrail.nodes.plan import Plan
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.update import Update
from handrail.nodes.visit import Visit
from handrail.storage import ledger
from handrail.storage.database import Transaction
from handrail.storage.ledger import Write
from handrail.tools.call import Call
from handrail.tools.tool import Tool


async def undo(update: Update, visit: Visit) -> None:
    frame, failure = update.frame, visit.failures.standing
    if failure is None:
        _start_over(update)
        return
    run, database = frame.run, frame.run.services.database
    writes = await run.lease.write(ledger.abandon, run.record.key, frame.path)
    for write, plan, name in reversed(_to_compensate(writes, frame.path, run.plan)):
        if not any(call.get("undoes") == write.slot for call in visit.calls):
            await _compensate_if_free(update, visit, write, plan, name, writes)
    writes = await database.read(ledger.of_run, run.record.key)
    by_state = defaultdict[str, list[Write]](list)
    for write in reversed(_concerned(writes, frame.path)):
        by_state[
            "relied on" if write.state == "done" and _is_relied_on(write, writes) else write.state
        ].append(write)
    names = {"undone": "undone", "done": "not_undone", "relied on": "relied_on", "started": "in_doubt"}
    report = {name: list(map(str, by_state[state])) for state, name in names.items() if by_state[state]}
    cause = Reason.stored(failure, failure["message"])
    raise Failure(failure["trigger"], cause.leading_to("undo" if report else "nothing_to_undo", **report))


def _start_over(update: Update) -> None:
    """The calling flow wants a retry, and an undone flow has nothing left to go on from."""
    journal = update.frame.journal
    leaves = [visit for visit in journal.visits.values() if visit.is_leaf]
    for visit_id in update.active:
        update.close(journal.visits[visit_id])
    for name in update.frame.plan.start:
        update.open(name, leaves, handles="an earlier attempt failed, and was undone")


def _compensation(write: Write, root: Plan) -> tuple[Plan, str] | None:
    """The flow that names it, and its name: the write's own flow first, then those that call it."""
    flow = write.flow if any(plan.file == write.flow for plan in root.family()) else root.file  # if renamed
    callers = [
        plan
        for plan in root.family()
        if write.tool in plan.guarded and any(p.file == flow for p in plan.family())
    ]
    for plan in [*(plan for plan in root.family() if plan.file == flow), *reversed(callers)]:
        if (entry := plan.registry.declared(write.version)) and entry.rules.undo:
            return plan, entry.rules.undo
    return None


def _concerned(writes: list[Write], path: str) -> list[Write]:
    """The flow's own writes, and those that a flow which was undone earlier left for its sake."""
    borrowed = {write.repeats for write in writes if write.repeats and write.slot.startswith(path)}
    return [
        write
        for write in writes
        if not write.undoes
        and (
            write.slot.startswith(path)
            or (write.abandoned and any(is_within(write.slot, s) for s in borrowed))
        )
    ]


def _is_relied_on(write: Write, writes: list[Write]) -> bool:
    """Another branch made an equal call, and was given this write's result."""
    used = (other.repeats for other in writes if other.repeats and not other.abandoned)
    return any(is_within(write.slot, slot) or is_within(slot, write.slot) for slot in used)


def _to_compensate(writes: list[Write], path: str, root: Plan) -> list[tuple[Write, Plan, str]]:
    """A composite tool's own compensation stands for those of its parts."""
    others = [write for write in writes if write.repeats and not write.abandoned]
    standing = (w for w in _concerned(writes, path) if w.state == "done" and not _is_relied_on(w, others))
    found = [(write, *named) for write in standing if (named := _compensation(write, root))]
    composites = [write for write, *_ in found if write.composite]
    wholes = tuple(write.inner_path for write in [*composites, *(write for write in writes if write.undoes)])
    inherited = {slot for write in composites for slot in ledger.inherited_parts(write, writes)}
    return [each for each in found if not (each[0].slot.startswith(wholes) or each[0].slot in inherited)]


async def _compensate_if_free(
    update: Update, visit: Visit, write: Write, plan: Plan, name: str, writes: list[Write]
) -> None:
    """Equal calls wait meanwhile, so that no branch comes to rely on a write as it is undone."""
    run, path = update.frame.run, update.frame.path
    around = (
        w
        for w in writes
        if w.composite and write.slot.startswith(w.inner_path) and not path.startswith(w.inner_path)
    )
    tool = await run.tool(plan, name)
    call = _compensating_call(update, visit, plan, tool, write)
    async with AsyncExitStack() as held:
        for digest in dict.fromkeys(each.digest for each in [*around, write] if each.digest != call.digest):
            await held.enter_async_context(run.lock(digest))
        if await run.services.database.read(_is_free, write):
            update.add(await make_call(visit, call))


def _is_free(tx: Transaction, write: Write) -> bool:
    others = ledger.select(tx, "run_key = ? AND state = 'repeat' AND abandoned = 0", [write.run_key])
    return ledger.current(tx, write).state == "done" and not _is_relied_on(write, others)


def _compensating_call(update: Update, visit: Visit, plan: Plan, tool: Tool, write: Write) -> Call:
    """It takes its arguments by name, from the write's own arguments or else from its result."""
    data = write.result["data"] if write.result else None
    data, own = data if isinstance(data, dict) else {}, {k: v for k, v in write.args.items() if v is not None}
    known = write.args | data | own
    args = {name: known[name] for name in tool.arguments.schema.get("properties", {}) if name in known}
    visible = visible_data(write.result, write.fields) if write.result and data else {}
    hidden = [
        name
        for name in args
        if name in write.hidden or (name not in own and visible.get(name) != data.get(name))
    ]

    def call_with(args: dict[str, Any]) -> Call:
        scope, position = VisitScope(update.frame, visit), f"undo.{write.sequence}"
        return new_call(update, scope, plan, tool, position, args, undoes=write.slot, hidden=tuple(hidden))

    call = call_with(args)
    # If both tools scale an amount, it must not be scaled twice.
    again = {k: v for k, v in (write.unvalidated or {}).items() if k in args and call.args.get(k) != args[k]}
    other = call_with(args | again) if again else call
    return other if all(other.args.get(name) == args[name] for name in again) else call
