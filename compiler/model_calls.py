"""An upper bound on the model calls of one run, from its routes and limits."""

from collections import Counter
from functools import reduce
from operator import or_
from typing import Any

from handrail.compiler.layout import fallback_edges, route_edges
from handrail.core.graphs import reachable
from handrail.nodes.plan import MAX_ITEMS, Agent, Each, FlowStep, Join, Node, Plan, flow_of

MAX_STATES = 200_000

State = tuple[str, int, frozenset[tuple[str, int]], int]
"""A node, its branch's hand-overs so far, how often the branch took each route of a loop, and its fallbacks."""
Cost = Counter[tuple[str, int]]
"""Calls by the join that they come after. Branches add up, except past a join, which fires once for all."""
_OWN = ("", 0)


class _TooMany(Exception):
    pass


def most_model_calls(plan: Plan) -> dict[str, Any]:
    try:
        most = _of_flow(plan, MAX_ITEMS)
        notes = [f"A run makes at most {most} model calls, not counting retries and those a person asks for."]
        if most != (with_one := _of_flow(plan, 1)):
            notes.append(
                f"That is with {MAX_ITEMS} items in every for_each. With one item in each it is {with_one}."
            )
        composites = {
            tool.full_name: _of_flow(flow, MAX_ITEMS)
            for member in plan.family()
            for node in member.workers()
            for tool in member.tools_of(node)
            if isinstance(node, Agent) and (flow := flow_of(tool))
        }
    except _TooMany:
        return {
            "most": None,
            "notes": ["This flow has too many paths to count its model calls; max_tokens bounds them."],
        }
    notes += [
        f"Each time that an agent calls {name} adds at most {calls}."
        for name, calls in composites.items()
        if calls
    ]
    return {
        "most": most,
        "notes": [*notes, "max_tokens, max_cost and deadline may stop it sooner."] if most else notes,
    }


def _of_node(plan: Plan, node: Node, items: int) -> int:
    if isinstance(node, Agent):
        return plan.limits.max_steps
    if isinstance(node, Each):
        return items * _of_node(plan, node.body.nodes[node.name], items)
    flows = (
        [node.flow]
        if isinstance(node, FlowStep)
        else [getattr(tool, "flow", None) for tool in plan.tools_of(node)]
    )
    return max((_of_flow(flow, items) for flow in flows if flow), default=0)


def _of_flow(plan: Plan, items: int) -> int:
    own = {name: _of_node(plan, node, items) for name, node in plan.nodes.items()}
    later = {name: reachable([name], lambda each: dict(route_edges(plan, each))) for name in plan.routes}
    costs: dict[State, Cost] = {}
    firsts: list[State] = [(name, 0, frozenset(), 0) for name in plan.start]
    stack = firsts.copy()
    while stack:
        choices = _choices(plan, stack[-1], later)
        if unknown := [state for choice in choices for state in choice if state not in costs]:
            stack += unknown
        else:
            name = stack[-1][0]
            cost = reduce(or_, (_together([costs[state] for state in choice]) for choice in choices), Cost())
            cost[_OWN] += own[name]
            if isinstance(plan.nodes[name], Join):
                cost[name, sum(join == name for join, _ in cost)] = cost.pop(_OWN)
            costs[stack.pop()] = cost
        if len(costs) + len(stack) > MAX_STATES:
            raise _TooMany
    return _together([costs[state] for state in firsts]).total()


def _together(branches: list[Cost]) -> Cost:
    cost = reduce(or_, branches, Cost())
    cost[_OWN] = sum(branch[_OWN] for branch in branches)
    return cost


def _choices(plan: Plan, state: State, later: dict[str, set[str]]) -> list[list[State]]:
    """What may follow a visit: any one of these lists of branches."""
    (name, rounds, counts, fallbacks), limits = state, plan.limits
    choices: list[list[State]] = []
    for index, route in enumerate(plan.routes.get(name, ())):
        key, taken = f"{name}/{index}", dict(counts)
        if any(isinstance(plan.nodes[target], Join) for target in route.targets):
            choices.append([(route.targets[0], rounds, counts, fallbacks)])
        elif rounds < limits.max_rounds and taken.get(key, 0) < (route.max_repeats or limits.max_repeats):
            taken[key] = taken.get(key, 0) + 1
            choices.append(
                [
                    (target, rounds + 1, _relevant(taken, later.get(target, set()) | {target}), fallbacks)
                    for target in route.targets
                ]
            )
    if fallbacks < limits.max_repeats:
        choices += [
            [(action, 0, frozenset(), fallbacks + 1)]
            for action, _ in fallback_edges(plan, name)
            if action in plan.nodes
        ]
    return choices


def _relevant(taken: dict[str, int], ahead: set[str]) -> frozenset[tuple[str, int]]:
    return frozenset((key, count) for key, count in taken.items() if key.rpartition("/")[0] in ahead)
