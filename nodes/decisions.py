"""Checking a person's decision before it is recorded. One that is refused leaves its request open."""

from typing import Any

from handrail.core.data import digest, plain
from handrail.core.errors import ConfigError, ConflictError, InputError, PermissionDeniedError
from handrail.core.runs import FINAL
from handrail.core.slots import Part
from handrail.core.text import listing
from handrail.nodes.guards import Decider, guards_of
from handrail.nodes.plan import Agent, Each, Plan, Review
from handrail.storage import requests
from handrail.storage.requests import RequestRecord
from handrail.storage.runs import RunRecord
from handrail.tools.tool import Unavailable
from handrail.tools.validation import Mismatch, SchemaShape, Shape

_NEEDS_VALUE = {"edit": "the arguments to change, as a JSON object", "answer": "the answer"}
_REVIEW_RESULT = SchemaShape(
    {
        "type": "object",
        "properties": {"decision": {"type": "string", "enum": ["approve", "reject"]}, "comment": {}},
        "required": ["decision"],
    },
    drop_unknown=True,
)


async def checked_value(
    plans: tuple[Plan, Plan],
    run: RunRecord,
    record: RequestRecord,
    decision: str,
    value: Any,
    decider: Decider,
) -> Any:
    """The value to store with the decision. `plans` are the run's own flow and the one deployed now."""
    request = record.request
    if record.decision:
        raise requests.already_closed(record)
    if decision not in request.decisions:
        raise InputError(
            f"'{decision}' does not answer this {request.kind} request; use {listing(request.decisions)}"
        )
    guards = guards_of(record, plans)
    if lacking := guards.approvers[decision] - decider.permissions:
        raise PermissionDeniedError(
            f"deciding request {record.id} needs the permission {listing(sorted(lacking))}"
        )
    if objection := guards.objection(decision, decider, run.identity.user):
        raise PermissionDeniedError(objection)
    refuse_if_too_late(run, decision)
    if decision in _NEEDS_VALUE and (value is None or (decision == "edit" and not isinstance(value, dict))):
        raise InputError(f"'{decision}' needs a value: {_NEEDS_VALUE[decision]}")
    if value is not None and request.kind == "approval" and decision == "approve":
        raise InputError("'approve' takes no value; to change the arguments, use 'edit'")
    try:
        value, shape = plain(value, exact=True), await shape_for(plans[0], run, record, decision)
        if shape and decision == "edit":
            return _edited(record, value, shape)
        if shape is _REVIEW_RESULT:
            return {"decision": None, "by": decider.name, "comment": None} | _REVIEW_RESULT.check(value).plain
        return shape.check(value).plain if shape else value
    except ValueError as mismatch:
        raise InputError(f"the value does not fit {request.tool or request.node}: {mismatch}") from None


def refuse_if_too_late(run: RunRecord, decision: str) -> None:
    if run.status in FINAL and decision == "retry":
        raise ConflictError(f"run {run.id} is {run.status}, so nothing is sent again; answer done or abort")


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


def _is_for_one_item(record: RequestRecord) -> bool:
    *around, _ = Part.all_in(record.slot)
    return bool(around) and around[-1].item is not None


async def shape_for(plan: Plan, run: RunRecord, record: RequestRecord, decision: str) -> Shape | None:
    if record.origin is None:
        return None
    file, name = record.origin
    # The main flow goes by the name that its file has now.
    home = next((member for member in plan.family() if member.file == file), plan)
    if decision == "edit":
        try:
            return (await home.registry.find(name, run.identity.tenant)).arguments
        except Unavailable as error:
            raise ConfigError(f"the edit cannot be checked: {error}") from error
    if decision == "answer" and record.request.kind == "fallback":
        node = home.nodes[name]
        if isinstance(node, Each) and _is_for_one_item(record):
            node = node.body.nodes[name]
        return (
            node.output if isinstance(node, Agent) else _REVIEW_RESULT if isinstance(node, Review) else None
        )
    return None
