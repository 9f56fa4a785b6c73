"""Which parts of the flow as it is deployed now bind a run that began on an earlier text."""

from collections.abc import Callable
from typing import NamedTuple

from handrail.core.slots import nodes_along
from handrail.nodes.plan import Plan
from handrail.tools.tool import Rules, logical_name


class Binding(NamedTuple):
    homes: list[Plan]
    """The flows that now have what the run is at."""
    callers: list[Plan]
    """The flows around those, outermost first."""


def binding(
    root: Plan, file: str, path: str, has: Callable[[Plan], bool], uses: Callable[[Plan], bool]
) -> Binding:
    """A sub-flow is known by its file or by the step that calls it. Failing both, all that could be it count."""
    levels = flows_along(root, path)
    same_file = [plan for plan in root.family() if plan.file == file]
    in_place = [plan for plan in levels[-1] if plan in same_file] or levels[-1]
    homes = [plan for plan in [*in_place, *same_file] if has(plan)]
    if not any(map(uses, homes)):
        homes += filter(uses, root.family())
    homes = list({plan.file: plan for plan in homes or filter(has, root.family())}.values())
    files = {plan.file for plan in homes}
    around = (
        [plan for level in levels[:-1] for plan in level]
        if files <= {p.file for p in in_place}
        else root.family()
    )
    callers = (plan for plan in around if plan is root or any(inner.file in files for inner in plan.family()))
    return Binding(homes, [plan for plan in callers if plan.file not in files])


def flows_along(root: Plan, path: str) -> list[list[Plan]]:
    """For each level of a place in a run, the flows that the nodes with those names call."""
    levels = [[root]]
    for name in nodes_along(path):
        levels.append([inner for plan in levels[-1] if name in plan.nodes for inner in plan.called_by(name)])
    return levels


def tool_binding(root: Plan, file: str, path: str, full_name: str) -> Binding:
    name = logical_name(full_name)
    return binding(
        root, file, path, lambda plan: bool(rules_in(plan, full_name)), lambda plan: plan.uses(name)
    )


def rules_in(plan: Plan, full_name: str) -> Rules | None:
    entry = plan.registry.declared(full_name) or plan.registry.declared(logical_name(full_name))
    return entry.rules if entry else None


def tool_rules(found: Binding, full_name: str) -> list[tuple[Plan, Rules]]:
    guarding = [plan for plan in found.callers if logical_name(full_name) in plan.guarded]
    return [(plan, rules) for plan in [*found.homes, *guarding] if (rules := rules_in(plan, full_name))]
