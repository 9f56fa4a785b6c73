"""Who goes next: routes, joins and fallback rules."""

from handrail.core.reasons import Reason
from handrail.core.signals import Failure
from handrail.nodes import seals
from handrail.nodes.context import Choice, Frame
from handrail.nodes.log import FailureEntry
from handrail.nodes.plan import FAIL, NOTIFY_HUMAN, UNDO, Join, Review, Route
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.state import ROUTING
from handrail.nodes.update import UNDO_NODE, Update
from handrail.nodes.visit import Visit


def hand_over(update: Update, visit: Visit) -> None:
    """The node's edge chooses the route, unless taking one could need a change of state, which no edge can make."""
    plan = update.frame.plan
    routes = plan.routes.get(visit.node, ())
    if routes and all(_is_plain(update.frame, visit, index, route) for index, route in enumerate(routes)):
        update.place(visit, ROUTING)
    else:
        follow_routes(update, visit)


def _is_plain(frame: Frame, visit: Visit, index: int, route: Route) -> bool:
    limits = frame.plan.limits
    return (
        visit.branch.rounds < limits.max_rounds
        and visit.branch.taken[f"{visit.node}/{index}"] < (route.max_repeats or limits.max_repeats)
        and not any(isinstance(frame.plan.nodes[target], Join) for target in route.targets)
        # After a crash the choice is worked out again, and by then the user may have lost a permission.
        and not (route.condition and any(path[0] == "user" for path in route.condition.paths))
    )


def take_route(frame: Frame, visit: Visit) -> Choice:
    """For the edge, which may be asked again while the visit is still in the state."""
    if visit.id not in frame.choices:
        _announce(frame, visit, _choice(frame, visit))
    return frame.choices[visit.id]


def take_arrivals(update: Update) -> None:
    """Open the visits that edges have sent to this node, and close the branches that they have ended."""
    frame = update.frame
    for visit_id, position in list(update.active.items()):
        if position["at"] == ROUTING:
            visit = frame.journal.visits[visit_id]
            choice = _choice(frame, visit)
            if update.node in choice.targets:
                opened = update.open(update.node, [visit], route=choice.key)
                update.active[opened.id] = update.place(opened, update.node)
                if not seals.is_intact(frame, visit, position):
                    update.mark(opened, "edited")
            if update.node in choice.targets or not choice.targets:
                update.close(visit)
                del update.active[visit_id]


def follow_routes(update: Update, visit: Visit) -> None:
    frame = update.frame
    choice = _first_match(frame, visit)
    if choice.targets and isinstance(frame.plan.nodes[choice.targets[0]], Join):
        update.place(visit, choice.targets[0])
        return
    if choice.targets:
        _check_route_limits(update, visit, choice.key, choice.route)
    for target in choice.targets:
        update.open(target, [visit], route=choice.key)
    _announce(frame, visit, choice)
    update.close(visit)


def _announce(frame: Frame, visit: Visit, choice: Choice) -> None:
    if choice.targets:
        frame.audit("route", visit.node, ", ".join(choice.targets))
        frame.emit("route", visit, to=list(choice.targets))


def _choice(frame: Frame, visit: Visit) -> Choice:
    if visit.id not in frame.choices:
        frame.choices[visit.id] = _first_match(frame, visit)
    return frame.choices[visit.id]


def _first_match(frame: Frame, visit: Visit) -> Choice:
    plan, scope = frame.plan, VisitScope(frame, visit)
    for index, route in enumerate(plan.routes.get(visit.node, ())):
        verdict, key = route.condition.test(scope) if route.condition else True, f"{visit.node}/{index}"
        if verdict:
            frame.run.services.took_route(plan, visit.node, index)
            return Choice(key, route, route.targets)
        # Not knowing is no reason to act, but it is a reason to ask.
        if verdict is None and (
            reviews := [to for to in route.targets if isinstance(plan.nodes[to], Review)]
        ):
            return Choice(key, route, tuple(reviews))
    return Choice("", Route(()), ())


def _check_route_limits(update: Update, visit: Visit, key: str, route: Route) -> None:
    limits, name = update.frame.plan.limits, f"{visit.node} -> {', '.join(route.targets)}"
    repeats = route.max_repeats or limits.max_repeats
    if visit.branch.taken[key] >= repeats:
        raise Failure("loop", Reason("route_loop", {"route": name, "limit": repeats}))
    if visit.branch.rounds >= limits.max_rounds:
        raise Failure("limit", Reason("max_rounds", {"route": name, "limit": limits.max_rounds}))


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
        update.add({"kind": "result", "visit": joined.id, "result": None})
        try:
            follow_routes(update, joined)
        except Failure as failure:
            await fall_back(update, joined, failure)
    return None


async def fall_back(update: Update, visit: Visit, failure: Failure) -> None:
    frame, bound = update.frame, update.frame.plan.limits.max_repeats
    action, reason = frame.plan.fallback_for(visit.node, failure.trigger), failure.reason
    # A limit of the whole run is one matter for a `for_each`, not one for each of its items.
    if update.node in (UNDO_NODE, NOTIFY_HUMAN) or (failure.limit and frame.plan.is_item):
        action = FAIL
    elif (
        action not in (FAIL, UNDO)
        and (visit.failures.escalations if action == NOTIFY_HUMAN else visit.branch.fallbacks) >= bound
    ):
        action, reason = FAIL, reason.leading_to("fallback_spent", limit=bound)
    message = str(reason)
    update.add(
        FailureEntry(
            kind="failure", visit=visit.id, trigger=failure.trigger, message=message, code=reason.code,
            values=reason.values, retryable=failure.retryable, limit=failure.limit, at=update.node, action=action,
        )
    )  # fmt: skip
    frame.audit("fallback", visit.node, action, failure.trigger, payload=message)
    if action == FAIL:
        update.place(visit, update.node)["halted"] = frame.renewals
        return
    frame.emit("fallback", visit, error=message, action=action)
    if action in (NOTIFY_HUMAN, UNDO):
        update.place(visit, UNDO_NODE if action == UNDO else NOTIFY_HUMAN)
    else:
        await update.abandon(visit)
        update.close(visit)
        update.open(action, [visit], handles=message)
