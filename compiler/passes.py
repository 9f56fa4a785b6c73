"""From a flow's text to its plan: read, bind, check. `build` then makes the graph."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail.checkpointers.runs import FlowText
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
from handrail.compiler.draft import Draft
from handrail.compiler.language.source import Source, Text
from handrail.compiler.language.yaml_tree import load
from handrail.compiler.python_files import PythonFiles, existing_file, shown_path
from handrail.compiler.read import read
from handrail.compiler.report import Problem, Report, TooMany
from handrail.compiler.secrets import withhold
from handrail.compiler.topology import Topology
from handrail.core.collector import collecting_rarely
from handrail.core.diagnostics import Diagnostic
from handrail.core.errors import FlowError, InputError
from handrail.nodes.plan import Plan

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
    secrets: dict[str, str] = field(repr=False)
    """What the placeholders in `text` stand for."""


def check(path: FlowPath, *, tools: Sequence[Any] = (), connect: bool = False) -> list[Diagnostic]:
    """Every error and warning in a flow. It needs no key, model or, unless `connect`, MCP server."""
    try:
        return compile_plan(path, tools, connect=connect).warnings
    except FlowError as error:
        return error.diagnostics


def compile_plan(
    path: FlowPath, tools: Sequence[Any] = (), stored: dict[str, str] | None = None, connect: bool = False
) -> Compiled:
    """With `stored`, those texts stand in for the flow files on disk."""
    if not isinstance(path, str | os.PathLike) or "\n" in str(path) or "\0" in str(path):
        raise InputError("a flow is named by the path of its file, not given as text")
    main = Path(os.path.normpath(Path(path).absolute()))
    compiler, plan = _Compiler(main, list(tools), stored, connect), None
    with suppress(TooMany), collecting_rarely():
        plan = compiler.flow(main, os.fspath(path), None)
    if plan is None or compiler.report.has_errors:
        raise FlowError(compiler.report.diagnostics)
    return Compiled(plan, FlowText(str(main), compiler.texts), compiler.report.diagnostics, compiler.secrets)


@dataclass
class _Compiler:
    main: Path
    tools: list[Any]
    stored: dict[str, str] | None
    connect: bool
    report: Report = field(default_factory=Report)
    texts: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    _open: list[Path] = field(default_factory=list)
    _done: dict[tuple[Any, ...], Plan | None] = field(default_factory=dict)

    def flow(self, path: Path, shown: str, caller: Draft | None) -> Plan | None:
        try:
            source = self._source(path, shown)
            reading = read(source, self.report)
        except Problem as problem:
            self.report.add(*problem.details)
            return None
        self.texts[self._name(path)] = withhold(source, reading.flow, self.secrets)
        python = PythonFiles(path.parent, self.report)
        draft = Draft(
            reading, self._name(path), path.parent, self.report, python, self._sub_flow, caller is not None
        )
        self._open.append(path)
        makers = bind(draft, caller, self.tools, self.connect)
        self._open.pop()
        topology = Topology(draft)
        if self.stored is not None:
            # It passed when its run started. Today's tools and checks must not strand that run.
            draft.report = Report(limit=None)
        for run_check in CHECKS + (CHECKS_OF_A_WHOLE_GRAPH if draft.is_graph_whole else ()):
            run_check(draft, topology)
        return make_plan(draft, makers, topology)

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.main.parent)).as_posix()

    def _source(self, path: Path, shown: str) -> Source:
        if self.stored is None:
            return load(path, shown)
        return Source(f"{shown} (as stored with the run)", self.stored[self._name(path)])

    def _sub_flow(self, caller: Draft, reference: Text) -> Plan | None:
        path = Path(os.path.normpath(caller.folder / reference))
        try:
            if self.stored is None:
                existing_file(caller.folder, reference, reference)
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
        key = (path, caller.limits, *caller.models.values())
        if key not in self._done:
            self._done[key] = self.flow(path, shown_path(path), caller)
        if plan := self._done[key]:
            caller.sub_flows.append(plan)
        return plan
