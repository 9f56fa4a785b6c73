"""The tools that a flow's nodes would have for one user, as its MCP servers list them now."""

from typing import NamedTuple

from handrail.core.identity import Identity
from handrail.nodes.plan import Plan
from handrail.tools.builtin import ASK_HUMAN
from handrail.tools.tool import Tool, Unavailable


class Catalogue(NamedTuple):
    tools: dict[Tool, list[str]]
    """Those that the user may call, each with the nodes that have it."""
    problems: list[str]


async def catalogue(plan: Plan, identity: Identity, every: bool = False) -> Catalogue:
    """With `every`, also those that the user may not call."""
    tools: dict[Tool, list[str]] = {}
    try:
        bindings, problems = await plan.registry.bind(identity), []
    except Unavailable as error:
        bindings, problems = {}, [str(error)]
    declared = () if plan.nodes else plan.registry.names(bindings)  # a file of rules has no nodes
    users: dict[str, list[str]] = {name: [] for name in declared if name != ASK_HUMAN.name}
    for node in plan.workers():
        for name in plan.registry.expand(node.tool_patterns, bindings):
            users.setdefault(name, []).append(node.name)
    for name, nodes in users.items():
        try:
            tool = await plan.registry.find(name, identity.tenant, bindings)
        except Unavailable as error:
            problems.append(str(error))
            continue
        if every or identity.holds(*tool.rules.permission):
            tools.setdefault(tool, []).extend(nodes)
    return Catalogue(tools, list(dict.fromkeys(problems)))
