"""The one gate that every tool call passes, from an agent, a step, a composite tool or an undo."""

from contextlib import AbstractAsyncContextManager, nullcontext

from handrail.checkpointers import ledger
from handrail.checkpointers.ledger import Write
from handrail.core.data import to_json
from handrail.core.risk import Risk
from handrail.core.text import listing
from handrail.nodes.signals import Pause
from handrail.nodes.tools import approval, execution
from handrail.nodes.tools.call import Call, Outcome, Refusal

ONLY_ONCE = "runs only once for the same"


async def call_tool(call: Call) -> Outcome:
    """Raises Pause when a person is needed. Calling again later takes up where this left off."""
    outcome = None
    while outcome is None:
        async with _turn_among_equals(call):
            try:
                outcome = await _stages(call)
            except Refusal as refusal:
                outcome = call.refused(refusal)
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
        if not (call.past.own or earlier_twin(call)):
            for check in (check_permission, check_arguments, check_allow, check_once_per):
                check(call)
            await approval.require(call)
    except Pause as pause:
        return pause.request_ids
    except Refusal:
        pass  # it is judged for good when its turn comes
    return []


def _turn_among_equals(call: Call) -> AbstractAsyncContextManager[object]:
    """Equal writes from parallel branches queue up, so that the second finds the first in the ledger."""
    return call.run.lock(call.digest) if call.digest and call.tool.rules.writes else nullcontext()


async def recall(call: Call) -> None:
    if any(rules.may_need_person for rules, _ in call.rules_in_force):
        call.past = await call.run.services.database.read(
            ledger.precedents, call.run.record, call.slot, call.tool.name, call.digest, list(call.once_keys)
        )


def check_arguments(call: Call) -> None:
    if call.checked is None:
        raise Refusal(call.problem)


def check_permission(call: Call) -> None:
    for rules, _ in call.rules_in_force:
        if not call.run.record.identity.holds(rules.permission):
            raise Refusal(
                f"This user lacks the permission '{rules.permission}', so {call.tool.name} cannot be used."
            )


def check_allow(call: Call) -> None:
    for rules, home in call.rules_in_force:
        if rules.allow and not (verdict := rules.allow.test(call.rule_scope(home))):
            why = (
                "is not met"
                if verdict is False
                else "needs a value that has not been looked up for these arguments"
            )
            raise Refusal(f"{call.tool.name} was refused, because its rule `{rules.allow.text}` {why}.")


def check_once_per(call: Call) -> None:
    if call.past.taken_key:
        names = listing(call.once_keys[call.past.taken_key])
        refusal = f"{call.tool.name} {ONLY_ONCE} {names}, and this one is already taken"
        if holder := call.past.key_holder:
            outcome = "has no known outcome yet" if holder.result is None else "has already run"
            refusal += f" by a call with {to_json(holder.args)}, which {outcome}"
        raise Refusal(f"{refusal}.")


def earlier_twin(call: Call) -> Write | None:
    """The equal write of this run whose result stands for this call too."""
    rules, equal = call.tool.rules, call.past.equal
    if rules.repeatable or call.undoes or not equal:
        return None
    if rules.risk is Risk.WRITE_REVERSIBLE:
        return equal[-1] if call.past.equal_is_latest else None
    # Another item's equal call may be meant for something else. That is for a person to say.
    here = call.scope.frame.item_path
    return next(
        (write for write in equal if write.item.startswith(here) or here.startswith(write.item)), None
    )
