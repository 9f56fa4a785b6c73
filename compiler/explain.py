"""Facts about a flow for whoever reviews it: who can reach which tool, and under what rules."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from handrail.compiler.layout import fallback_edges
from handrail.compiler.model_calls import most_model_calls
from handrail.core.risk import Risk
from handrail.nodes.plan import Each, FlowStep, Join, Node, Plan, flow_of
from handrail.tools.builtin import ASK_HUMAN
from handrail.tools.registry import RemoteTool
from handrail.tools.tool import Rules, Tool, logical_name

_DURATIONS = ("approval_timeout", "cache", "timeout", "deadline")
_GUARDS = ("permission", "allow", "approval")
_PLAIN = Rules(None)


def _shown(name: str, value: Any) -> Any:
    if name in _DURATIONS:
        return f"{value:g}s"
    if name == "allow":
        return " and ".join(each.text if len(value) == 1 else f"({each.text})" for each in value)
    if name in ("permission", "approver"):
        return " and ".join(value)
    return (
        list(value) if isinstance(value, tuple) else getattr(value, "text", getattr(value, "__name__", value))
    )


def _rules(rules: Rules) -> dict[str, Any]:
    """Those that differ from the defaults, and always what a write needs by way of approval."""
    shown = {
        name: _shown(name, value)
        for name, value in vars(rules).items()
        if name != "risk" and value != getattr(_PLAIN, name)
    }
    if isinstance(rules.approval, bool):
        shown["approval"] = "always" if rules.approval else "not needed"
    elif rules.approval is None and rules.writes:
        by_risk = {Risk.WRITE_IRREVERSIBLE: "always", Risk.WRITE_REVERSIBLE: "not needed"}
        shown["approval"] = (
            by_risk[rules.risk] if rules.risk else "unless the server marks it read-only or not destructive"
        )
    return shown


def _describe(plan: Plan, tool: Tool | RemoteTool) -> dict[str, Any]:
    rules, name = _rules(tool.rules), logical_name(tool.full_name)
    if plan.registry.defaults.get(name) == tool.full_name:
        rules["default"] = True
    if share := dict(plan.registry.rollouts.get(name, ())).get(tool.full_name):
        rules["rollout"] = f"{share:g}%"
    return {
        "name": tool.full_name,
        "source": tool.source,
        "risk": tool.rules.risk or "from_server",
        "rules": rules,
    }


def describe_tools(root: Plan) -> list[dict[str, Any]]:
    """The flow's tools, and then those that its sub-flows use, under their own rules."""
    described = []
    for plan in root.family():
        users: defaultdict[str, list[str]] = defaultdict(list)
        for node in plan.workers():
            for tool in plan.tools_of(node):
                users[plan.registry.entry_name(tool)].append(
                    node.name if plan is root else f"{plan.file}: {node.name}"
                )
        for tool in plan.registry.entries():
            if users[tool.full_name] or (plan is root and tool.source != ASK_HUMAN.source):
                described.append(
                    _describe(plan, tool) | {"used_by": list(dict.fromkeys(users[tool.full_name]))}
                )
    used = {tool["name"] for tool in described if tool["used_by"]}
    return [tool for tool in described if tool["used_by"] or tool["name"] not in used]


def explain_flow(plan: Plan) -> dict[str, Any]:
    ways = _ways_in(plan)
    nodes = []
    for node in plan.workers():
        if not isinstance(node, Join):
            tools = list(_reach(plan, node, (), ()))
            each = plan.nodes[node.name]
            nodes.append(
                {
                    "name": node.name,
                    "kind": "step" if isinstance(node, FlowStep) else node.kind,
                    "reached": [
                        way + (f", for each of {each.items}" if isinstance(each, Each) else "")
                        for way in ways[node.name]
                    ],
                    "reads": list(
                        dict.fromkeys(tool["name"] for tool in tools if tool["risk"] == Risk.READ_ONLY)
                    ),
                    "writes": [tool for tool in tools if tool["risk"] != Risk.READ_ONLY],
                }
            )
    limits = {name: _shown(name, value) for name, value in asdict(plan.limits).items() if value is not None}
    return {
        "flow": plan.name,
        "description": plan.description,
        "nodes": nodes,
        "limits": limits,
        "model_calls": most_model_calls(plan),
    }


def _ways_in(plan: Plan) -> dict[str, list[str]]:
    ways: defaultdict[str, list[str]] = defaultdict(list, {name: ["at the start"] for name in plan.start})
    for name, routes in plan.routes.items():
        for index, route in enumerate(routes):
            when = f" when {route.condition.text}" if route.condition else " otherwise" if index else ""
            for target in route.targets:
                ways[target].append(f"from {name.replace('+', ' and ')}{when}")
    for action, trigger in dict.fromkeys(edge for name in plan.nodes for edge in fallback_edges(plan, name)):
        ways[action].append(f"as the fallback on {trigger}")
    return ways


def _reach(
    plan: Plan, node: Node, through: tuple[str, ...], callers: tuple[Plan, ...]
) -> Iterator[dict[str, Any]]:
    inner = [(node.flow, node.flow.file)] if isinstance(node, FlowStep) else []
    tools = [(tool, through) for tool in plan.tools_of(node)]
    if any(rule.action == "undo" for flow in (*callers, plan) for rule in flow.fallbacks):
        tools += [
            (undo, (*through, f"the undoing of {tool.full_name}"))
            for tool, _ in tools
            for undo in plan.registry.reachable(tool.rules.undo or "")
        ]
    for tool, way in tools:
        described = _describe(plan, tool)
        rules = dict.fromkeys(_GUARDS, "none") | described["rules"]
        for caller in callers:
            if logical_name(tool.full_name) in caller.guarded and (
                outer := caller.registry.declared(logical_name(tool.full_name))
            ):
                rules |= {
                    f"{name}, from {caller.file}": value
                    for name, value in _rules(outer.rules).items()
                    if name in _GUARDS
                }
        yield described | {"rules": rules, "through": list(way)}
        if flow := flow_of(tool):
            inner.append((flow, tool.full_name))
    for flow, label in inner:
        for part in flow.workers():
            yield from _reach(flow, part, (*through, label), (*callers, plan))
