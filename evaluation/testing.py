"""`handrail test`: playing a flow's scenarios, and holding each run against what it expects."""

import difflib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail.compiler.passes import Compiled, compile_plan
from handrail.core.data import canonical
from handrail.core.errors import HandrailError
from handrail.evaluation.files import read_scenarios
from handrail.evaluation.names import flow_for
from handrail.evaluation.playing import play
from handrail.evaluation.scenarios import Expected, Scenario, fits
from handrail.evaluation.stand_ins import NO_TURN
from handrail.evaluation.trace import Happening, Trace
from handrail.nodes.plan import Join
from handrail.nodes.scope import as_text


@dataclass(frozen=True)
class Result:
    name: str
    seconds: float
    failure: str | None


@dataclass
class Suite:
    """One scenario file."""

    path: Path
    compiled: Compiled
    scenarios: list[Scenario]
    results: list[Result] = field(default_factory=list)
    _routes_taken: set[tuple[str, str, int]] = field(default_factory=set)

    @classmethod
    def load(cls, path: Path) -> "Suite":
        compiled = compile_plan(flow_for(path))
        return cls(path, compiled, read_scenarios(path, compiled.plan))

    async def run(self, scenario: Scenario) -> Result:
        began, failure = time.perf_counter(), None
        try:
            played = await play(self.compiled, scenario, "as written")
        except HandrailError as error:
            failure = str(error)
        else:
            self._routes_taken |= played.stand_ins.routes_taken
            messages = (each.entry["message"] for each in played.trace.of("failure"))
            problems = [
                *(message for message in messages if message.endswith(NO_TURN)),
                *played.problems,
                *(_unknown_tools(played.trace) if scenario.expect.refused is None else ()),
                *(f"nobody was asked for the decision '{answer.decision}'" for answer in played.unused),
                *differences(scenario.expect, played.trace),
            ]
            if problems:
                failure = "\n".join([*problems, "what happened:", *_indented(played.trace.story())])
        self.results.append(Result(scenario.name, time.perf_counter() - began, failure))
        return self.results[-1]

    def routes(self) -> dict[str, bool]:
        """Each route that was written, and whether a scenario took it."""
        found = {}
        for plan in self.compiled.plan.family():
            file = "" if plan is self.compiled.plan else f"{plan.file}: "
            for source, routes in plan.routes.items():
                for index, route in enumerate(routes):
                    if not any(isinstance(plan.nodes[target], Join) for target in route.targets):
                        when = f" when {route.condition.text}" if route.condition else ""
                        text = f"{file}{source} -> {', '.join(route.targets) or 'end'}{when}"
                        found[text] = (plan.file, source, index) in self._routes_taken
        return found


def _unknown_tools(trace: Trace) -> Iterator[str]:
    """Most likely a slip in the script, which would otherwise pass for a call that was never made."""
    return (
        f"{each.node} has no tool named {each.entry['unknown']}"
        for each in trace.of("call")
        if "unknown" in each.entry
    )


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def observed(trace: Trace) -> dict[str, Any]:
    """The run, in the terms of `expect`."""

    def calls(which: Iterable[Happening]) -> list[dict[str, Any]]:
        return [{each.entry["tool"] or each.entry["unknown"]: each.entry.get("args")} for each in which]

    asked = (each.entry["record"].request for each in trace.of("request"))
    return {
        "status": trace.run.status.value,
        "path": [each.node for each in trace.of("visit") if not each.is_inner],
        "calls": calls(each for each in trace.happenings if each.has_run),
        "refused": calls(each for each in trace.happenings if each.is_refusal),
        "asked": [request.tool or request.node for request in asked],
        "output": trace.run.output,
    }


def call_fits(expected: dict[str, Any], found: dict[str, Any]) -> bool:
    return all(name in found and (args is None or fits(args, found[name])) for name, args in expected.items())


def differences(expect: Expected, trace: Trace) -> Iterator[str]:
    found, run = observed(trace), trace.run
    if run.status != expect.status:
        yield f"status: expected {expect.status}, found {run.status}" + (
            f" ({run.error})" if run.error else ""
        )
    if expect.error is not None and expect.error not in (run.error or ""):
        yield f"error: expected it to hold {expect.error!r}, found {run.error!r}"
    if "output" in expect.model_fields_set and not (
        fits(expect.output, run.output) or as_text(expect.output) == run.output
    ):
        yield f"output:\n  - {canonical(expect.output)}\n  + {canonical(run.output)}"
    for key in ("path", "calls", "refused", "asked"):
        wanted, same = getattr(expect, key), call_fits if key in ("calls", "refused") else fits
        if wanted is not None and not (len(wanted) == len(found[key]) and all(map(same, wanted, found[key]))):
            yield "\n".join([f"{key} (- expected, + found):", *_indented(_diff(wanted, found[key], same))])


def _diff(wanted: list[Any], found: list[Any], same: Any) -> Iterator[str]:
    # What fits an expectation is shown as that expectation, so that only real differences stand out.
    shown = [next((want for want in wanted if same(want, each)), each) for each in found]
    before, after = (
        [e if isinstance(e, str) else describe_call(e) for e in side] for side in (wanted, shown)
    )
    lines = difflib.ndiff(before, after)
    return (line for line in lines if not line.startswith("?"))


def describe_call(call: dict[str, Any]) -> str:
    return "".join(name if args is None else f"{name} {canonical(args)}" for name, args in call.items())
