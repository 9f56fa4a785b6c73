"""The nodes at which a person decides: `review` and `notify.human`."""

import time

from handrail.core.expressions import as_text
from handrail.core.narrowing import HIDDEN
from handrail.core.reasons import Reason
from handrail.core.runs import Request
from handrail.core.signals import Failure, Pause
from handrail.core.slots import slot_at
from handrail.nodes.guards import guarded_in, swayed_by
from handrail.nodes.plan import Review
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.update import Update
from handrail.nodes.visit import Visit
from handrail.storage import requests
from handrail.storage.requests import RequestRecord


async def review(node: Review, update: Update, visit: Visit) -> None:
    update.announce(visit)
    scope = VisitScope(update.frame, visit, with_stale=True)
    ask, narrowed = (as_text(node.ask.value(each)) for each in (scope, scope.narrowed()))
    narrowed = HIDDEN if update.frame.is_hidden else narrowed
    visible = {} if narrowed == ask else {"reason": narrowed, "values": {"text": narrowed}}
    approvers = (node.approver,) if node.approver else ()
    expires_at = time.time() + node.timeout if node.timeout else None
    request = Request(
        requests.new_id(), "review", node.name, ask, None, None, approvers, expires_at, visible,
        "review", {"text": ask},
    )  # fmt: skip
    record = await _decided(update, visit, request, "review")
    decision = record.decision if record.decision in ("approve", "reject") else "timeout"
    by = record.decided_by if decision != "timeout" else None
    update.finish(visit, {"decision": decision, "by": by, "comment": record.value})


async def notify_human(update: Update, visit: Visit) -> str:
    failure = visit.failures.standing
    if failure is None:  # the run was told to go on after an abort here
        raise Failure("abort", Reason("aborted_earlier"))
    plan = update.frame.plan
    guarded = [*guarded_in(plan, visit.node), *swayed_by(plan, visit.node)]
    approvers = {name for each in guarded for name in each.approvers}
    reason = Reason.stored(failure, failure["message"])
    request = Request(
        requests.new_id(), "fallback", visit.node, str(reason), approvers=tuple(sorted(approvers)),
        **reason.as_data(),
    )  # fmt: skip
    record = await _decided(update, visit, request, f"fallback.{visit.failures.retries}", failure["limit"])
    if record.decision not in ("retry", "answer"):
        raise Failure("abort", reason.leading_to("aborted", by=record.decided_by))
    if record.decision == "answer":
        await update.abandon(visit)
        update.finish(visit, record.value)
    update.mark(visit, "retry")
    return visit.node if visit.ending else str(failure["at"])


async def _decided(
    update: Update, visit: Visit, request: Request, place: str, limit: str | None = None
) -> RequestRecord:
    frame = update.frame
    slot, origin = slot_at(frame.path + visit.id, place), (frame.plan.file, visit.node)
    record = await frame.run.ask(
        RequestRecord(request, frame.run.record.key, slot, subject=limit, origin=origin)
    )
    if record.decision is None:
        raise Pause(record.id)
    return record
