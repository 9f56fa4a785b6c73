"""Checking a person's decision before it is recorded. One that is refused leaves its request open."""

from collections.abc import Iterable
from typing import Any

from handrail.checkpointers import requests
from handrail.checkpointers.requests import RequestRecord
from handrail.checkpointers.runs import RunRecord
from handrail.core.data import plain
from handrail.core.errors import ConfigError, InputError, NotFoundError, PermissionDeniedError
from handrail.core.identity import ANONYMOUS, checked_id, permission_set
from handrail.core.text import listing
from handrail.nodes.context import ActiveRun
from handrail.nodes.plan import Agent, Each, Plan
from handrail.nodes.shapes import Mismatch, Shape
from handrail.nodes.tools.tool import Unavailable

_NEEDS_VALUE = {"edit": "the arguments to change, as a JSON object", "answer": "the answer"}


async def checked_value(
    plan: Plan, run: RunRecord, record: RequestRecord, decision: str, value: Any, permissions: Iterable[str]
) -> Any:
    """The value to store with the decision."""
    request = record.request
    if record.decision:
        raise requests.already_closed(record)
    if decision not in request.decisions:
        raise InputError(
            f"'{decision}' does not answer this {request.kind} request; use {listing(request.decisions)}"
        )
    if request.approver and request.approver not in permission_set(permissions):
        raise PermissionDeniedError(f"deciding request {record.id} needs the permission '{request.approver}'")
    if decision in _NEEDS_VALUE and (value is None or (decision == "edit" and not isinstance(value, dict))):
        raise InputError(f"'{decision}' needs a value: {_NEEDS_VALUE[decision]}")
    if value is not None and request.kind == "approval" and decision == "approve":
        raise InputError("'approve' takes no value; to change the arguments, use 'edit'")
    try:
        value = plain(value, finite=True)
        if decision == "edit":
            value = (request.args or {}) | value
        if shape := await _shape_for(plan, run, record, decision):
            checked = shape.check(plain(value))
            return value if decision == "edit" else checked.plain
    except (Mismatch, ValueError) as mismatch:
        raise InputError(f"the value does not fit {request.tool or request.node}: {mismatch}") from None
    return value


async def _shape_for(plan: Plan, run: RunRecord, record: RequestRecord, decision: str) -> Shape | None:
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


async def decide_in_graph(run: ActiveRun, answer: Any) -> None:
    """A resume value names its request, so that sending it again cannot answer a later one."""
    if not (
        isinstance(answer, dict)
        and all(isinstance(answer.get(key), str) for key in ("request_id", "decision"))
    ):
        raise InputError('resume with {"request_id": ..., "decision": ...}, and optionally "value" and "by"')
    database, request_id = run.services.database, checked_id("request id", answer["request_id"])
    record = await database.read(requests.get, request_id)
    if record.run_key != run.record.key:
        raise NotFoundError(f"there is no request '{request_id}'")
    value = await checked_value(run.plan, run.record, record, answer["decision"], answer.get("value"), ())
    by = checked_id("name", answer.get("by", ANONYMOUS))
    await database.write(requests.decide, request_id, answer["decision"], value, by)
