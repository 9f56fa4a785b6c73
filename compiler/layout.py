"""A plan's graph nodes and labelled edges, for building the graph and for drawing it."""

from collections.abc import Iterator
from typing import get_args

from handrail.nodes.plan import FAIL, Join, Node, Plan, Review
from handrail.nodes.signals import Trigger

END = "__end__"


def route_edges(plan: Plan, name: str) -> Iterator[tuple[str, str]]:
    """Each target, with the condition that leads there."""
    routes = plan.routes.get(name, [])
    for index, route in enumerate(routes):
        label = route.condition.text if route.condition else "otherwise" if index else ""
        yield from ((target, label) for target in route.targets or [END])
    if not routes or routes[-1].condition:
        yield END, "otherwise" if routes else ""


def fallback_edges(plan: Plan, name: str) -> Iterator[tuple[str, str]]:
    """Each action but `fail`, with the trigger that leads there."""
    actions = {plan.fallback_for(name, trigger) for trigger in get_args(Trigger)} - {FAIL}
    for rule in plan.fallbacks:
        if rule.action in actions and rule.covers(name, rule.when):
            yield rule.action, rule.when


def can_fail(plan: Plan, node: Node) -> bool:
    """A review or a join fails only when a route out of it reaches a limit."""
    return not isinstance(node, Review | Join) or node.name in plan.routes
