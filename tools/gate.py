"""The one gate that every tool call passes, whoever makes it."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

from handrail.core.narrowing import masked, visible_data
from handrail.core.reasons import Code, Reason
from handrail.core.risk import Risk
from handrail.core.signals import Pause
from handrail.core.tracing import span
from handrail.storage import calls, precedents
from handrail.storage.ledger import Write
from handrail.tools import approval, attempts, callbacks, execution
from handrail.tools.call import Call, Outcome, Refusal
from handrail.tools.presentation import present
from handrail.tools.tool import logical_name


async def call_tool(call: Call) -> Outcome:
    """Raises Pause when a person is needed. Calling again later takes up where this left off."""
    with span("execute_tool", call.tool.name) as attributes:
        try:
            outcome = await _settled(call)
        except BaseException as stop:
            await callbacks.report_stop(call, stop)
            raise
        attributes |= {
            "gen_ai.agent.name": call.place.node,
            "error.type": None if outcome.result["success"] else outcome.verdict,
        }
    visible = {"args": masked(outcome.args, call.hidden)} if call.hidden and outcome.args else {}
    if (data := visible_data(outcome.result, call.fields)) is not outcome.result["data"]:
        visible["data"] = data
    result, run = outcome.envelope, call.run
    why, note = outcome.reason.as_data() if outcome.reason else {"code": None, "values": {}}, outcome.note
    call.emit(
        "tool_finished", visible, args=outcome.args, outcome=outcome.verdict, note=note and str(note),
        note_code=note and note.code, **result, **why,
    )  # fmt: skip
    if outcome.args is not None:
        stored = calls.StoredCall(outcome.args, call.omitted, result)
        run.lease.deferred.add(
            calls.record, run.record.key, call.tool.name, call.place.visit, call.slot, stored
        )
    outcome = replace(outcome, visible=visible, shown=await present(call, outcome))
    await callbacks.report_end(call, outcome)
    return outcome


async def _settled(call: Call) -> Outcome:
    outcome = None
    while outcome is None:
        async with _turn_among_equals(call):
            try:
                outcome = await _stages(call)
            except Refusal as refusal:
                outcome = call.refused(refusal)
            finally:
                attempts.release_thread(call)
    execution.put_on_record(call, outcome)
    await approval.withdraw_if_open(call)
    return outcome


async def _stages(call: Call) -> Outcome | None:
    """None means start over: the arguments have changed, or another process got there first."""
    await recall(call)
    if call.past.own:
        return await execution.take_up(call, call.past.own)
    if approval.adopt_decided_arguments(call):
        return None
    check_permission(call)
    check_arguments(call)
    check_state(call)
    if twin := earlier_twin(call):
        return await execution.repeat(call, twin)
    check_allow(call)
    check_once_per(call)
    await approval.require(call)
    return await execution.run(call)


async def ask_ahead(call: Call) -> list[str]:
    """Open the approval that a call further down the turn will need, so a person sees them together."""
    try:
        await recall(call)
        if not (call.past.own or call.past.approval or earlier_twin(call)):
            for check in (check_permission, check_arguments, check_state, check_allow, check_once_per):
                check(call)
            await approval.require(call)
    except Pause as pause:
        return pause.request_ids
    except Refusal:
        pass  # it is judged for good when its turn comes
    return [record.id for record in call.past.approvals if record.decision is None]


def _turn_among_equals(call: Call) -> AbstractAsyncContextManager[object]:
    """Equal writes from parallel branches queue up, so that the second finds the first in the ledger."""
    return call.run.lock(call.digest) if call.digest and call.tool.rules.writes else nullcontext()


async def recall(call: Call) -> None:
    run, place, tool = call.run, call.place, call.tool
    if read := {
        str(path[1]) for rules, _ in call.rules_in_force for path in rules.reads if path[0] == "calls"
    }:
        call.lookups = await run.lease.read(calls.find, run.record.key, read, [place.visit, *place.earlier])
    if not any(rules.may_need_person for rules, _ in call.rules_in_force):
        return
    undo = tool.rules.undo and logical_name(tool.rules.undo)
    query = precedents.Query(
        call.slot, tool.name, call.digest, call.args, place.item, call.once_per, place.reruns, undo
    )
    call.past = await run.database.read(precedents.find, run.record, query)
    own_rules = {rule for name, rule in run.shared.once_rules if name == tool.name}
    if call.digest and not call.past.own and not own_rules <= call.past.declared_rules:
        # A process with an older text of the flow has started since, and its writes took no keys.
        await run.shared.declare_keys(again=True)
        call.past = await run.database.read(precedents.find, run.record, query)


def check_state(call: Call) -> None:
    """An edit may have forged a result that a rule reads, or skipped a review."""
    if call.place.is_edited and any(rules.may_need_person or rules.allow for rules, _ in call.rules_in_force):
        raise Refusal(Reason("state_edited", {"tool": call.tool.name}))


def check_arguments(call: Call) -> None:
    if call.checked is None:
        raise Refusal(Reason("bad_arguments", {"tool": call.tool.name, "problem": call.problem}))


def check_permission(call: Call) -> None:
    for rules, _ in call.rules_in_force:
        for permission in rules.permission:
            if not call.run.record.identity.holds(permission):
                raise Refusal(Reason("no_permission", {"tool": call.tool.name, "permission": permission}))


def check_allow(call: Call) -> None:
    for rules, home in call.rules_in_force:
        for condition in rules.allow:
            if not (verdict := condition.test(call.rule_scope(home))):
                code: Code = "rule_not_met" if verdict is False else "rule_undecided"
                raise Refusal(Reason(code, {"tool": call.tool.name, "rule": condition.text}))


def check_once_per(call: Call) -> None:
    if call.past.taken and call.tool.rules.writes:
        key, holder = call.past.taken
        values = {"tool": call.tool.name, "key": list(key.rule)}
        if not holder:
            raise Refusal(Reason("key_taken", values))
        code: Code = "key_in_doubt" if holder.result is None else "key_used"
        raise Refusal(Reason(code, values | {"args": masked(holder.args, holder.hidden)}))


def earlier_twin(call: Call) -> Write | None:
    """The equal write of this run whose result stands for this call too."""
    rules, past = call.tool.rules, call.past
    if rules.repeatable or call.undoes:
        return None
    is_reversible = rules.risk is Risk.WRITE_REVERSIBLE
    if past.equal and (past.equal_is_latest or not is_reversible):
        return past.equal
    if is_reversible and past.overtaken_by and not (past.approval and past.approval.decision == "reject"):
        return None
    return past.counterpart
