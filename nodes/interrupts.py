"""Waiting for people inside a graph: what an interrupt shows, and how a resume value is read."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from handrail.core.data import digest, plain, to_utf8
from handrail.core.errors import HandrailError, InputError, NotFoundError
from handrail.core.identity import ANONYMOUS, checked_id
from handrail.core.runs import Request
from handrail.nodes.context import ActiveRun, Answerer
from handrail.nodes.decisions import checked_value
from handrail.nodes.guards import Decider
from handrail.storage import requests
from handrail.storage.database import Transaction
from handrail.storage.requests import RequestRecord


class _Answer(NamedTuple):
    request_id: str
    decision: str
    value: Any
    by: str | None


async def wait_for_an_answer(run: ActiveRun, request_ids: list[str], answerer: Answerer | None) -> None:
    """The database says what was decided. A resume value is only one more way to put a decision there."""
    problem = None
    while True:
        records = await run.lease.write(requests.current, run.record.key, request_ids)
        if not records or any(record.decision for record in records):
            return
        pending = [record.request for record in records]
        shown = {"run_id": run.record.id, "pending": [each.as_data() for each in pending], "error": problem}
        if (
            answerer
            and answerer.may_omit_ids
            and all(request.kind in ("approval", "review") for request in pending)
        ):
            shown |= _for_langchain_clients(pending, problem)
        resume, is_addressed, is_new = _newest_answer(_storable(shown), _answer_form(pending), answerer)
        fingerprint = digest(to_utf8(plain(resume)).decode())
        try:
            if not is_new:
                await _refuse_if_replayed(run, fingerprint)
            answers = _read(resume, records, is_reviewable="action_requests" in shown)
            if "request_id" not in resume and not (is_addressed or await _are_first_on_thread(run, records)):
                raise InputError(
                    "this answer may be meant for an earlier request; send it with the checkpoint or under the "
                    'id of the interrupt that you saw, or as {"request_id": ..., "decision": ...}'
                )
            await _decide(run, answers, answerer)
        except HandrailError as error:
            await run.database.write(requests.note_refused, records[0].id, fingerprint)
            problem = str(error)


async def _refuse_if_replayed(run: ActiveRun, fingerprint: str) -> None:
    """LangGraph hands an old answer to whoever invokes the thread next, who may have the rights that it lacked."""
    if any(fingerprint in each.refused for each in await run.database.read(requests.of_run, run.record.key)):
        raise InputError(
            "this answer was refused before, and may only be LangGraph's copy of that one; "
            'to decide, add your name as "by", or send it under the id of the interrupt'
        )


def _newest_answer(shown: Any, form: dict[str, Any], answerer: Answerer | None) -> tuple[Any, bool, bool]:
    """With whether it was sent to this very interrupt, by its id or its checkpoint, and certainly just now.

    LangGraph gives a node every answer that it has had, also those that were refused.
    """
    answers, config = [interrupt(shown, response_schema=form)], get_config()
    with suppress(GraphInterrupt):
        while True:
            answers.append(interrupt(shown, response_schema=form))
    # LangGraph has no public way to tell this. Should the key go, such answers count as not addressed.
    if by_id := config["configurable"].get("__pregel_resume_map"):
        ours = [answer for answer in answers if any(answer is sent for sent in by_id.values())]
        return (ours or answers)[-1], bool(ours), bool(ours)
    has_checkpoint = answerer and not answerer.is_nested and config.get("metadata", {}).get("checkpoint_id")
    return answers[-1], bool(has_checkpoint), bool(answerer and answerer.has_sent)


async def _are_first_on_thread(run: ActiveRun, records: list[RequestRecord]) -> bool:
    """Then an answer cannot be meant for any others."""
    tenant, thread = run.record.identity.tenant, run.record.thread
    return await run.services.database.read(requests.count_on_thread, tenant, thread) == len(records)


def _storable(shown: dict[str, Any]) -> Any:
    """LangGraph stores an interrupt as msgpack, which holds no lone surrogate and no integer past 64 bits."""
    return json.loads(
        to_utf8(shown), parse_int=lambda text: text if int(text).bit_length() > 63 else int(text)
    )


def _answer_form(pending: list[Request]) -> dict[str, Any]:
    decisions = dict.fromkeys(decision for request in pending for decision in request.decisions)
    fields = {
        "request_id": {"type": "string", "enum": [each.id for each in pending], "default": pending[0].id},
        "decision": {"type": "string", "enum": list(decisions)},
        "value": {"description": "Changed arguments, a reason, an answer or a result."},
        "by": {"type": "string"},
    }
    return {"type": "object", "properties": fields, "required": ["request_id", "decision"]}


def _for_langchain_clients(pending: list[Request], problem: str | None) -> dict[str, Any]:
    refused = f" (The last answer was refused: {problem}.)" if problem else ""
    return {
        "action_requests": [
            {"name": each.tool or each.node, "args": each.args or {}, "description": each.reason + refused}
            for each in pending
        ],
        "review_configs": [
            {"action_name": each.tool or each.node, "allowed_decisions": each.decisions} for each in pending
        ],
    }


def _read(resume: Any, records: list[RequestRecord], is_reviewable: bool) -> list[_Answer]:
    """An answer names its request, so that sending it again cannot answer a later one."""
    match resume:
        case {"request_id": str(request_id), "decision": str(decision)}:
            by = None if resume.get("by") is None else checked_id("name", resume["by"])
            return [_Answer(checked_id("request id", request_id), decision, resume.get("value"), by)]
        case {"decisions": list(given)} if is_reviewable:
            if len(given) != len(records):
                raise InputError(f"give one decision for each of the {len(records)} requests, in order")
            return [_unnamed(each, record) for each, record in zip(given, records, strict=True)]
    raise InputError('resume with {"request_id": ..., "decision": ...}, and optionally "value" and "by"')


def _unnamed(given: Any, record: RequestRecord) -> _Answer:
    match given:
        case {"type": "edit", "edited_action": {"name": name, "args": args}} if name == record.request.tool:
            return _Answer(record.id, "edit", args, None)
        case {"type": "approve"}:
            return _Answer(record.id, "approve", None, None)
        case {"type": "reject"}:
            return _Answer(record.id, "reject", given.get("message"), None)
    raise InputError("a decision's type is approve, reject, or edit with an edited_action of the same name")


async def _decide(run: ActiveRun, answers: list[_Answer], answerer: Answerer | None) -> None:
    """All of them, or none."""
    database, plans, checked = run.services.database, (run.plan, run.services.deployed), []
    for answer in answers:
        record = await database.read(requests.get, answer.request_id)
        if record.run_key != run.record.key:
            raise NotFoundError(f"there is no request '{answer.request_id}'")
        decider = _decider(answerer, answer.by)
        value = await checked_value(plans, run.record, record, answer.decision, answer.value, decider)
        checked.append(answer._replace(value=value, by=decider.name))
    await database.write(_record_all, checked)


def _decider(answerer: Answerer | None, by: str | None) -> Decider:
    assert answerer
    who = answerer.identity
    if answerer.is_signed_in:
        if by not in (None, who.user):
            raise InputError('"by" is for a graph that is given no identity; yours says who decides')
        return Decider(who.user, who.permissions, is_signed_in=True, is_named=True)
    return Decider(by or who.user, who.permissions, is_named=by not in (None, ANONYMOUS))


def _record_all(tx: Transaction, answers: list[_Answer]) -> None:
    for answer in answers:
        requests.decide(tx, answer.request_id, answer.decision, answer.value, str(answer.by))
