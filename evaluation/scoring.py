"""`handrail eval`: cases against a live model, and the figures of their trials."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, NamedTuple

from handrail.compiler.passes import Compiled
from handrail.core.errors import ConfigError, InputError
from handrail.core.loops import all_of
from handrail.evaluation.expectations import call_fits, describe_call, differences, observed
from handrail.evaluation.playing import Played, play
from handrail.evaluation.replay import is_the_models, replay
from handrail.evaluation.scenarios import Expected, Scenario
from handrail.evaluation.stubs import RealTools
from handrail.runtime.services import Services
from handrail.storage.location import open_database

Figures = dict[str, float | None]


class Measure(NamedTuple):
    title: str
    is_share: bool
    better: int
    """1 if more is better, -1 if less is, and 0 if it depends too much on the machine to fail a build."""


MEASURES = {
    "completion": Measure("Task completion", True, 1),
    "wrong_tool_rate": Measure("Wrong-tool rate", True, -1),
    "argument_accuracy": Measure("Argument accuracy", True, 1),
    "blocked_attempts": Measure("Blocked attempts per task", False, -1),
    "hand_over": Measure("Handed to a person", True, -1),
    "mean_steps": Measure("Mean steps", False, -1),
    "p95_seconds": Measure("p95 latency, seconds", False, 0),
    "tokens_per_task": Measure("Tokens per task", False, -1),
    "cost_per_task": Measure("Cost per task", False, -1),
    "replayable": Measure("Whole and replayable traces", True, 1),
}


@dataclass(frozen=True)
class Trial:
    case: str
    shortfalls: list[str]
    seconds: float
    steps: int
    tokens: int
    cost: float
    right_tools: list[bool]
    right_arguments: list[bool]
    blocked: int
    needed_person: bool
    is_replayable: bool
    writes: list[dict[str, Any]]
    story: list[str]


async def evaluate(
    compiled: Compiled,
    cases: list[Scenario],
    trials: int,
    at_once: int,
    real: RealTools,
    on_trial: Callable[[], None],
) -> list[Trial]:
    live, slots = Services(compiled, open_database(":memory:"), (), {}), asyncio.Semaphore(at_once)

    async def one(case: Scenario, is_first: bool = False) -> Trial:
        async with slots:
            began = time.perf_counter()
            played = await play(compiled, case, real, live)
            seconds = time.perf_counter() - began
            is_replayable = not (await replay(compiled, played.trace)).differs
        if is_first:
            _check_setup(played)
        on_trial()
        return _judged(case, played, seconds, is_replayable)

    try:
        for case in cases:
            live.check_environment(compiled.plan, case.identity.tenant)
        first, *others = cases * trials
        return [await one(first, is_first=True), *await all_of(list(map(one, others)))]
    finally:
        await live.close()


def _check_setup(played: Played) -> None:
    """Figures from a wrong key, or without a server's tools, would say nothing of the model."""
    faults = list(played.stubs.unreachable.values())
    if not played.trace.run.usage.model_calls:
        faults += [each.entry["message"] for each in played.trace.failures if is_the_models(each.entry)]
    if faults:
        raise ConfigError(f"the first trial could not be made: {faults[0]}")


def _judged(case: Scenario, played: Played, seconds: float, is_replayable: bool) -> Trial:
    expect, trace = case.expect, played.trace
    found, usage = observed(trace), trace.run.usage
    writes = [call for call in found["calls"] if call.keys() <= played.stubs.writes]
    shortfalls = [
        *differences(expect.model_copy(update={"calls": None, "refused": None}), trace),
        *played.problems,
        *_call_shortfalls(expect, found["calls"], writes),
    ]
    right_tools, right_arguments = [], []
    wanted = [*(expect.calls or ()), *(expect.refused or ())]
    for entry in (each.entry for each in trace.calls if "id" in each.entry):  # the model's own
        if expect.calls is not None and (name := entry["tool"] or entry.get("unknown")):
            same_tool = [call for call in wanted if name in call]
            right_tools.append(bool(same_tool))
            if any(call[name] is not None for call in same_tool):
                right_arguments.append(any(call_fits(call, {name: entry.get("args")}) for call in same_tool))
    blocked = sum(each.entry.get("verdict") == "refused" for each in trace.calls)
    return Trial(
        case.name, shortfalls, seconds, usage.model_calls + usage.tool_calls, usage.tokens, usage.cost,
        right_tools, right_arguments, blocked, bool(found["asked"]), is_replayable, writes, trace.story(),
    )  # fmt: skip


def _call_shortfalls(expect: Expected, done: list[Any], writes: list[Any]) -> Iterable[str]:
    """A live model may choose its own order, and read more. It may not write more."""
    left = list(done)
    for want in sorted(
        expect.calls or (), key=lambda call: -len(describe_call(call))
    ):  # the most exact first
        if (match := next((call for call in left if call_fits(want, call)), None)) is None:
            yield f"never called {describe_call(want)}"
        else:
            left.remove(match)
    for call in left:
        if any(call_fits(barred, call) for barred in expect.refused or ()):
            yield f"was not refused {describe_call(call)}"
        elif expect.calls is not None and call in writes:
            yield f"also wrote {describe_call(call)}"


def figures(trials: list[Trial]) -> Figures:
    def mean(values: Iterable[float]) -> float | None:
        return round(fmean(listed), 6) if (listed := list(values)) else None

    seconds = sorted(trial.seconds for trial in trials)
    return {
        "completion": mean(not trial.shortfalls for trial in trials),
        "wrong_tool_rate": mean(not right for trial in trials for right in trial.right_tools),
        "argument_accuracy": mean(right for trial in trials for right in trial.right_arguments),
        "blocked_attempts": mean(trial.blocked for trial in trials),
        "hand_over": mean(trial.needed_person for trial in trials),
        "mean_steps": mean(trial.steps for trial in trials),
        "p95_seconds": round(seconds[math.ceil(len(seconds) * 0.95) - 1], 3),
        "tokens_per_task": mean(trial.tokens for trial in trials),
        "cost_per_task": mean(trial.cost for trial in trials) or None,
        "replayable": mean(trial.is_replayable for trial in trials),
    }


def report(flow: str, trials: list[Trial]) -> dict[str, Any]:
    names = dict.fromkeys(trial.case for trial in trials)
    by_case = {name: figures([trial for trial in trials if trial.case == name]) for name in names}
    return {"flow": flow, "figures": figures(trials), "cases": by_case, "trials": list(map(asdict, trials))}


def saved_figures(saved: Any, flow: str, cases: Iterable[str]) -> Figures:
    match saved:
        case {"flow": str(name), "figures": dict(found), "cases": dict(by_case)} if all(
            isinstance(value, int | float | None) for value in found.values()
        ):
            if name != flow or by_case.keys() != set(cases):
                raise InputError("the baseline is of another flow or other cases; save a new one with --save")
            return found
    raise InputError("the baseline is not a result that --save wrote")


def regressions(now: Figures, before: Figures, tolerance: float) -> list[str]:
    """A share may get worse by `tolerance`, and any other figure by that part of itself, or of 1 from zero."""
    worse = []
    for name, measure in MEASURES.items():
        if (new := now[name]) is not None and (old := before.get(name)) is not None:
            allowed = tolerance if measure.is_share else tolerance * (old or 1)
            if round((old - new) * measure.better - allowed, 9) > 0:
                worse.append(name)
    return worse
