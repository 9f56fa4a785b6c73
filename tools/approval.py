"""When a call needs a person, and what their decision does to it."""

from handrail.core.data import to_json
from handrail.core.risk import Risk
from handrail.core.signals import Pause
from handrail.core.text import listing
from handrail.storage import requests
from handrail.storage.requests import EXPIRED, RequestRecord
from handrail.tools.call import DO_NOT_REPEAT, Call, Refusal

IN_EARLIER_RUN = "in an earlier run of this thread"
SIMILAR_KEY = "differs only in case, width or outer spaces from"
_OBJECTED = {"reject": "rejected", "edit": "edited", EXPIRED: "left to expire"}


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
            raise Refusal(f"{call.tool.name} has changed since this call was approved, so it was not run.")
    note_edit(call)
    return call.digest != before


def note_edit(call: Call) -> None:
    if any(record.decision == "edit" for record in call.past.approvals):
        call.note = (
            f"A person changed the arguments to {to_json(call.visible_args)}; this is the result for those."
        )


async def require(call: Call) -> None:
    """Returns only if the call needs no approval, or has it."""
    record = call.past.approval
    if record and record.decision in ("approve", "edit") and not _knew_of_similar_keys(call, record):
        record = await call.run.ask(call.request("approval", str(_doubt(call))))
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
        return Refusal(
            f"Nobody approved this call in time, so it was not run.{DO_NOT_REPEAT}", by_person=True
        )
    why = f" Their reason: {to_json(record.value)}." if record.value else ""
    return Refusal(f"A person rejected this call, so it was not run.{why}{DO_NOT_REPEAT}", by_person=True)


def _reason(call: Call) -> str | None:
    reason = _doubt(call) or _rule(call)
    if reason and call.past.is_also_asked and not call.past.has_equal:
        return f"{reason}; an equal call in this run has a request of its own"
    return reason


def _doubt(call: Call) -> str | None:
    """What goes to a person whatever `approval` says."""
    past, rules, name = call.past, call.tool.rules, call.tool.name
    if past.similar:
        key, holder = past.similar[0]
        earlier = f"that of {holder}" if holder else "one that is taken"
        return f"its {listing(key.rule)} {SIMILAR_KEY} {earlier}, and {name} runs only once for each"
    if past.overtaken_by and not rules.repeatable:
        return (
            f"it is part of something that is being tried again, and ran last time, but {past.overtaken_by} has "
            "run since; approve to run it again, or reject to go on without"
        )
    if past.objections:
        objection = past.objections[-1]
        what = f"{name} with {to_json(objection.request.narrowed().args)}"
        return f"earlier in this run, {what} was {_OBJECTED[str(objection.decision)]}"
    if name in call.run.unanswered:
        return f"another call of {name} is waiting for approval"
    if rules.risk is Risk.WRITE_IRREVERSIBLE and not (rules.repeatable or call.undoes):
        if past.in_earlier_run:
            went = "succeeded" if past.in_earlier_run.state == "done" else "may have succeeded"
            return f"the same call {went} {IN_EARLIER_RUN}"
        if past.has_equal:
            return "another for_each item has made the same call"
    if rules.writes and call.run.record.forked:
        return "this is a new write in a run that was forked from an earlier checkpoint"
    return None


def _rule(call: Call) -> str | None:
    for rules, home in call.rules_in_force:
        if rules.approval is True:
            return f"{call.tool.name} always needs approval"
        if rules.approval is None and (rules.risk or call.tool.rules.risk) is Risk.WRITE_IRREVERSIBLE:
            return f"{call.tool.name} cannot be undone"
        if rules.approval and (verdict := rules.approval.test(call.rule_scope(home))) is not False:
            return f"`{rules.approval.text}` {'is true' if verdict else 'depends on a missing value'}"
    return None
