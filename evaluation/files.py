"""Finding and reading scenario files. A mistake in one is reported as a flow's is, with its place."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from handrail.compiler.language.source import Map, Seq, Span, Text, typed
from handrail.compiler.language.yaml_tree import load, parse
from handrail.compiler.report import Problem, Report, TooMany
from handrail.core.errors import FlowError, InputError
from handrail.core.text import suggest
from handrail.evaluation.names import TESTS, beside, holds_scenarios
from handrail.evaluation.scenarios import Answer, Expected, Scenario, Stub, Turn
from handrail.nodes.plan import Agent, Each, Plan
from handrail.runtime.inputs import checked_input

_SHAPE = "a scenario file has `scenarios:`, which is a list, and may have `defaults:`"
_KEYS_UNDER: dict[str, type[BaseModel]] = {"model": Turn, "tools": Stub, "people": Answer, "expect": Expected}
_DATA_KEYS = ("input", "claims", "already", "calls", "refused", "result", "args", "data", "value", "output")
_MERGED = ("model", "tools", "expect")


def find_tests(paths: Iterable[str]) -> Iterator[Path]:
    """Each path is a folder to search, a flow, or its scenario file."""
    for path in map(Path, paths):
        if path.is_dir():
            for folder, inner, names in os.walk(path):
                inner[:] = sorted(name for name in inner if name[0] != "." and name != "node_modules")
                yield from filter(holds_scenarios, (Path(folder, name) for name in sorted(names)))
        elif path.is_file():
            yield path if path.stem.endswith(TESTS) else beside(path, TESTS)
        else:
            raise InputError(f"there is no file or folder {path}")


def read_scenarios(path: Path, plan: Plan) -> list[Scenario]:
    report, scenarios = Report(), list[Scenario]()
    try:
        source = load(path, str(path))
    except Problem as problem:
        report.add(*problem.details)
        raise FlowError(report.diagnostics) from None
    with suppress(TooMany):
        try:
            for entry in _entries(parse(source, report), Span(source, 0, 1)):
                if scenario := _validated(entry, plan, report):
                    _check_names(scenario, entry, plan, report)
                    if any(other.name == scenario.name for other in scenarios):
                        report.add(
                            entry["name"], "duplicate-name", "an earlier scenario has this name", "rename one"
                        )
                    scenarios.append(scenario)
        except Problem as problem:
            report.add(*problem.details)
    if report.has_errors:
        raise FlowError(report.diagnostics)
    return scenarios


def _entries(top: Any, start: Span) -> Iterator[Map]:
    if not (isinstance(top, Map) and isinstance(top.get("scenarios"), Seq) and top["scenarios"]):
        raise Problem(start, "missing-key", "there are no scenarios here", _SHAPE)
    for key in top:
        if key not in ("scenarios", "defaults") and not key.startswith("x-"):
            raise Problem(key, "unknown-key", f"unknown key '{key}'", _SHAPE)
    defaults = top.get("defaults") or Map()
    for own in [defaults, *top["scenarios"]]:
        if not isinstance(own, Map):
            raise Problem(own or top.key("scenarios"), "bad-value", "this is not a map of keys", _SHAPE)
    for own in top["scenarios"]:
        entry = _over(defaults, own)
        for key in _MERGED:
            if isinstance(defaults.get(key), Map) and isinstance(own.get(key), Map):
                entry[key] = _over(defaults[key], own[key])
        yield entry


def _over(under: Map, own: Map) -> Map:
    merged = Map(own | {key: value for key, value in under.items() if key not in own})
    merged.span = own.span
    return merged


def _typed(node: Any, key: str = "") -> Any:
    """`say: 1.50` stays as it was typed. Under the keys that hold data, numbers are numbers."""
    if key in _DATA_KEYS:
        return typed(node)
    if isinstance(node, Map):
        return {
            str(name): _typed(item, "" if key in ("model", "tools") else name) for name, item in node.items()
        }
    return list(map(_typed, node)) if isinstance(node, Seq) else None if node is None else str(node)


def _validated(entry: Map, plan: Plan, report: Report) -> Scenario | None:
    values = _typed(entry)
    if plan.input is None and isinstance(entry.get("input"), Text):
        values["input"] = str(entry["input"])
    try:
        return Scenario.model_validate(values)
    except ValidationError as error:
        for issue in error.errors():
            *above, last = issue["loc"] or ("",)
            if issue["type"] == "extra_forbidden":
                fields = _KEYS_UNDER.get(str(above[0]) if above else "", Scenario).model_fields
                hint = suggest(
                    str(last), [info.alias or name for name, info in fields.items()], "the keys are"
                )
                report.add(_place(entry, issue["loc"], True), "unknown-key", f"unknown key '{last}'", hint)
            elif issue["type"] == "missing":
                report.add(_place(entry, above), "missing-key", f"'{last}' is missing", "add it")
            else:
                message = issue["msg"].removeprefix("Value error, ")
                hint = f"this is {'.'.join(map(str, issue['loc']))}"
                report.add(_place(entry, issue["loc"]), "bad-value", message[0].lower() + message[1:], hint)
    return None


def _place(node: Any, path: Iterable[Any], at_key: bool = False) -> Any:
    """As far as the path goes in what was written, where one entry may stand for a list."""
    key = None
    for part in path:
        if isinstance(node, Map) and part in node:
            key, node = node.key(part), node[part] or node.key(part)
        elif isinstance(node, Seq) and isinstance(part, int) and node[part]:
            node = node[part]
    return key if at_key and key else node


def _check_names(scenario: Scenario, entry: Map, plan: Plan, report: Report) -> None:
    """A misspelt name would leave a tool unstubbed, or an expectation that can never hold."""
    family = plan.family()
    agents = [node.name for member in family for node in member.workers() if isinstance(node, Agent)]
    tools = [name for member in family for name in member.registry.names()]
    for label in scenario.model:
        if re.sub(r"(\[\d+\])+$", "", label) not in agents:
            hint = suggest(label, agents, "the agents are")
            report.add(entry["model"].key(label), "unknown-node", f"there is no agent '{label}'", hint)
    repeated = [node.name for member in family for node in member.nodes.values() if isinstance(node, Each)]
    for label in (label for label in scenario.model if label.endswith("]") and not repeated):
        report.add(
            entry["model"].key(label), "unknown-node", "this flow has no for_each", "leave the index out"
        )
    named: list[tuple[str, tuple[Any, ...]]] = [(name, ("tools", name)) for name in scenario.tools]
    for path, calls in [(("already",), scenario.already), (("expect", "calls"), scenario.expect.calls)]:
        named += [(name, (*path, index)) for index, call in enumerate(calls or ()) for name in call]
    for name, place in named:
        if name not in tools and not any(member.registry.wildcard_for(name) for member in family):
            where = _place(entry, place, place[0] == "tools")
            report.add(
                where, "unknown-tool", f"there is no tool '{name}'", suggest(name, tools, "the tools are")
            )
    try:
        checked_input(plan, scenario.input), scenario.identity
    except InputError as error:
        report.add(
            entry["input"] or entry, "bad-value", str(error), "correct the scenario's input or identity"
        )
