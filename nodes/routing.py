"""Who goes next: routes, joins and fallback rules."""

from handrail.core.signals import Failure
from handrail.nodes.journal import Visit
from handrail.nodes.plan import FAIL, NOTIFY_HUMAN, UNDO, Join, Review, Route
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.update import UNDO_NODE, Update


def follow_routes(update: Update, visit: Visit) -> None:
    plan = update.frame.plan
    index, route, targets = _first_match(update, visit)
    if targets and isinstance(plan.nodes[targets[0]], Join):
        update.place(visit, targets[0])
        return
    if targets:
        key = f"{visit.node}/{index}"
        _check_route_limits(update, visit, key, route)
        for target in targets:
            update.open(target, [visit], route=key)
        update.frame.audit("route", visit.node, ", ".join(targets))
        update.frame.emit("route", visit, to=list(targets))
    update.close(visit)


def _first_match(update: Update, visit: Visit) -> tuple[int, Route, tuple[str, ...]]:
    plan, scope = update.frame.plan, VisitScope(update.frame, visit)
    for index, route in enumerate(plan.routes.get(visit.node, ())):
        verdict = route.condition.test(scope) if route.condition else True
        if verdict:
            update.frame.run.services.took_route(plan, visit.node, index)
            return index, route, route.targets
        # Not knowing is no reason to act, but it is a reason to ask.
        if verdict is None and (
            reviews := [to for to in route.targets if isinstance(plan.nodes[to], Review)]
        ):
            return index, route, tuple(reviews)
    return 0, Route(()), ()


def _check_route_limits(update: Update, visit: Visit, key: str, route: Route) -> None:
    limits, name = update.frame.plan.limits, f"{visit.node} -> {', '.join(route.targets)}"
    repeats = route.max_repeats or limits.max_repeats
    if visit.taken[key] >= repeats:
        raise Failure("loop", f"the route {name} would be taken more than max_repeats ({repeats}) times")
    if visit.rounds >= limits.max_rounds:
        raise Failure(
            "limit", f"the route {name} would make more than max_rounds ({limits.max_rounds}) hand-overs"
        )


async def join(node: Join, update: Update, visit: Visit) -> str | None:
    """Fires once, for all that have arrived, when no other branch can still get here."""
    visits, nodes = update.frame.journal.visits, update.frame.plan.nodes
    arrived = []
    for other, place in update.active.items():
        at = place["at"]
        if at == node.name and not visits[other].is_join:
            arrived.append(visits[other])
        elif (at if isinstance(nodes.get(at), Join) else visits[other].node) in node.upstream:
            return node.name
    update.close(visit)
    if visit is arrived[-1]:
        joined = update.open(node.name, arrived, join=True)
        update.record(joined, "result", result=None)
        try:
            follow_routes(update, joined)
        except Failure as failure:
            await fall_back(update, joined, failure)
    return None


async def fall_back(update: Update, visit: Visit, failure: Failure) -> None:
    frame, bound = update.frame, update.frame.plan.limits.max_repeats
    action, message = frame.plan.fallback_for(visit.node, failure.trigger), failure.message
    # A limit of the whole run is one matter for a `for_each`, not one for each of its items.
    if update.station in (UNDO_NODE, NOTIFY_HUMAN) or (failure.limit and frame.plan.is_item):
        action = FAIL
    elif (
        action not in (FAIL, UNDO)
        and (visit.escalations if action == NOTIFY_HUMAN else visit.fallbacks) >= bound
    ):
        action, message = FAIL, f"{message} (its fallback has been used max_repeats ({bound}) times)"
    update.record(
        visit, "failure", trigger=failure.trigger, message=message, retryable=failure.retryable,
        limit=failure.limit, at=update.station, action=action,
    )  # fmt: skip
    frame.audit("fallback", visit.node, action, failure.trigger, payload=message)
    if action == FAIL:
        update.place(visit, update.station, halted=frame.renewals)
        return
    frame.emit("fallback", visit, error=message, action=action)
    if action in (NOTIFY_HUMAN, UNDO):
        update.place(visit, UNDO_NODE if action == UNDO else NOTIFY_HUMAN)
    else:
        await update.abandon(visit)
        update.close(visit)
        update.open(action, [visit], handles=message)
