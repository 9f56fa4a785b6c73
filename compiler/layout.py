"""A plan's graph nodes and labelled edges, for building the graph and for drawing it."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from handrail.core.signals import Trigger
from handrail.nodes.plan import FAIL, Each, Node, Plan

START, END = "__start__", "__end__"


class Box(NamedTuple):
    name: str
    kind: str
    detail: str = ""
    for_each: str | None = None


class Arrow(NamedTuple):
    source: str
    target: str
    label: str = ""
    is_fallback: bool = False


def drawing(plan: Plan) -> tuple[list[Box], list[Arrow]]:
    """A flow's own nodes and routes, without the machinery between them."""
    arrows = [Arrow(START, name) for name in plan.start]
    for name, node in plan.nodes.items():
        arrows += [Arrow(name, *edge) for edge in route_edges(plan, name)]
        arrows += [Arrow(name, *edge, True) for edge in fallback_edges(plan, name) if can_fail(plan, node)]
    boxes = [Box(START, "start"), *map(_box, plan.nodes.values()), Box(END, "end")]
    actions = dict.fromkeys(
        arrow.target for arrow in arrows if arrow.is_fallback and arrow.target not in plan.nodes
    )
    return [*boxes, *(Box(action, "fallback") for action in actions)], list(dict.fromkeys(arrows))


def _box(node: Node) -> Box:
    if isinstance(node, Each):
        return _box(node.body.nodes[node.name])._replace(for_each=str(node.items))
    return Box(node.name, node.kind, node.detail)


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
    return node.works or node.name in plan.routes
