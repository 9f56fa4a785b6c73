"""Checking a person's decision before it is recorded. One that is refused leaves its request open."""

from collections.abc import Iterable
from typing import Any

from handrail.checkpointers import requests
from handrail.checkpointers.requests import RequestRecord
from handrail.checkpointers.runs import RunRecord
from handrail.core.data import digest, plain
from handrail.core.errors import ConfigError, InputError, PermissionDeniedError
from handrail.core.identity import Identity
from handrail.core.text import listing
from handrail.nodes.plan import Agent, Each, Plan
from handrail.nodes.shapes import Mismatch, Shape
from handrail.nodes.tools.tool import Unavailable

_NEEDS_VALUE = {"edit": "the arguments to change, as a JSON object", "answer": "the answer"}


async def checked_value(
    plans: tuple[Plan, Plan],
    run: RunRecord,
    record: RequestRecord,
    decision: str,
    value: Any,
    decider: Identity,
) -> Any:
    """The value to store with the decision. `plans` are the run's own flow and the one deployed now."""
    request = record.request
    if record.decision:
        raise requests.already_closed(record)
    if decision not in request.decisions:
        raise InputError(
            f"'{decision}' does not answer this {request.kind} request; use {listing(request.decisions)}"
        )
    if lacking := approvers(record, plans[1]) - decider.permissions:
        raise PermissionDeniedError(
            f"deciding request {record.id} needs the permission {listing(sorted(lacking))}"
        )
    if decision not in open_to(decider.user, plans, run, record):
        raise PermissionDeniedError(
            f"this flow does not let {decider.user} approve a request of their own run"
        )
    if decision in _NEEDS_VALUE and (value is None or (decision == "edit" and not isinstance(value, dict))):
        raise InputError(f"'{decision}' needs a value: {_NEEDS_VALUE[decision]}")
    if value is not None and request.kind == "approval" and decision == "approve":
        raise InputError("'approve' takes no value; to change the arguments, use 'edit'")
    try:
        value, shape = plain(value, exact=True), await shape_for(plans[0], run, record, decision)
        if shape and decision == "edit":
            return _edited(record, value, shape)
        return shape.check(value).plain if shape else value
    except ValueError as mismatch:
        raise InputError(f"the value does not fit {request.tool or request.node}: {mismatch}") from None


def open_to(user: str, plans: Iterable[Plan], run: RunRecord, record: RequestRecord) -> list[str]:
    """The request's decisions, less those that `self_approval: false` keeps from the run's own user."""
    file = record.origin and record.origin[0]
    is_barred = user == run.identity.user and any(
        not plan.self_approval and (plan is root or any(inner.file == file for inner in plan.family()))
        for root in plans
        for plan in root.family()
    )
    return [each for each in record.request.decisions if not (is_barred and each in ("approve", "edit"))]


def approvers(record: RequestRecord, deployed: Plan) -> set[str]:
    needed, (file, name) = set(record.request.approvers), record.origin or ("", "")
    for plan in deployed.family() if record.request.tool else ():
        is_caller = record.request.tool in plan.guarded and any(inner.file == file for inner in plan.family())
        if (
            (plan.file == file or is_caller)
            and (tool := plan.registry.declared(name))
            and tool.rules.approver
        ):
            needed.add(tool.rules.approver)
    return needed


def _edited(record: RequestRecord, changes: dict[str, Any], shape: Shape) -> dict[str, Any]:
    shown = record.request.args or {}
    changes = {
        name: value
        for name, value in changes.items()
        if name not in shown or digest(value) != digest(shown[name])
    }
    edited: dict[str, Any] = record.proposed | changes
    would_run = shape.check(plain(edited)).plain
    for name, typed in changes.items():
        # The person saw validated values, and cannot know that validation scales them.
        if {type(typed), type(would_run.get(name))} <= {int, float} and typed != would_run[name]:
            raise Mismatch(
                f"the tool would turn {name} from {typed} into {would_run[name]}; reject the call instead"
            )
    return edited


async def shape_for(plan: Plan, run: RunRecord, record: RequestRecord, decision: str) -> Shape | None:
    if record.origin is None:
        return None
    file, name = record.origin
    home = next(member for member in plan.family() if member.file == file)
    if decision == "edit":
        try:
            return (await home.registry.find(name, run.identity.tenant)).arguments
        except Unavailable as error:
            raise ConfigError(f"the edit cannot be checked: {error}") from error
    if decision == "answer" and record.request.kind == "fallback":
        node = home.nodes[name]
        if isinstance(node, Each) and record.slot.count(f"{name}#") > 1:  # it is one item that asks
            node = node.body.nodes[name]
        return node.output if isinstance(node, Agent) else None
    return None
