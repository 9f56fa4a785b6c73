"""`handrail test`: playing a file's scenarios, and counting the routes that they take."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from handrail.compiler.passes import Compiled, compile_plan
from handrail.core.errors import HandrailError
from handrail.evaluation.expectations import differences, indented
from handrail.evaluation.files import read_scenarios
from handrail.evaluation.names import flow_for
from handrail.evaluation.playing import play
from handrail.evaluation.scenarios import Scenario
from handrail.evaluation.trace import Trace
from handrail.nodes.plan import Join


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
            self._routes_taken |= played.stubs.routes_taken
            problems = [
                *(each.entry["message"] for each in played.trace.failures if each.lacks_turn),
                *played.problems,
                *(_unknown_tools(played.trace) if scenario.expect.refused is None else ()),
                *(f"nobody was asked for the decision '{answer.decision}'" for answer in played.unused),
                *differences(scenario.expect, played.trace),
            ]
            if problems:
                failure = "\n".join([*problems, "what happened:", *indented(played.trace.story())])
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
        for each in trace.calls
        if "unknown" in each.entry
    )
