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


@dataclass
class FlowFile:
    """The file being compiled, and the mistakes found in it."""

    flow: FlowEntry
    lost: dict[str, set[str]]
    """By section, the names of entries that could not be read. "?" is one whose name is not known."""
    name: str
    folder: FilePath
    report: Report
    python: PythonFiles
    load_flow: Callable[["Draft", Text], Plan | None]
    is_sub_flow: bool

    def lose(self, section: str, name: str = "?") -> None:
        self.lost.setdefault(section, set()).add(name)

    def lacks(self, name: str, *sections: str) -> bool:
        """Whether an unknown name may be that of an entry which has been reported already."""
        return any(self.lost.get(section, set()) & {name, "?"} for section in sections)

    def by_name(self, entries: Iterable[Any], what: str) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for entry in entries:
            if first := named.get(entry.name):
                hint = f"rename this one or that on line {first.name.span.line}"
                self.report.add(entry.name, "duplicate-name", f"there is already {what} '{entry.name}'", hint)
            else:
                named[str(entry.name)] = entry
        return named


@dataclass
class Services:
    connections: Connections
    is_stored: bool
    """The flow is the text that a run began with, and takes what was left out of that from `connections`."""
    limits: Limits = field(default_factory=Limits)
    models: dict[str, ModelPlan] = field(default_factory=dict)
    servers: dict[str, Server] = field(default_factory=dict)


@dataclass
class Tools:
    file: FlowFile
    registry: Registry = field(default_factory=Registry)
    entries: dict[str, ToolEntry] = field(default_factory=dict)
    guarded: set[str] = field(default_factory=set)

    def declares(self, name: str) -> bool:
        return self.registry.declared(name) is not None

    def condition(self, text: Text) -> Condition | None:
        try:
            return parse_condition(text, self.declares)
        except Problem as problem:
            self.file.report.add(*problem.details)
            return None

    def knows(self, name: str, where: Any) -> bool:
        if self.registry.reachable(name):
            return True
        if not self._may_be_lost(name):
            known = [*self.registry.names(), *(full for full in self.registry.tools if "@" in full)]
            hint = suggest(name, known, "declare it in tools.py or under `tool:`; there are")
            hint = "add `memory: {}` to the flow" if name == PROPOSE_MEMORY else hint
            message = f"no tool matches '{name}'" if "*" in name else f"there is no tool '{name}'"
            self.file.report.add(where, "unknown-tool", message, hint)
        return False

    def _may_be_lost(self, name: str) -> bool:
        lost = self.file.lost.get("tool", ())
        if self.file.lacks(name, "tool") or ("*" in name and lost):
            return True
        return any(
            name.startswith(other[:-1]) if other.endswith("*") else other.startswith(f"{name}@")
            for other in lost
        )


@dataclass
class BoundNode:
    entry: NodeEntry
    tools: list[Text] = field(default_factory=list)
    flow: Plan | None = None
    for_each: Path | None = None
    output: Shape | None = None
    answers_in_text: bool = False
    """An agent with neither this nor `output` has a broken declaration, or one yet to be inferred."""


@dataclass
class Graph:
    start: tuple[str, ...] = ()
    routes: dict[str, list[BoundRoute]] = field(default_factory=dict)
    joins: dict[str, RouteEntry] = field(default_factory=dict)
    fallbacks: list[Fallback] = field(default_factory=list)
    is_whole: bool = True
    """False once a node or route is missing through a reported mistake."""

    def targets(self, name: str) -> list[str]:
        return [target for bound in self.routes.get(name, ()) for target in bound.route.targets]


@dataclass(eq=False)
class Draft:
    file: FlowFile
    services: Services
    tools: Tools
    nodes: dict[str, BoundNode] = field(default_factory=dict)
    graph: Graph = field(default_factory=Graph)
    input: Shape | None = None
    uses: list[Use] = field(default_factory=list)
    sub_flows: list[Plan] = field(default_factory=list)

    @property
    def flow(self) -> FlowEntry:
        return self.file.flow

    @property
    def report(self) -> Report:
        return self.file.report
