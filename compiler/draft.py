"""What the bind pass builds up for one flow file, and the check pass reads."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path as FilePath
from typing import Any, Literal

from handrail.compiler.language.condition_parser import parse_condition
from handrail.compiler.language.conditions import Condition, paths_in
from handrail.compiler.language.paths import Path
from handrail.compiler.language.schema import FlowEntry, NodeEntry, RouteEntry, ToolEntry
from handrail.compiler.language.source import Text
from handrail.compiler.language.templates import Arguments, Template
from handrail.compiler.python_files import PythonFiles
from handrail.compiler.read import Reading
from handrail.compiler.report import Problem, Report
from handrail.compiler.secrets import Connections
from handrail.core.text import suggest
from handrail.models.settings import ModelPlan
from handrail.nodes.plan import Fallback, Limits, Plan, Route
from handrail.tools.builtin import PROPOSE_MEMORY
from handrail.tools.registry import Registry
from handrail.tools.schemas import Schema
from handrail.tools.servers import Server
from handrail.tools.validation import Shape


@dataclass(frozen=True)
class UseSite:
    """Where an expression is read, which settles what it can see."""

    kind: Literal["work", "list", "route", "rule"]
    """A node's prompt or arguments, its `for_each`, a route out of it, or a rule of its tool."""
    nodes: tuple[str, ...]
    args: Schema | None = None


@dataclass(frozen=True)
class Use:
    expression: Condition | Template | Path
    site: UseSite
    expected: Schema = field(default_factory=dict)
    arguments: Arguments | None = None

    @property
    def paths(self) -> Iterable[Path]:
        if isinstance(self.expression, Condition):
            return paths_in(self.expression.root)
        return self.expression.paths if isinstance(self.expression, Template) else [self.expression]


@dataclass(frozen=True)
class BoundRoute:
    route: Route
    entry: RouteEntry
    is_sound: bool
    """False if a part of it has been reported, so that nothing more should be concluded from it."""


@dataclass(eq=False)
class Draft:
    reading: Reading
    file: str
    folder: FilePath
    report: Report
    python: PythonFiles
    load_flow: Callable[["Draft", Text], Plan | None]
    is_sub_flow: bool
    connections: Connections = field(default_factory=Connections)
    is_stored: bool = False
    """It is the text that a run began with, and takes what was left out of that from `connections`."""
    limits: Limits = field(default_factory=Limits)
    models: dict[str, ModelPlan] = field(default_factory=dict)
    servers: dict[str, Server] = field(default_factory=dict)
    registry: Registry = field(default_factory=Registry)
    tool_entries: dict[str, ToolEntry] = field(default_factory=dict)
    guarded: set[str] = field(default_factory=set)
    nodes: dict[str, NodeEntry] = field(default_factory=dict)
    tools_of: dict[str, list[Text]] = field(default_factory=dict)
    flow_of: dict[str, Plan] = field(default_factory=dict)
    list_of: dict[str, Path] = field(default_factory=dict)
    outputs: dict[str, Shape | None] = field(default_factory=dict)
    """For an agent that answers in text, None. One whose declaration is broken is absent."""
    input: Shape | None = None
    start: tuple[str, ...] = ()
    routes: dict[str, list[BoundRoute]] = field(default_factory=dict)
    joins: dict[str, RouteEntry] = field(default_factory=dict)
    fallbacks: list[Fallback] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    sub_flows: list[Plan] = field(default_factory=list)
    is_graph_whole: bool = True
    """False once a node or route is missing through a reported mistake."""

    @property
    def flow(self) -> FlowEntry:
        return self.reading.flow

    def lose(self, section: str, name: str = "?") -> None:
        self.reading.lost.setdefault(section, set()).add(name)

    def is_tool(self, name: str) -> bool:
        return self.registry.declared(name) is not None

    def condition(self, text: Text) -> Condition | None:
        try:
            return parse_condition(text, self.is_tool)
        except Problem as problem:
            self.report.add(*problem.details)
            return None

    def by_name(self, entries: Iterable[Any], what: str) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for entry in entries:
            if first := named.get(entry.name):
                line = first.name.span.line
                self.report.add(
                    entry.name,
                    "duplicate-name",
                    f"there is already {what} '{entry.name}'",
                    f"rename this one or that on line {line}",
                )
            else:
                named[str(entry.name)] = entry
        return named

    def knows_node(self, name: Text, also: Iterable[str] = ()) -> bool:
        if name in self.nodes:
            return True
        self.is_graph_whole = False
        if not self.reading.lacks(name, "agent", "step", "review"):
            hint = suggest(name, [*self.nodes, *also], "there are")
            self.report.add(name, "unknown-node", f"there is no agent, step or review '{name}'", hint)
        return False

    def knows_tool(self, name: str, where: Any) -> bool:
        if self.registry.reachable(name):
            return True
        if not (
            self.reading.lacks(name, "tool")
            or ("*" in name and self.reading.lost.get("tool"))
            or self._under_lost_wildcard(name)
        ):
            known = [*self.registry.names(), *(full for full in self.registry.tools if "@" in full)]
            hint = suggest(name, known, "declare it in tools.py or under `tool:`; there are")
            hint = "add `memory: {}` to the flow" if name == PROPOSE_MEMORY else hint
            self.report.add(
                where,
                "unknown-tool",
                f"no tool matches '{name}'" if "*" in name else f"there is no tool '{name}'",
                hint,
            )
        return False

    def _under_lost_wildcard(self, name: str) -> bool:
        lost = self.reading.lost.get("tool", ())
        return any(
            name.startswith(other[:-1]) if other.endswith("*") else other.startswith(f"{name}@")
            for other in lost
        )
