"""From a flow's text to its plan: read, bind, check. `build` then makes the graph."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail.compiler.bind import bind, make_plan
from handrail.compiler.checks.expressions import check_expressions
from handrail.compiler.checks.routes import (
    check_cycles,
    check_dead_conditions,
    check_hidden_routes,
    check_joins,
    check_reachable,
    check_reviews,
    check_rounds,
)
from handrail.compiler.checks.steps import check_step_arguments
from handrail.compiler.checks.tools import check_prices, check_tool_rules
from handrail.compiler.draft import Draft, FlowFile, Services, Tools
from handrail.compiler.language.source import Source, Text
from handrail.compiler.language.yaml_tree import load
from handrail.compiler.python_files import PythonFiles, existing_file, shown_path
from handrail.compiler.read import read
from handrail.compiler.report import Problem, Report, TooMany
from handrail.compiler.secrets import Connections, withhold
from handrail.compiler.topology import Topology
from handrail.core.diagnostics import Diagnostic
from handrail.core.errors import FlowError, InputError
from handrail.nodes.plan import Plan
from handrail.storage.runs import FlowText

FlowPath = str | os.PathLike[str]
MAX_FLOW_DEPTH = 10
CHECKS = (check_expressions, check_tool_rules, check_step_arguments, check_prices, check_hidden_routes)
CHECKS_OF_A_WHOLE_GRAPH = (
    check_reachable,
    check_rounds,
    check_joins,
    check_cycles,
    check_dead_conditions,
    check_reviews,
)


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    text: FlowText
    warnings: list[Diagnostic]
    connections: Connections = field(repr=False)
    """They hold what is left out of `text`."""


def check(path: FlowPath, *, tools: Sequence[Any] = (), connect: bool = False) -> list[Diagnostic]:
    """Every error and warning in a flow. It needs no key, model or, unless `connect`, MCP server."""
    try:
        return compile_plan(path, tools, connect=connect).warnings
    except FlowError as error:
        return error.diagnostics


def compile_plan(path: FlowPath, tools: Sequence[Any] = (), connect: bool = False) -> Compiled:
    if not isinstance(path, str | os.PathLike) or "\n" in str(path) or "\0" in str(path):
        raise InputError("a flow is named by the path of its file, not given as text")
    return _Compiler(Path(os.path.normpath(Path(path).absolute())), list(tools), connect).compile(
        os.fspath(path)
    )


def compile_stored(text: FlowText, deployed: Compiled | None, tools: Sequence[Any] = ()) -> Compiled:
    """The text that a run began with, on the tools and connections of the flow as it is `deployed`."""
    main = Path(deployed.text.path if deployed else text.path)  # a deployment may have moved the folder
    stored = {
        main.name if name == Path(text.path).name else name: each
        for name, each in reversed(text.texts.items())
    }
    return _Compiler(main, list(tools), False, stored, deployed).compile(str(main))


@dataclass
class _Compiler:
    main: Path
    tools: list[Any]
    connect: bool
    stored: dict[str, str] | None = None
    """Texts that stand in for the flow files on disk."""
    deployed: Compiled | None = None
    report: Report = field(default_factory=Report)
    texts: dict[str, str] = field(default_factory=dict)
    connections: Connections = field(default_factory=Connections)
    _open: list[Path] = field(default_factory=list)
    _done: dict[tuple[Any, ...], Plan | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.connections = self.deployed.connections if self.deployed else self.connections

    def compile(self, shown: str) -> Compiled:
        plan = None
        with suppress(TooMany):
            plan = self.flow(self.main, shown, None)
        if plan is None or self.report.has_errors:
            raise FlowError(self.report.diagnostics)
        return Compiled(plan, FlowText(str(self.main), self.texts), self.report.diagnostics, self.connections)

    def flow(self, path: Path, shown: str, caller: Draft | None) -> Plan | None:
        try:
            source = self._source(path, shown)
            flow, lost = read(source, self.report)
        except Problem as problem:
            self.report.add(*problem.details)
            return None
        name, folder = self._name(path), self._folder_of(path, flow.flow)
        self.texts[name] = withhold(source, flow, folder, Connections() if self.stored else self.connections)
        python = PythonFiles(folder, self.report)
        file = FlowFile(flow, lost, name, folder, self.report, python, self._sub_flow, caller is not None)
        draft = Draft(file, Services(self.connections, is_stored=self.stored is not None), Tools(file))
        self._open.append(path)
        makers = bind(draft, caller, self.tools, self.connect)
        self._open.pop()
        topology = Topology(draft)
        if self.stored is not None:
            # It passed when its run started. Today's tools and checks must not strand that run.
            file.report = Report(limit=None)
        for run_check in CHECKS + (CHECKS_OF_A_WHOLE_GRAPH if draft.graph.is_whole else ()):
            run_check(draft, topology)
        return make_plan(draft, makers, topology)

    def _folder_of(self, path: Path, flow_name: str) -> Path:
        """Where its Python files are. Those of a stored sub-flow have gone wherever it was moved or inlined."""
        family = self.deployed.plan.family() if self.deployed else []
        if not family or any(plan.file == self._name(path) for plan in family):
            return path.parent
        if moved := [plan.file for plan in family if plan.name == flow_name]:
            return Path(os.path.normpath(self.main.parent / moved[0])).parent
        return path.parent if any(path.parent.glob("*.py")) else self.main.parent

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.main.parent)).as_posix()

    def _source(self, path: Path, shown: str) -> Source:
        if self.stored is None:
            return load(path, shown)
        return Source(
            f"{shown} (as stored with the run)", self.connections.restore(self.stored[self._name(path)])
        )

    def _sub_flow(self, caller: Draft, reference: Text) -> Plan | None:
        path = Path(os.path.normpath((self.main.parent / caller.file.name).parent / reference))
        try:
            if self.stored is None:
                existing_file(caller.file.folder, reference, reference)
            if path in self._open:
                loop = " -> ".join(file.name for file in [*self._open[self._open.index(path) :], path])
                raise Problem(
                    reference,
                    "recursive-flow",
                    f"this flow includes itself: {loop}",
                    "for a loop, use a route",
                )
            if len(self._open) >= MAX_FLOW_DEPTH:
                raise Problem(
                    reference,
                    "too-large",
                    f"flows are nested more than {MAX_FLOW_DEPTH} deep",
                    "flatten them",
                )
        except Problem as problem:
            self.report.add(*problem.details)
            return None
        key = (path, caller.services.limits, *caller.services.models.values())
        if key not in self._done:
            self._done[key] = self.flow(path, shown_path(path), caller)
        if plan := self._done[key]:
            caller.sub_flows.append(plan)
        return plan
