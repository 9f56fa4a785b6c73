"""Mistakes in the shape of the graph."""

from collections import deque
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

from handrail.compiler.draft import BoundRoute, Draft, Use, UseSite
from handrail.compiler.language.conditions import (
    ORDERINGS,
    Comparison,
    Condition,
    Expr,
    Literal,
    Logic,
    paths_in,
)
from handrail.compiler.language.paths import Path
from handrail.compiler.language.schema import ReviewEntry
from handrail.compiler.topology import Topology
from handrail.compiler.types import Types
from handrail.core.expressions import UNKNOWN, Parts
from handrail.core.graphs import reachable

COMPARED_ROUTES = 50
MAX_TRIALS = 20_000


def check_hidden_routes(draft: Draft, topology: Topology) -> None:
    for source, routes in draft.graph.routes.items():
        always: BoundRoute | None = None
        for index, bound in enumerate(routes):
            nearby = routes[max(0, index - COMPARED_ROUTES) : index]
            if earlier := always or next((other for other in nearby if _covers(other, bound)), None):
                _report_hidden(draft, source, bound, earlier)
            elif bound.is_sound and (bound.route.condition is None or bound.route.condition.text == "true"):
                always = bound


def _report_hidden(draft: Draft, source: str, bound: BoundRoute, earlier: BoundRoute) -> None:
    line = earlier.entry.node.span.line
    hint = "the first route that matches wins: put the narrower one first"
    if set(earlier.route.targets) & draft.graph.joins.keys():
        hint = "a join takes each branch that arrives, whatever its condition; put this route before it"
    elif earlier.route.condition is None and bound.route.condition is None:
        hint = "only the first match is taken; to start several nodes, write `to: [a, b]`"
    if bound.route.targets and bound.route.targets[0] in draft.graph.joins:
        where = next(name for name in bound.entry.sources if name == source)
        draft.report.add(
            where,
            "dead-join",
            f"'{source}' never gets to this join: it always takes the route on line {line}",
            hint,
        )
    elif bound.is_sound:
        where = bound.entry.condition or bound.entry.node.key("from")
        draft.report.add(
            where,
            "hidden-route",
            f"this route is never taken: the one on line {line} always matches first",
            hint,
        )


def _covers(earlier: BoundRoute, later: BoundRoute) -> bool:
    first, second = earlier.route.condition, later.route.condition
    return (
        isinstance(first, Condition) and isinstance(second, Condition) and _implies(second.root, first.root)
    )


def _implies(given: Expr, wanted: Expr) -> bool:
    if isinstance(given, Logic) and given.operator == "or":
        return all(_implies(operand, wanted) for operand in given.operands)
    if isinstance(wanted, Logic):
        return (all if wanted.operator == "and" else any)(
            _implies(given, operand) for operand in wanted.operands
        )
    if isinstance(given, Logic):
        return any(_implies(operand, wanted) for operand in given.operands)
    match given, wanted:
        case (
            Comparison(left=Path() as one, operator=tight, right=Literal(constant=edge)),
            Comparison(left=Path() as other, operator=loose, right=Literal(constant=bound)),
        ) if one.parts == other.parts:
            if (
                loose in ORDERINGS
                and {type(edge), type(bound)} <= {int, float}
                and tight[0] in (loose[0], "=")
            ):
                return ORDERINGS[loose](edge, bound) or (edge == bound and len(tight) == 1)
            return tight == loose and type(edge) is type(bound) and edge == bound
    return str(given).split() == str(wanted).split()


def check_dead_conditions(draft: Draft, topology: Topology) -> None:
    """Try every combination of the enums and booleans that a node's routes read."""
    if draft.report.has_errors:  # a mistake in a condition would show up here again
        return
    for source, routes in draft.graph.routes.items():
        conditions = [
            (bound, c.root) for bound in routes if isinstance(c := bound.route.condition, Condition)
        ]
        choices = _choices(draft, source, [root for _, root in conditions])
        if prod(map(len, choices.values())) * len(conditions) > MAX_TRIALS:
            continue
        worlds = [_World(zip(choices, values, strict=True)) for values in product(*choices.values())]
        for bound, root in conditions:
            if bound.entry.condition and all(root.value(world) is False for world in worlds):
                hint = "it is never true, or earlier routes take every case in which it is"
                draft.report.add(bound.entry.condition, "hidden-route", "this route is never taken", hint)
            worlds = [world for world in worlds if root.value(world) is not True]


class _World(dict[Parts, Any]):
    def lookup(self, path: Parts) -> Any:
        return self.get(path, UNKNOWN)


def _choices(draft: Draft, source: str, roots: list[Expr]) -> dict[Parts, list[Any]]:
    choices, types = {}, Types(draft)
    for path in (path for root in roots for path in paths_in(root)):
        schema = types.quietly(path, UseSite("route", (source,)))
        if values := schema.get("enum") or (schema.get("type") == "boolean" and [True, False]):
            # A value that is missing, or null, can still take a route.
            is_certain = (
                path.parts[0] in ("input", source)
                and not types.of(path, UseSite("route", (source,))).is_optional
            )
            choices[path.parts] = [*values, *([] if is_certain else [None, UNKNOWN])]
    return choices


def check_rounds(draft: Draft, topology: Topology) -> None:
    handlers = [rule.action for rule in draft.graph.fallbacks if rule.action in draft.nodes]
    rounds = dict.fromkeys([*draft.graph.start, *handlers], 0)
    queue, limit = deque(rounds), draft.services.limits.max_rounds
    while queue:
        name = queue.popleft()
        for target in draft.graph.targets(name):
            if target not in rounds:
                rounds[target] = rounds[name] + (target not in draft.graph.joins)
                (queue.appendleft if target in draft.graph.joins else queue.append)(target)
                if rounds[target] > limit:
                    message = f"'{target}' is more than max_rounds ({limit}) hand-overs away"
                    hint = "raise max_rounds under `limits`"
                    draft.report.add(draft.nodes[target].entry.name, "unreachable", message, hint)
                    return


def check_reachable(draft: Draft, topology: Topology) -> None:
    lost = [name for name in topology.next if name not in topology.rank]
    # What only follows from an unreachable node is the same mistake.
    followers = {target for name in lost for target in topology.next[name] if target != name}
    explained: set[str] = set()
    for name in sorted(lost, key=lambda name: name in followers):
        if name in draft.nodes and name not in explained:
            hint = "add a route to it, name it in `start` or as a fallback's action, or remove it"
            draft.report.add(draft.nodes[name].entry.name, "unreachable", f"nothing leads to '{name}'", hint)
            explained |= reachable([name], topology.next.__getitem__)


def check_reviews(draft: Draft, topology: Topology) -> None:
    """If nothing reads a decision, rejecting does the same as approving."""
    paths = (path for use in draft.uses for path in use.paths if not _is_blind(use, str(path.parts[0])))
    read = {path.parts[0] for path in paths if path.parts[2:] in ((), ("decision",))}
    for name, node in draft.nodes.items() if not draft.report.has_errors else ():
        if isinstance(node.entry, ReviewEntry) and draft.graph.targets(name) and name not in read:
            message = f"nothing reads whether '{name}' approved, so the flow goes on after a rejection too"
            hint = f'give its route `condition: {name}.result.decision == "approve"`'
            if write := next(_writes_after(draft, topology, name), None):
                draft.report.add(node.entry.name, "ignored-review", f"{message}, and can call {write}", hint)
            else:
                draft.report.add(node.entry.name, "unread-review", message, hint)


def _is_blind(use: Use, review: str) -> bool:
    """Whether it is a route's condition that comes out the same for an approval and a rejection."""
    if use.site.kind != "route" or not isinstance(use.expression, Condition):
        return False
    root, decision = use.expression.root, (review, "result", "decision")
    approved, rejected = (root.value(_World({decision: each})) for each in ("approve", "reject"))
    return isinstance(approved, bool) and approved == rejected


def _writes_after(draft: Draft, topology: Topology, review: str) -> Iterator[str]:
    after = sorted(reachable(topology.next[review], topology.next.__getitem__))
    for node in (draft.nodes[name] for name in after if name in draft.nodes):
        tools = [tool for pattern in node.tools for tool in draft.tools.registry.reachable(pattern)]
        for plan in node.flow.family() if node.flow else ():
            tools += [tool for worker in plan.workers() for tool in plan.tools_of(worker)]
        yield from (tool.full_name for tool in tools if tool.rules.writes)


def check_joins(draft: Draft, topology: Topology) -> None:
    for join, entry in draft.graph.joins.items():
        for source in entry.sources:
            if topology.only_after(source, join):
                hint = (
                    "a join waits for branches that were started before it; give this node a route of its own"
                )
                draft.report.add(
                    source, "dead-join", f"'{source}' can only run after this join has fired", hint
                )


def check_cycles(draft: Draft, topology: Topology) -> None:
    def can_end(name: str) -> bool:
        for bound in draft.graph.routes.get(name, ()):
            if ending.issuperset(bound.route.targets):
                return True
            if bound.route.condition is None and bound.is_sound:
                return False
        return True

    exits = [rule for rule in draft.graph.fallbacks if rule.when == "loop" and rule.action in draft.nodes]
    ending = {name for name in draft.nodes if any(rule.covers(name, "loop") for rule in exits)}
    size = None
    while size != len(ending):
        size = len(ending)
        for name in reversed(topology.rank):
            if name not in ending and can_end(name):
                ending.add(name)
    for name in topology.rank:
        for bound in draft.graph.routes[name] if name not in ending else ():
            for target in bound.entry.to:
                if (
                    target in bound.route.targets
                    and target not in ending
                    and topology.rank[target] <= topology.rank[name]
                ):
                    hint = "give one of its routes a condition; as it is, only a limit ends the run"
                    draft.report.add(
                        target, "endless-cycle", "this route closes a cycle that has no way out", hint
                    )
                    return
