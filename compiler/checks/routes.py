"""Mistakes in the shape of the graph."""

from handrail.compiler.draft import BoundRoute, Draft
from handrail.compiler.language.conditions import ORDERINGS, Comparison, Condition, Expr, Literal, Logic
from handrail.compiler.language.paths import Path
from handrail.compiler.topology import Topology

COMPARED_ROUTES = 50


def check_hidden_routes(draft: Draft, topology: Topology) -> None:
    for source, routes in draft.routes.items():
        always: BoundRoute | None = None
        for index, bound in enumerate(routes):
            nearby = routes[max(0, index - COMPARED_ROUTES) : index]
            if earlier := always or next((other for other in nearby if _covers(other, bound)), None):
                _report_hidden(draft, source, bound, earlier)
            elif bound.is_sound and bound.route.condition is None:
                always = bound


def _report_hidden(draft: Draft, source: str, bound: BoundRoute, earlier: BoundRoute) -> None:
    start = earlier.entry.node.span
    line = start.source.locate(start.start)[0] + 1
    hint = "the first route that matches wins: put the narrower one first"
    if earlier.route.condition is None and bound.route.condition is None:
        hint = "only the first match is taken; to start several nodes, write `to: [a, b]`"
    if bound.route.targets and bound.route.targets[0] in draft.joins:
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


def check_reachable(draft: Draft, topology: Topology) -> None:
    lost = [name for name in topology.next if name not in topology.rank]
    # What only follows from an unreachable node is the same mistake.
    followers = {target for name in lost for target in topology.next[name] if target != name}
    explained: set[str] = set()
    for name in sorted(lost, key=lambda name: name in followers):
        if name in draft.nodes and name not in explained:
            hint = "add a route to it, name it in `start` or as a fallback's action, or remove it"
            draft.report.add(draft.nodes[name].name, "unreachable", f"nothing leads to '{name}'", hint)
            stack = [name]
            while stack:
                new = set(topology.next[stack.pop()]) - explained
                explained |= new
                stack += new


def check_joins(draft: Draft, topology: Topology) -> None:
    for join, entry in draft.joins.items():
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
        for bound in draft.routes.get(name, ()):
            if ending.issuperset(bound.route.targets):
                return True
            if bound.route.condition is None and bound.is_sound:
                return False
        return True

    ending: set[str] = set()
    size = None
    while size != len(ending):
        size = len(ending)
        for name in reversed(topology.rank):
            if name not in ending and can_end(name):
                ending.add(name)
    for name in topology.rank:
        for bound in draft.routes[name] if name not in ending else ():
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
