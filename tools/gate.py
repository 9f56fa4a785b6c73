"""The one gate that every tool call passes, from an agent, a step, a composite tool or an undo."""

from contextlib import AbstractAsyncContextManager, nullcontext

from handrail.core.data import to_json
from handrail.core.narrowing import masked
from handrail.core.risk import Risk
from handrail.core.signals import Pause
from handrail.core.text import listing
from handrail.storage import ledger, precedents
from handrail.storage.ledger import Write
from handrail.tools import approval, attempts, execution
from handrail.tools.call import Call, Outcome, Refusal
from handrail.tools.tool import logical_name

ONLY_ONCE = "runs only once for the same"
_UNKNOWN = "needs a value that has not been looked up for these arguments, or that cannot be compared"


async def call_tool(call: Call) -> Outcome:
    """Raises Pause when a person is needed. Calling again later takes up where this left off."""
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
            for check in (check_permission, check_arguments, check_allow, check_once_per):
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
    if not any(rules.may_need_person for rules, _ in call.rules_in_force):
        return
    frame, services, tool = call.scope.frame, call.run.services, call.tool
    reruns = [call.rerun, *frame.reruns] if call.rerun else frame.reruns
    undo = tool.rules.undo and logical_name(tool.rules.undo)
    query = precedents.Query(
        call.slot, tool.name, call.digest, call.args, frame.item_path, call.once_per, reruns, undo
    )
    call.past = await services.database.read(precedents.find, call.run.record, query)
    deployed = services.deployed
    own_rules = {rule for name, rule in deployed.once_rules if name == tool.name}
    if call.digest and not call.past.own and not own_rules <= call.past.declared_rules:
        # A process with an older text of the flow has started since, and its writes took no keys.
        await services.database.write(ledger.declare_keys, deployed.declarer, deployed.once_rules)
        call.past = await services.database.read(precedents.find, call.run.record, query)


def check_arguments(call: Call) -> None:
    if call.checked is None:
        raise Refusal(call.problem)


def check_permission(call: Call) -> None:
    for rules, _ in call.rules_in_force:
        for permission in rules.permission:
            if not call.run.record.identity.holds(permission):
                raise Refusal(
                    f"This user lacks the permission '{permission}', so {call.tool.name} cannot be used."
                )


def check_allow(call: Call) -> None:
    for rules, home in call.rules_in_force:
        for condition in rules.allow:
            if not (verdict := condition.test(call.rule_scope(home))):
                why = "is not met" if verdict is False else _UNKNOWN
                raise Refusal(f"{call.tool.name} was refused, because its rule `{condition.text}` {why}.")


def check_once_per(call: Call) -> None:
    if call.past.taken and call.tool.rules.writes:
        key, holder = call.past.taken
        refusal = f"{call.tool.name} {ONLY_ONCE} {listing(key.rule)}, and this one is already taken"
        if holder:
            outcome = "has no known outcome yet" if holder.result is None else "has already run"
            refusal += f" by a call with {to_json(masked(holder.args, holder.hidden))}, which {outcome}"
        raise Refusal(f"{refusal}.")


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
