"""The bind pass, which resolves every name, and the plan that is made of its result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from handrail.compiler.bind_nodes import Maker, bind_nodes
from handrail.compiler.bind_routes import bind_fallbacks, bind_routes, bind_start
from handrail.compiler.bind_services import bind_limits, bind_models, bind_servers
from handrail.compiler.bind_tools import bind_tools
from handrail.compiler.connect import connect_tools
from handrail.compiler.draft import Draft, Use, UseSite
from handrail.compiler.infer import infer_outputs
from handrail.compiler.language.conditions import Condition
from handrail.compiler.language.schema import WorkerEntry
from handrail.compiler.topology import Topology
from handrail.nodes.plan import Each, Group, Join, Node, Plan
from handrail.tools.tool import Tool


def bind(draft: Draft, caller: Draft | None, given_tools: Sequence[Any], connect: bool) -> dict[str, Maker]:
    bind_limits(draft, caller.services.limits if caller else None)
    bind_models(draft, caller.services.models if caller else {})
    bind_servers(draft)
    bind_tools(draft, given_tools)
    if connect:
        connect_tools(draft)
    makers = bind_nodes(draft)
    bind_start(draft)
    bind_routes(draft)
    bind_fallbacks(draft)
    _add_rule_uses(draft)
    infer_outputs(draft)
    return makers


def _add_rule_uses(draft: Draft) -> None:
    """A rule is read from inside every node that has its tool."""
    users: defaultdict[str, list[str]] = defaultdict(list)
    for name, node in draft.nodes.items():
        for pattern in node.tools:
            for tool in draft.tools.registry.reachable(pattern):
                users[draft.tools.registry.entry_name(tool)].append(name)
    for tool in draft.tools.registry.entries():
        site = UseSite(
            "rule",
            tuple(dict.fromkeys(users[tool.full_name])),
            tool.arguments.schema if isinstance(tool, Tool) else None,
        )
        for rule in (*tool.rules.allow, tool.rules.approval):
            if isinstance(rule, Condition):
                draft.uses.append(Use(rule, site))


def make_plan(draft: Draft, makers: dict[str, Maker], topology: Topology) -> Plan:
    flow, graph, nodes = draft.flow, draft.graph, dict[str, Node]()
    groups = tuple(
        Group(
            str(group.name),
            str(group.description),
            tuple(map(str, group.keywords or [group.name])),
            tuple(map(str, group.tools)),
        )
        for group in flow.group
    )
    plan = Plan(
        name=str(flow.flow),
        description=str(flow.description or ""),
        file=draft.file.name,
        input=draft.input,
        start=graph.start,
        nodes=nodes,
        routes={source: [bound.route for bound in routes] for source, routes in graph.routes.items()},
        fallbacks=tuple(graph.fallbacks),
        limits=draft.services.limits,
        registry=draft.tools.registry,
        servers=tuple(draft.services.servers.values()),
        groups=groups,
        guarded=frozenset(draft.tools.guarded),
        remembers=flow.has("memory"),
        self_approval=flow.self_approval,
        sub_flows=tuple(dict.fromkeys(draft.sub_flows)),
    )
    for name, make in makers.items():
        nodes[name], node = make(), draft.nodes[name]
        if node.for_each and isinstance(node.entry, WorkerEntry):
            body = replace(plan, start=(name,), nodes={name: nodes[name]}, routes={}, is_item=True)
            nodes[name] = Each(name, node.for_each, node.entry.concurrency, body)
    for name, join in graph.joins.items():
        nodes[name] = Join(name, tuple(map(str, join.sources)), topology.upstream(name, set(graph.joins)))
    return plan
