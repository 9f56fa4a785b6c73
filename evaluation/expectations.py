"""Holding a run against a scenario's `expect`."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any

from handrail.core.data import canonical
from handrail.core.expressions import as_text
from handrail.evaluation.scenarios import Expected, fits
from handrail.evaluation.trace import Happening, Trace
from handrail.nodes.log import CallEntry


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def observed(trace: Trace) -> dict[str, Any]:
    """The run, in the terms of `expect`."""

    def calls(which: Iterable[Happening[CallEntry]]) -> list[dict[str, Any]]:
        return [{each.entry["tool"] or each.entry["unknown"]: each.entry.get("args")} for each in which]

    asked = (each.entry["record"].request for each in trace.requests)
    return {
        "status": trace.run.status.value,
        "path": [each.node for each in trace.visits if not each.is_inner],
        "calls": calls(each for each in trace.calls if each.has_run),
        "refused": calls(each for each in trace.calls if each.is_refusal),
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
            yield "\n".join([f"{key} (- expected, + found):", *indented(_diff(wanted, found[key], same))])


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
