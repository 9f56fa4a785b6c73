"""The tools that a flow's nodes would have for one user, as its MCP servers list them now."""

from typing import NamedTuple

from handrail.core.identity import Identity
from handrail.nodes.plan import Plan
from handrail.tools.tool import Tool, Unavailable


class Catalogue(NamedTuple):
    tools: dict[Tool, list[str]]
    """Those that the user may call, each with the nodes that have it."""
    problems: list[str]


async def catalogue(plan: Plan, identity: Identity) -> Catalogue:
    tools: dict[Tool, list[str]] = {}
    try:
        bindings, problems = await plan.registry.bind(identity), []
    except Unavailable as error:
        bindings, problems = {}, [str(error)]
    users: dict[str, list[str]] = {}
    for node in plan.workers():
        for name in plan.registry.expand(plan.tool_patterns(node), bindings):
            users.setdefault(name, []).append(node.name)
    for name, nodes in users.items():
        try:
            tool = await plan.registry.find(name, identity.tenant, bindings)
        except Unavailable as error:
            problems.append(str(error))
            continue
        if identity.holds(*tool.rules.permission):
            tools.setdefault(tool, []).extend(nodes)
    return Catalogue(tools, list(dict.fromkeys(problems)))
