"""One agent's tools, under the names that go on the wire."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from handrail.core.data import digest
from handrail.core.text import listing
from handrail.nodes.answers import MAX_WIRE_NAME, legal_name
from handrail.nodes.calls import rules_in_force
from handrail.nodes.context import Frame
from handrail.nodes.plan import Agent, Group
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.visit import Visit
from handrail.tools.schemas import Schema, as_parameters
from handrail.tools.tool import Tool

Spec = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Toolbox:
    by_name: dict[str, Tool]
    """Under wire names and logical names, whether or not this user may call them."""
    specs: dict[str, Spec]
    """By logical name, for those that this user may call."""
    groups: dict[Group, list[str]]
    answer_name: str | None
    answer_spec: Spec | None
    opener_name: str | None

    def offer(self, request: str, visit: Visit) -> list[Spec]:
        """Grouped tools are shown once the request mentions their group, or the model has opened it."""
        specs = list(self.specs.values())
        if self.opener_name:
            opened = {entry.get("opened") for entry in visit.transcript.entries}
            closed = [
                group for group in self.groups if group.name not in opened and not _fits(group, request)
            ]
            shown = {name for group, names in self.groups.items() if group not in closed for name in names}
            hidden = {name for group in closed for name in self.groups[group]} - shown
            specs = [spec for name, spec in self.specs.items() if name not in hidden]
            if hidden:
                specs.append(_opener_spec(self.opener_name, closed))
        return [*specs, self.answer_spec] if self.answer_spec else specs

    def wire_names(self, names: Any = None) -> str:
        return listing(self.specs[name]["function"]["name"] for name in names or self.specs)


async def toolbox_for(agent: Agent, frame: Frame, visit: Visit) -> Toolbox:
    if agent.name not in frame.toolboxes:
        run, plan, scope = frame.run, frame.plan, VisitScope(frame, visit)
        names = plan.registry.expand(agent.tools, run.record.bindings.get(plan.file))
        tools = tuple([await run.tool(plan, name) for name in names])
        holds = run.record.identity.holds
        permitted = tuple(
            tool
            for tool in tools
            if all(holds(*rules.permission) for rules, _ in rules_in_force(scope, plan, tool))
        )
        frame.toolboxes[agent.name] = _build(agent, tools, permitted, plan.groups)
    toolbox: Toolbox = frame.toolboxes[agent.name]
    return toolbox


@lru_cache(maxsize=1024)
def _build(
    agent: Agent, tools: tuple[Tool, ...], permitted: tuple[Tool, ...], groups: tuple[Group, ...]
) -> Toolbox:
    wire = wire_names_of(tools)
    taken = set(wire.values())
    specs = {tool.name: _spec(wire[tool], tool.description, tool.arguments.schema) for tool in permitted}
    members = {
        group: [n for n in specs if any(fnmatchcase(n, own) for own in group.tools)] for group in groups
    }
    members = {group: names for group, names in members.items() if names}
    answer_name = answer_spec = None
    if agent.output:
        answer_name = _wire_name("final_answer", taken)
        answer_spec = _spec(answer_name, "Give your result and end your work.", agent.output.schema)
    by_name = {tool.name: tool for tool in tools} | {name: tool for tool, name in wire.items()}
    opener_name = _wire_name("open_tool_group", taken) if members else None
    return Toolbox(by_name, specs, members, answer_name, answer_spec, opener_name)


def wire_names_of(tools: Sequence[Tool]) -> dict[Tool, str]:
    # Names that are legal as they stand get first pick, so no tool goes out under another's name.
    wire = {t: t.name for t in tools if legal_name(t.name) == t.name and len(t.name) <= MAX_WIRE_NAME}
    taken = set(wire.values())
    return wire | {tool: _wire_name(tool.name, taken) for tool in tools if tool not in wire}


def _wire_name(name: str, taken: set[str]) -> str:
    wire = legal_name(name)
    if wire in taken or len(wire) > MAX_WIRE_NAME or not name.isascii():
        wire = f"{wire[: MAX_WIRE_NAME - 9]}_{digest(name)[:8]}"
    taken.add(wire)
    return wire


def _spec(name: str, description: str, schema: Schema) -> Spec:
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": as_parameters(schema)},
    }


def _opener_spec(name: str, groups: list[Group]) -> Spec:
    menu = "".join(f"\n- {group.name}: {group.description}" for group in groups)
    choice = {"type": "string", "enum": [group.name for group in groups]}
    return _spec(
        name, f"Get more tools, by group:{menu}", {"properties": {"group": choice}, "required": ["group"]}
    )


def _fits(group: Group, request: str) -> bool:
    """A keyword matches at the start of a word, or anywhere in a script that has no spaces."""
    pattern = "|".join(
        f"(?<![A-Za-z]){re.escape(word)}" if word.isascii() else re.escape(word) for word in group.keywords
    )
    return bool(re.search(pattern, request, re.IGNORECASE))
