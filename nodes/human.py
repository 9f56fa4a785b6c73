"""The nodes at which a person decides: `review` and `notify.human`."""

import time

from handrail.core.expressions import as_text
from handrail.core.narrowing import HIDDEN
from handrail.core.runs import Request
from handrail.core.signals import Failure, Pause
from handrail.nodes.guards import guarded_in, swayed_by
from handrail.nodes.journal import Visit
from handrail.nodes.plan import Review
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.update import Update
from handrail.storage import requests
from handrail.storage.requests import RequestRecord


async def review(node: Review, update: Update, visit: Visit) -> None:
    update.announce(visit)
    scope = VisitScope(update.frame, visit, with_stale=True)
    ask, narrowed = (as_text(node.ask.value(each)) for each in (scope, scope.narrowed()))
    narrowed = HIDDEN if update.frame.is_hidden else narrowed
    visible = {} if narrowed == ask else {"reason": narrowed}
    approvers = (node.approver,) if node.approver else ()
    expires_at = time.time() + node.timeout if node.timeout else None
    request = Request(requests.new_id(), "review", node.name, ask, None, None, approvers, expires_at, visible)
    record = await _decided(update, visit, request, "review")
    decision = record.decision if record.decision in ("approve", "reject") else "timeout"
    by = record.decided_by if decision != "timeout" else None
    update.finish(visit, {"decision": decision, "by": by, "comment": record.value})


async def notify_human(update: Update, visit: Visit) -> str:
    failure = visit.failure
    if failure is None:  # the run was told to go on after an abort here
        raise Failure("abort", "a person aborted the run")
    plan = update.frame.plan
    guarded = [*guarded_in(plan, visit.node), *swayed_by(plan, visit.node)]
    approvers = {name for each in guarded for name in each.approvers}
    request = Request(
        requests.new_id(), "fallback", visit.node, failure["message"], approvers=tuple(sorted(approvers))
    )
    record = await _decided(update, visit, request, f"fallback.{visit.retries}", failure["limit"])
    if record.decision not in ("retry", "answer"):
        raise Failure("abort", f"{failure['message']} (aborted by {record.decided_by})")
    if record.decision == "answer":
        await update.abandon(visit)
        update.finish(visit, record.value)
    update.record(visit, "retry")
    return visit.node if visit.done else str(failure["at"])


async def _decided(
    update: Update, visit: Visit, request: Request, place: str, limit: str | None = None
) -> RequestRecord:
    frame = update.frame
    slot, origin = f"{frame.path}{visit.id}/{place}", (frame.plan.file, visit.node)
    record = await frame.run.ask(
        RequestRecord(request, frame.run.record.key, slot, subject=limit, origin=origin)
    )
    if record.decision is None:
        raise Pause(record.id)
    return record
