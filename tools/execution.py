"""Carrying out a call that the gate has let through, and settling a write whose outcome is in doubt."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from handrail.core.errors import HandrailError
from handrail.core.reasons import Reason
from handrail.core.retrying import with_retries
from handrail.core.runs import Status
from handrail.core.signals import Failure, Pause
from handrail.core.slots import inner_path
from handrail.storage import ledger, queue, requests
from handrail.storage.ledger import Write
from handrail.storage.precedents import Rerun
from handrail.storage.requests import RequestRecord
from handrail.tools import approval, attempts, callbacks
from handrail.tools.builtin import ASK_HUMAN
from handrail.tools.call import Call, Outcome
from handrail.tools.tool import Crashed, Unavailable, failed, succeeded

T = TypeVar("T")
BACKOFF_SECONDS = 0.1
STRAGGLER_SECONDS = 10


async def run(call: Call) -> Outcome | None:
    """None if another process took the slot or the `once_per` key first."""
    tool = call.tool
    if tool is ASK_HUMAN:
        return await _ask(call)
    if not tool.rules.writes:  # a write's intent does this itself
        await call.run.lease.save_facts()
    if not tool.calls_back:
        await callbacks.report_start(call)
    call.sent_at = time.monotonic()
    call.emit("tool_started", {"args": call.visible_args} if call.hidden else {}, args=call.args)
    try:
        if not tool.rules.writes:
            return await _read(call)
        await _prepare(call)
    except (Unavailable, Crashed) as error:
        return call.outcome(failed(f"{tool.name} failed: {error}."), mistake=True, transient=True)
    write = call.intent()
    call.run.lease.become(Status.TOOL_RUNNING, call.place.step)
    if not await _begin(call, write):
        return None
    call.is_audited = True
    try:
        return call.outcome(await _send(call, write))
    except Crashed as error:
        return call.outcome(await _settle(call, write, Reason.other(error), tool.rules.retries))


async def _begin(call: Call, write: Write) -> bool:
    """Commit the intent. If the run is stopped meanwhile, it is taken back, since nothing was sent."""
    run, accepted = call.run, [each.key.folded for each in call.past.similar]

    async def commit() -> bool:
        run.record.usage.tool_calls += (
            1  # with the intent, since the result may come when the run has no owner
        )
        has_begun = False
        try:
            tenant = run.record.identity.tenant
            if run.record.direct:
                run.lease.deferred.add(queue.check_on, write.run_key, call.tool.rules.timeout + 1)
            has_begun = await run.lease.write(ledger.begin, write, tenant, call.once_per, accepted)
        finally:
            run.record.usage.tool_calls -= not has_begun
        return has_begun

    async def take_back() -> None:
        with suppress(HandrailError):
            if await committing:
                run.record.usage.tool_calls -= 1
                await run.database.write(ledger.withdraw, write)

    committing = asyncio.ensure_future(commit())
    try:
        return await asyncio.shield(committing)
    except asyncio.CancelledError:
        run.writing[asyncio.ensure_future(take_back())] = (
            asyncio.get_running_loop().time() + STRAGGLER_SECONDS
        )
        raise


async def take_up(call: Call, write: Write) -> Outcome:
    """This very call is in the ledger: give its result, or find out what became of it."""
    call.pin(write.args, write.digest)
    approval.note_edit(call)
    call.is_repeat, call.is_audited = write.state == "repeat", True
    return replace(call.outcome(await _result_of(call, write)), args=write.args)


async def repeat(call: Call, twin: Write) -> Outcome | None:
    if twin.result is None:
        await _result_of(call, twin)
        return None
    # Recorded, so that a replay after later writes still takes this call for a repeat.
    entry = replace(call.intent(), state="repeat", repeats=twin.slot, result=twin.result)
    call.is_repeat = True
    put_on_record(call, outcome := call.outcome(twin.result))
    await call.run.lease.write(ledger.record, entry)
    return outcome


def put_on_record(call: Call, outcome: Outcome) -> None:
    """For a call that was not sent as a write. A write's event is committed with its result."""
    if not call.is_audited:
        call.is_audited = True
        call.run.record.usage.tool_calls += 1
        call.run.lease.add(call.audit_event(outcome.verdict, outcome.args, outcome.result))


async def _result_of(call: Call, write: Write) -> dict[str, Any]:
    if write.result is not None:
        return write.result
    if call.tool.flow:  # each of its parts has an entry of its own, so it can simply go on
        return await _send(call, write)
    return await _settle(call, write, Reason("process_stopped"), call.tool.rules.retries + 1)


async def _ask(call: Call) -> Outcome:
    record = await call.run.ask(call.request("question", Reason("question", {"text": call.args["question"]})))
    if record.decision is None:
        raise Pause(record.id)
    return call.outcome(
        succeeded(record.value) if record.decision == "answer" else failed("Nobody answered.")
    )


async def _read(call: Call) -> Outcome:
    tool, cache = call.tool, call.run.shared.cache
    key = tool.rules.cache and cache.key(
        call.run.record.identity, call.place.flow, tool.full_name, call.digest
    )
    if key and (result := cache.get(key)):
        return call.outcome(result)
    if tool.flow:
        result = await _run_flow(call, inner_path(call.slot))
    else:
        result = await _with_retries(call, lambda: attempts.read(call))
    if key and tool.rules.cache and result["success"]:
        cache.put(key, result, tool.rules.cache)
    return call.outcome(result)


async def _prepare(call: Call) -> None:
    await _with_retries(call, lambda: attempts.prepare(call))


async def _with_retries(call: Call, work: Callable[[], Awaitable[T]]) -> T:
    return await with_retries(
        work, call.tool.rules.retries, lambda error: isinstance(error, Unavailable | Crashed), BACKOFF_SECONDS
    )


async def _send(call: Call, write: Write) -> dict[str, Any]:
    if not call.tool.flow:
        return await attempts.write(call, write)
    failed_calls = await call.run.database.read(ledger.failed_before, write)
    again = Rerun(write.inner_path, tuple(each.inner_path for each in failed_calls))
    result = await _run_flow(call, write.inner_path, *[again] * bool(failed_calls))
    await attempts.record_result(call, write, result)
    return result


async def _run_flow(call: Call, path: str, *reruns: Rerun) -> dict[str, Any]:
    assert call.run_parts
    try:
        return await call.run_parts(call, path, reruns)
    except Failure as failure:
        if failure.trigger != "tool_error":
            raise
        return failed(f"It stopped at its first failure, after running the steps before it: {failure}")


async def _settle(call: Call, write: Write, cause: Reason, retries: int) -> dict[str, Any]:
    """A write may or may not have happened. Only its own late result, its key or a person can say."""
    database, lease, rules = call.run.database, call.run.lease, call.tool.rules
    while (write := await database.read(ledger.current, write)).result is None:
        asked = await database.read(requests.at, write.run_key, write.attempt_slot, "outcome_unknown")
        if rules.idempotent and write.idempotent and retries > 0 and asked is None:
            retries -= 1
            if not await attempts.has_ended(write, max(rules.timeout, 1), stop=not call.tool.blocking):
                continue
            await asyncio.sleep(BACKOFF_SECONDS * write.attempt)
            is_free, in_doubt = True, True
        elif await _person_says_retry(call, write, asked, cause):
            is_free, in_doubt = await attempts.has_ended(write, max(rules.timeout, STRAGGLER_SECONDS)), False
        else:
            continue
        write = replace(write, attempt=write.attempt + 1)
        if await lease.write(ledger.begin_again, write):
            cause = await _send_again(call, write, in_doubt) if is_free else Reason("still_running")
    return write.result


async def _person_says_retry(call: Call, write: Write, asked: RequestRecord | None, cause: Reason) -> bool:
    """False if the ledger has a result by now."""
    if asked is None:
        new_id, write = (
            requests.new_id(),
            replace(write, approvers=sorted({*write.approvers, *call.approvers})),
        )
        asked = await call.run.lease.write(ledger.ask_outcome, write, cause, new_id)
        call.run.announce(new_id, asked)
    if asked is None:
        return False
    if asked.decision is None:
        raise Pause(asked.id)
    if asked.decision == "done":
        await attempts.record_result(call, write, succeeded(asked.value))
    elif asked.decision != "retry":
        now = await call.run.database.read(ledger.current, write)
        if asked.decision == "abort" or now.result is None:
            who = asked.decided_by if asked.decision == "abort" else "Handrail"
            raise Failure("abort", Reason("aborted_in_doubt", {"by": who, "tool": write.tool}))
    return asked.decision == "retry"


async def _send_again(call: Call, write: Write, in_doubt: bool) -> Reason:
    """Returns why the outcome is still unknown, if it is."""
    call.validate(call.given)  # afresh, since the last attempt may have changed what it was given
    if not call.pin(write.args, write.digest):
        return Reason.other("the tool no longer takes these arguments, so it was not tried again")
    try:
        await _prepare(call)
        await attempts.write(call, write, in_doubt)
    except (Unavailable, Crashed) as error:
        return Reason.other(error)
    return Reason.other("a later attempt has begun")
