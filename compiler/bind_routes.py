"""Binding who goes next: the start, routes, joins and fallback rules."""

from handrail.compiler.draft import BoundRoute, Draft, Use, UseSite
from handrail.compiler.language.schema import RouteEntry
from handrail.compiler.language.source import Text
from handrail.core.text import suggest
from handrail.nodes.plan import FAIL, NOTIFY_HUMAN, UNDO, Fallback, Route

END = "end"


def bind_start(draft: Draft) -> None:
    flow = draft.flow
    first = [str(entry.name) for entry in [*flow.agent, *flow.step] if entry.name in draft.nodes][:1]
    draft.graph.start = _nodes(draft, flow.start) if flow.start else tuple(first)
    sections = ("agent", "step", "review", "route", "fallback")
    if any(draft.file.lost.get(section) for section in sections) or flow.lost("start"):
        draft.graph.is_whole = False
    elif not (flow.agent or flow.step or _is_rules_only(draft)):
        draft.report.add(
            flow.flow, "missing-key", "the flow has no agent and no step", "add `agent:` or `step:`"
        )
        draft.graph.is_whole = False


def _is_rules_only(draft: Draft) -> bool:
    """Tools and their rules with no nodes, as `handrail.gate` takes them."""
    flow, has_tools = draft.flow, draft.tools.entries or draft.file.lost.get("tool")
    for_nodes = flow.review or flow.route or flow.fallback or flow.group or flow.start or flow.input
    return bool(has_tools) and not (for_nodes or draft.file.is_sub_flow)


def _nodes(draft: Draft, names: list[Text], also: tuple[str, ...] = ()) -> tuple[str, ...]:
    known: dict[str, None] = {}
    for name in names:
        if name in known:
            draft.report.add(name, "duplicate-name", f"'{name}' is in this list twice", "remove one")
        elif name in draft.nodes and name not in also:
            known[str(name)] = None
        elif name not in also:
            draft.graph.is_whole = False
            if not draft.file.lacks(name, "agent", "step", "review"):
                hint = suggest(name, [*draft.nodes, *also], "there are")
                draft.report.add(name, "unknown-node", f"there is no agent, step or review '{name}'", hint)
    return tuple(known)


def bind_routes(draft: Draft) -> None:
    for entry in draft.flow.route:
        if empty := [key for key, names in [("from", entry.sources), ("to", entry.to)] if not names]:
            draft.report.add(
                entry.node.key(empty[0]), "bad-value", f"'{empty[0]}' is an empty list", "name a node"
            )
            draft.graph.is_whole = False
            continue
        sources, targets = _nodes(draft, entry.sources), _nodes(draft, entry.to, (END,))
        condition = None if entry.condition is None else draft.tools.condition(entry.condition)
        is_sound = (condition is not None or entry.condition is None) and not entry.lost("condition", "?")
        origin = _join(draft, sources, entry) if len(sources) > 1 else next(iter(sources), None)
        if condition:
            draft.uses.append(Use(condition, UseSite("route", (origin,) if origin else ())))
        if origin:
            route = Route(targets, condition, entry.max_repeats)
            is_sound = is_sound and len(sources) == len(entry.sources)
            draft.graph.routes.setdefault(origin, []).append(BoundRoute(route, entry, is_sound))


def _join(draft: Draft, sources: tuple[str, ...], entry: RouteEntry) -> str:
    """A join is a node of its own. Each source has one route into it, and its routes go on from there."""
    name = "+".join(sorted(sources))
    if name not in draft.graph.joins:
        draft.graph.joins[name] = entry
        for source in sources:
            draft.graph.routes.setdefault(source, []).append(BoundRoute(Route((name,)), entry, True))
    return name


def bind_fallbacks(draft: Draft) -> None:
    built_in, rules = (NOTIFY_HUMAN, FAIL, UNDO), draft.graph.fallbacks
    for entry in draft.flow.fallback:
        action, nodes = entry.action, _nodes(draft, entry.agent)
        if action not in built_in and action not in draft.nodes:
            draft.graph.is_whole = False
            if not draft.file.lacks(action, "agent", "step", "review"):
                hint = suggest(action, [*built_in, *draft.nodes], "choose from")
                draft.report.add(
                    action, "unknown-action", f"'{action}' is neither an action nor a node", hint
                )
        elif len(nodes) < len(entry.agent) or entry.lost("when", "agent", "?"):
            draft.graph.is_whole = False
        else:
            rule = Fallback(entry.when, str(action), nodes)
            applies_to = [node for node in nodes or draft.nodes if node != action]
            if all(any(earlier.covers(node, rule.when) for earlier in rules) for node in applies_to):
                hint = "put narrower rules first: agent_error covers all. No node is its own fallback"
                draft.report.add(
                    entry.node.key("when"), "no-effect", "this fallback rule can never apply", hint
                )
            rules.append(rule)
