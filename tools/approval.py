"""When a call needs a person, and what their decision does to it."""

from handrail.core.reasons import Reason
from handrail.core.risk import Risk
from handrail.core.signals import Pause
from handrail.storage import requests
from handrail.storage.requests import RequestRecord
from handrail.tools.call import Call, Refusal


def adopt_decided_arguments(call: Call) -> bool:
    """Switch to what a person approved or edited. True if that changed the call."""
    given, before = (
        [each for each in call.past.approvals if each.decision in ("approve", "edit")],
        call.digest,
    )
    if call.is_decided or not given:
        return False
    call.is_decided, record = True, given[-1]
    if record.decision == "edit":
        call.validate(record.value)
    else:
        if record.proposed != call.given:  # it was edited, and then asked about again
            call.validate(record.proposed)
        if not call.pin(record.request.args or {}, record.digest):
            raise Refusal(Reason("tool_changed", {"tool": call.tool.name}))
    note_edit(call)
    return call.digest != before


def note_edit(call: Call) -> None:
    if any(record.decision == "edit" for record in call.past.approvals):
        call.note = Reason("edited", {"args": call.visible_args})


async def require(call: Call) -> None:
    """Returns only if the call needs no approval, or has it."""
    record = call.past.approval
    if record and record.decision in ("approve", "edit") and not _knew_of_similar_keys(call, record):
        record = await call.run.ask(call.request("approval", _similar_key(call)))
    elif record is None:
        for objection in call.past.objections:
            if objection.digest == call.digest and objection.decision != "edit":
                raise _rejection(objection)
        if not (reason := _reason(call)):
            return
        record = await call.run.ask(call.request("approval", reason))
    is_news = record is not call.past.approval or not call.is_decided
    if record.decision is None or (record.decision in ("approve", "edit") and is_news):
        raise Pause(record.id)
    if record.decision not in ("approve", "edit"):
        raise _rejection(record)


def _knew_of_similar_keys(call: Call, record: RequestRecord) -> bool:
    return all(each.key.folded in record.similar for each in call.past.similar)


async def withdraw_if_open(call: Call) -> None:
    if (record := call.past.approval) and record.decision is None:
        await call.run.lease.write(
            requests.void, record.run_key, record.slot, "the call was settled without it"
        )


def _rejection(record: RequestRecord) -> Refusal:
    if record.decision != "reject":
        return Refusal(Reason("expired"))
    return Refusal(Reason("rejected", {"comment": record.value or None}))


def _reason(call: Call) -> Reason | None:
    reason = _doubt(call) or _rule(call)
    if reason and call.past.is_also_asked and not call.past.has_equal:
        return Reason(reason.code, reason.values | {"also_asked": True})
    return reason


def _similar_key(call: Call) -> Reason:
    key, holder = call.past.similar[0]
    values = {"tool": call.tool.name, "key": list(key.rule)}
    return (
        Reason("similar_own_key", values | {"write": str(holder)})
        if holder
        else Reason("similar_key", values)
    )


def _doubt(call: Call) -> Reason | None:
    """What goes to a person whatever `approval` says."""
    past, rules, name = call.past, call.tool.rules, call.tool.name
    if past.similar:
        return _similar_key(call)
    if past.overtaken_by and not rules.repeatable:
        return Reason("overtaken", {"write": str(past.overtaken_by)})
    if past.objections:
        objection = past.objections[-1]
        args = objection.request.narrowed().args
        return Reason("objected", {"tool": name, "args": args, "decision": objection.decision})
    if name in call.run.unanswered:
        return Reason("other_call_waits", {"tool": name})
    if rules.risk is Risk.WRITE_IRREVERSIBLE and not (rules.repeatable or call.undoes):
        if past.in_earlier_run:
            return Reason("done_in_thread" if past.in_earlier_run.state == "done" else "maybe_done_in_thread")
        if past.has_equal:
            return Reason("done_by_item")
    if rules.writes and call.run.record.forked:
        return Reason("forked")
    return call.place.doubt if rules.writes else None


def _rule(call: Call) -> Reason | None:
    for rules, home in call.rules_in_force:
        if rules.approval is True:
            return Reason("always_asks", {"tool": call.tool.name})
        if rules.approval is None and (rules.risk or call.tool.rules.risk) is Risk.WRITE_IRREVERSIBLE:
            return Reason("irreversible", {"tool": call.tool.name})
        if rules.approval and (verdict := rules.approval.test(call.rule_scope(home))) is not False:
            return Reason("rule_applies" if verdict else "rule_may_apply", {"rule": rules.approval.text})
    return None
