"""A compiled flow: what the nodes carry out. It holds no YAML and needs no LangChain."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePath
from typing import ClassVar

from handrail.core.expressions import Arguments, Condition, Expression
from handrail.core.signals import Trigger
from handrail.models.settings import ModelPlan
from handrail.tools.registry import Registry, RemoteTool
from handrail.tools.schemas import Schema, inlined
from handrail.tools.servers import Server
from handrail.tools.tool import Tool, logical_name
from handrail.tools.validation import Shape

NOTIFY_HUMAN = "notify.human"
UNDO = "undo"
FAIL = "fail"
MAX_ITEMS = 10_000


@dataclass(frozen=True)
class Limits:
    max_rounds: int = 10
    max_steps: int = 25
    max_repeats: int = 3
    max_tokens: int = 200_000
    max_context: int = 32_000
    max_cost: float | None = None
    deadline: float = 600


@dataclass(frozen=True)
class Group:
    name: str
    description: str
    keywords: tuple[str, ...]
    tools: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Node:
    """A kind of node says here all that drawings, checks and the graph's wiring need to know of it."""

    name: str
    kind: ClassVar[str]
    works: ClassVar[bool] = True
    """If not, it fails only when a route out of it reaches a limit, and it does its own waiting."""

    @property
    def detail(self) -> str:
        return ""

    @property
    def tool_patterns(self) -> tuple[str, ...]:
        return ()

    @property
    def needs_approval_node(self) -> bool:
        return self.works


@dataclass(frozen=True, eq=False)
class Agent(Node):
    kind = "agent"
    model: ModelPlan
    system: Expression
    guardrails: tuple[Expression, ...]
    tools: tuple[str, ...]
    output: Shape | None
    may_wait: bool

    @property
    def detail(self) -> str:
        return ", ".join(self.tools)

    @property
    def tool_patterns(self) -> tuple[str, ...]:
        return self.tools

    @property
    def needs_approval_node(self) -> bool:
        return self.may_wait


@dataclass(frozen=True, eq=False)
class ToolStep(Node):
    kind = "step"
    tool: str
    args: Arguments
    may_wait: bool

    @property
    def detail(self) -> str:
        return self.tool

    @property
    def tool_patterns(self) -> tuple[str, ...]:
        return (self.tool,)

    @property
    def needs_approval_node(self) -> bool:
        return self.may_wait


@dataclass(frozen=True, eq=False)
class FlowStep(Node):
    kind = "flow"
    flow: "Plan"
    args: Arguments
    shape: Shape

    @property
    def detail(self) -> str:
        return self.flow.file


@dataclass(frozen=True, eq=False)
class Each(Node):
    """An agent or step with `for_each`. `body` is a flow of that one node."""

    kind = "for_each"
    items: Expression
    concurrency: int
    body: "Plan"


@dataclass(frozen=True, eq=False)
class Review(Node):
    kind, works = "review", False
    ask: Expression
    timeout: float | None
    approver: str | None


@dataclass(frozen=True, eq=False)
class Join(Node):
    kind, works = "join", False
    sources: tuple[str, ...]
    upstream: frozenset[str]
    """The nodes from which a branch can still arrive."""


@dataclass(frozen=True)
class Route:
    targets: tuple[str, ...]
    """None, for a route to `end`."""
    condition: Condition | None = None
    max_repeats: int | None = None


@dataclass(frozen=True)
class Fallback:
    when: Trigger
    action: str
    nodes: tuple[str, ...] = ()

    def covers(self, node: str, trigger: Trigger) -> bool:
        matches = trigger != "abort" and self.when in (trigger, "agent_error")
        return matches and node != self.action and (not self.nodes or node in self.nodes)


@dataclass(frozen=True, eq=False)
class Plan:
    name: str
    description: str
    file: str
    """Its path from the main flow's folder, which names it in the database."""
    input: Shape | None
    start: tuple[str, ...]
    nodes: dict[str, Node]
    routes: dict[str, list[Route]]
    fallbacks: tuple[Fallback, ...]
    limits: Limits
    registry: Registry
    servers: tuple[Server, ...] = ()
    groups: tuple[Group, ...] = ()
    guarded: frozenset[str] = frozenset()
    """Tools whose entries here also bind the flows that this one calls."""
    sub_flows: tuple["Plan", ...] = ()
    remembers: bool = False
    """Its agents are shown the user's durable memory."""
    self_approval: bool | None = None
    is_item: bool = False

    @cached_property
    def _family(self) -> list["Plan"]:
        return list(
            dict.fromkeys([self, *(plan for sub_flow in self.sub_flows for plan in sub_flow.family())])
        )

    def family(self) -> list["Plan"]:
        """This flow and all that it calls."""
        return self._family

    async def disconnect(self) -> None:
        """Close the sessions of its MCP servers, and of its sub-flows'."""
        await asyncio.gather(*(server.close() for plan in self.family() for server in plan.servers))

    def workers(self) -> Iterator[Node]:
        """Its nodes, with each `for_each` as the node that it repeats."""
        return map(self.worker, self.nodes)

    def worker(self, name: str) -> Node:
        node = self.nodes[name]
        return node.body.nodes[name] if isinstance(node, Each) else node

    def called_by(self, name: str) -> list["Plan"]:
        """The flow that a step runs, or those of a node's composite tools."""
        if isinstance(node := self.worker(name), FlowStep):
            return [node.flow]
        return list(filter(None, map(flow_of, self.tools_of(node))))

    def following(self, name: str) -> list[str]:
        """The nodes that its routes and fallbacks lead to."""
        by_route = [target for route in self.routes.get(name, ()) for target in route.targets]
        actions = (rule.action for rule in self.fallbacks if rule.covers(name, rule.when))
        return [*by_route, *(action for action in actions if action in self.nodes)]

    def has_tool(self, node: Node, name: str) -> bool:
        return any(fnmatchcase(name, logical_name(pattern)) for pattern in node.tool_patterns)

    def uses(self, name: str) -> bool:
        """Whether one of its own nodes can call the tool, or undo a write with it."""
        return any(fnmatchcase(name, pattern) for pattern in self._used_patterns)

    @cached_property
    def _used_patterns(self) -> set[str]:
        undos = (tool.rules.undo for node in self.workers() for tool in self.tools_of(node))
        named = (pattern for node in self.workers() for pattern in node.tool_patterns)
        return set(map(logical_name, [*named, *filter(None, undos)]))

    @cached_property
    def once_rules(self) -> set[tuple[str, tuple[str, ...]]]:
        """Each tool with a `once_per`, in this flow or one that it calls, and the arguments that it names."""
        return {
            (logical_name(name), tuple(sorted(set(tool.rules.once_per))))
            for plan in self.family()
            for name, tool in plan.registry.tools.items()
            if tool.rules.once_per
        }

    @property
    def input_schema(self) -> Schema:
        """Without `$ref`, so that it can stand inside another schema."""
        return inlined(self.input.schema) if self.input else {"type": "string"}

    @property
    def declarer(self) -> str:
        """Whose `once_rules` they are. Two files may name the same flow, and a release may move its folder."""
        return f"{self.name} in {PurePath(self.file).name}"

    @cached_property
    def has_branches(self) -> bool:
        fans_out = (len(route.targets) > 1 for routes in self.routes.values() for route in routes)
        return len(self.start) > 1 or any(fans_out)

    @cached_property
    def hides_fields(self) -> bool:
        return any(tool.rules.fields for plan in self.family() for tool in plan.registry.entries())

    def tools_of(self, node: Node) -> list[Tool | RemoteTool]:
        """Every entry that the node's tools may stand for in some run."""
        reachable = map(self.registry.reachable, node.tool_patterns)
        return list(dict.fromkeys(tool for tools in reachable for tool in tools))

    def fallback_for(self, node: str, trigger: Trigger) -> str:
        action = next((rule.action for rule in self.fallbacks if rule.covers(node, trigger)), FAIL)
        # An item asks a person itself. Any other action is for its `for_each` as a whole.
        return FAIL if self.is_item and action != NOTIFY_HUMAN else action


def flow_of(tool: Tool | RemoteTool) -> Plan | None:
    """Of a composite tool."""
    return tool.flow if isinstance(tool, Tool) and isinstance(tool.flow, Plan) else None
