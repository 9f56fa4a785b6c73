"""Who may make which decision. Whatever stands in for a guarded decision carries its guards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from handrail.core.graphs import reachable
from handrail.core.identity import ANONYMOUS
from handrail.core.slots import Part, nodes_along
from handrail.nodes import deployed
from handrail.nodes.deployed import Binding
from handrail.nodes.plan import Agent, Plan, Review
from handrail.storage.requests import RequestRecord
from handrail.tools.registry import RemoteTool
from handrail.tools.tool import Tool

_GO_AHEAD = ("approve", "edit", "retry", "done")


@dataclass(frozen=True)
class Decider:
    name: str = ANONYMOUS
    permissions: frozenset[str] = frozenset()
    is_signed_in: bool = False
    """A token of their own vouches for the name. Otherwise the caller is trusted, and says who decides."""
    is_named: bool = False


class Guarded(NamedTuple):
    """A review, or a step that writes."""

    plans: tuple[Plan, ...]
    """Its flow, last, after those around it."""
    approvers: tuple[str, ...]
    review: Review | None = None


@dataclass(frozen=True)
class Guards:
    approvers: dict[str, frozenset[str]]
    """By decision, the permissions that it needs."""
    not_for_own_user: frozenset[str]
    """The decisions that `self_approval` is about."""
    self_approval: bool | None

    def objection(self, decision: str, decider: Decider, user: str) -> str | None:
        """Why `self_approval` keeps this person from it, in a run of `user`'s."""
        if decision not in self.not_for_own_user or self.self_approval:
            return None
        if decider.is_signed_in:
            is_barred = decider.name == user
        elif self.needs_name(decision) and not (decider.is_named and decider.name.strip()):
            return "this flow has `self_approval: false`, so say who decides, with `by`"
        else:
            is_barred = (
                self.self_approval is False and decider.name.casefold().strip() == user.casefold().strip()
            )
        return (
            f"this flow does not let {decider.name} {decision} a request of their own run"
            if is_barred
            else None
        )

    def needs_name(self, decision: str) -> bool:
        return self.self_approval is False and decision in self.not_for_own_user


def guards_of(record: RequestRecord, plans: Sequence[Plan]) -> Guards:
    """By the request itself and by each of `plans`, of which the last is the flow as it is deployed now."""
    request, approvers, settings = record.request, set(record.request.approvers), []
    guarded = set(_GO_AHEAD) if request.kind != "fallback" else set()
    for root in plans:
        found, stands_for = _binding(root, record), list[Guarded]()
        if request.tool and record.origin:
            approvers.update(*(rules.approver for _, rules in deployed.tool_rules(found, record.origin[1])))
            if Part.all_in(record.slot)[-1].is_outside:
                stands_for = reviews_before(root, request.tool)
        else:
            homes = [plan for plan in found.homes if request.node in plan.nodes]
            stands_for = [
                each for plan in homes for each in guarded_in(plan, request.node, tuple(found.callers))
            ]
            if request.kind == "fallback":
                guarded |= {"answer", "retry"} if stands_for else set()
                places = [(plan, request.node) for plan in homes] + _places_around(root, record.slot)
                later = [each for plan, name in places for each in swayed_by(plan, name)]
                guarded |= {"answer"} if later else set()
                approvers.update(*(each.approvers for each in later))
        approvers.update(*(each.approvers for each in stands_for))
        chains = [(*found.callers, home) for home in found.homes] + [each.plans for each in stands_for]
        settings.append(_self_approval(chains or [(root,)]))
    needs_them = ("answer",) if request.kind == "fallback" else request.decisions
    return Guards(
        {each: frozenset(approvers if each in needs_them else ()) for each in request.decisions},
        frozenset(guarded),
        False if False in settings else settings[-1],
    )


def _binding(root: Plan, record: RequestRecord) -> Binding:
    file, name = record.origin or (root.file, "")
    if record.request.tool:
        return deployed.tool_binding(root, file, record.slot, name)

    def has_node(plan: Plan) -> bool:
        return name in plan.nodes and (
            record.request.kind != "review" or isinstance(plan.nodes[name], Review)
        )

    return deployed.binding(root, file, record.slot, has_node, has_node)


def _self_approval(chains: list[tuple[Plan, ...]]) -> bool | None:
    """A flow's setting covers the flows that it calls, and `false` anywhere wins."""
    if any(plan.self_approval is False for chain in chains for plan in chain):
        return False
    return all(any(plan.self_approval for plan in chain) for chain in chains) or None


def guarded_in(plan: Plan, name: str, callers: tuple[Plan, ...] = ()) -> Iterator[Guarded]:
    """Those that a node's result may rest on. An agent's is only its model's word."""
    node = plan.worker(name)
    if isinstance(node, Agent):
        return
    homes = [
        (plan, [node]),
        *((inner, inner.workers()) for flow in plan.called_by(name) for inner in flow.family()),
    ]
    for home, nodes in homes:
        chain = (*callers, plan) if home is plan else (*callers, plan, home)
        for each in nodes:
            if isinstance(each, Review):
                yield Guarded(chain, (each.approver,) if each.approver else (), each)
            elif not isinstance(each, Agent):
                for tool in (tool for tool in home.tools_of(each) if tool.rules.may_need_person):
                    rules = deployed.tool_rules(Binding([home], list(chain[:-1])), tool.full_name)
                    yield Guarded(chain, tuple(name for _, own in rules for name in own.approver))


def _reviews_in(plan: Plan, name: str) -> list[Guarded]:
    return [each for each in guarded_in(plan, name) if each.review]


def _places_around(root: Plan, path: str) -> list[tuple[Plan, str]]:
    levels = zip(deployed.flows_along(root, path), nodes_along(path), strict=False)
    return [(plan, name) for level, name in levels for plan in level if name in plan.nodes]


def swayed_by(plan: Plan, name: str) -> Iterator[Guarded]:
    """The later reviews and tools whose guards an answer for the node could get round.

    A review that no write can avoid still decides for itself, so its approver is left out.
    """
    for later in reachable(plan.following(name), plan.following):
        for each in _reviews_in(plan, later):
            is_certain = each.review is plan.nodes[later] and not _writes_without(plan, name, later)
            yield each._replace(approvers=()) if is_certain else each
        for tool in _tools_under(plan, later):
            rules = deployed.rules_in(plan, tool.full_name)
            if rules and any(path[0] == name for path in rules.reads):
                yield Guarded((plan,), (*rules.approver, *tool.rules.approver))


def _tools_under(plan: Plan, name: str) -> list[Tool | RemoteTool]:
    flows = (inner for flow in plan.called_by(name) for inner in flow.family())
    inside = (tool for flow in flows for node in flow.workers() for tool in flow.tools_of(node))
    return [*plan.tools_of(plan.worker(name)), *inside]


def _writes_without(plan: Plan, start: str, avoided: str) -> bool:
    others = reachable(plan.following(start), lambda name: () if name == avoided else plan.following(name))
    return any(tool.rules.writes for name in others for tool in _tools_under(plan, name))


def reviews_before(plan: Plan, tool: str) -> list[Guarded]:
    """The reviews that a direct call of the tool would skip.

    A write counts if any node that has it comes after a review, and a read if all of them do.
    """
    by_node: dict[str, list[Guarded]] = {
        node.name: [] for node in plan.workers() if plan.has_tool(node, tool)
    }
    for name in plan.nodes:
        if reviews := _reviews_in(plan, name):
            for node in by_node.keys() & reachable(plan.following(name), plan.following):
                if _is_reached_without(
                    plan, name, node
                ):  # or else the node comes first, and is only looped back to
                    by_node[node] += reviews
    rules = deployed.rules_in(plan, tool)
    if rules and not rules.writes and not all(by_node.values()):
        return []
    return [each for reviews in by_node.values() for each in reviews]


def _is_reached_without(plan: Plan, target: str, avoided: str) -> bool:
    return target in reachable(plan.start, lambda name: () if name == avoided else plan.following(name))
