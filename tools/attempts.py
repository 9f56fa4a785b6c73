"""One try at a tool: calling it, and keeping hold of a write that runs past its timeout."""

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from handrail.core import threads
from handrail.core.data import plain
from handrail.core.errors import ToolError
from handrail.core.loops import detach, is_lasting
from handrail.storage import ledger
from handrail.storage.ledger import Write
from handrail.tools.call import Call
from handrail.tools.tool import Crashed, Unavailable, failed, succeeded
from handrail.tools.unguarded import behind_gate

log = logging.getLogger("handrail")
POLL_SECONDS = 0.02
LATE_RESULT_SECONDS = 600

_running: dict[tuple[str, str], "Future[Any] | asyncio.Task[Any]"] = {}


async def prepare(call: Call) -> None:
    """All that can fail or take long before a call is sent, so that it is not taken for the tool's doing."""
    if call.tool.reach and call.tool.rules.writes:
        await call.tool.reach(call.run.record.identity)
    if call.tool.blocking and not call.thread:
        try:
            call.thread = await threads.reserve(call.caller)
        except threads.NoThread as error:
            raise Unavailable(f"it was not started, because {error}") from None


def release_thread(call: Call) -> None:
    if call.thread:
        call.thread.release()
        call.thread = None


@contextmanager
def _until_timeout(thread: threads.Thread | None, seconds: float) -> Iterator[None]:
    """Past its timeout a call counts as hung, and others no longer wait for its thread."""
    timer = thread and asyncio.get_running_loop().call_later(seconds, thread.release)
    try:
        yield
    finally:
        if thread and timer:
            timer.cancel()
            thread.release()


async def _data_from(call: Call, slot: str, thread: threads.Thread | None) -> Any:
    assert call.tool.run and call.checked
    work = partial(call.tool.run, call.checked.native, call.context(slot))
    with behind_gate():
        with _until_timeout(thread, call.tool.rules.timeout):
            result = await thread.run(work) if thread else work()
        # A plain wrapper around an async function has done nothing until its result is awaited.
        while inspect.isawaitable(result):
            result = await result
        return [item async for item in result] if isinstance(result, AsyncGenerator) else result


async def _invoke(call: Call, slot: str, thread: threads.Thread | None) -> dict[str, Any]:
    """The tool's result or clean failure. Raises Unavailable or Crashed, whose text a model may see."""
    try:
        if call.tool.built_in:
            return succeeded(await call.tool.built_in(call))
        return succeeded(plain(await _data_from(call, slot, thread)))
    except ToolError as error:
        return failed(str(error) or "the tool failed")
    except (Unavailable, Crashed):
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            raise
        log.error(
            "the tool %s raised an exception in run %s", call.tool.name, call.run.record.id, exc_info=error
        )
        raise Crashed(f"it raised an unexpected {type(error).__name__}") from error


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def read(call: Call) -> dict[str, Any]:
    await prepare(call)
    thread, call.thread = call.thread, None
    try:
        async with asyncio.timeout(call.tool.rules.timeout):
            return await _invoke(call, call.slot, thread)
    except TimeoutError:
        raise Crashed(_too_slow(call)) from None


async def write(call: Call, intent: Write, in_doubt: bool = False) -> dict[str, Any]:
    """Raises Crashed if the outcome is unknown. The attempt then goes on, and records a late result.

    With `in_doubt`, an earlier attempt may have gone through, so a clean failure of this one settles nothing.
    """
    thread, call.thread = call.thread, None
    key, work = intent.place, _write_and_record(call, intent, in_doubt, thread)
    # A thread cannot be stopped, so what watches it must not end with the caller's event loop.
    must_move = call.tool.blocking and not is_lasting(asyncio.get_running_loop())
    attempt = _running[key] = detach(work) if must_move else asyncio.create_task(work)
    attempt.add_done_callback(lambda _: _running.get(key) is attempt and _running.pop(key))
    watched = asyncio.wrap_future(attempt)
    watched.add_done_callback(lambda _: watched.cancelled() or watched.exception())  # nobody else may look
    deadline = asyncio.get_running_loop().time() + call.tool.rules.timeout
    call.run.writing[watched] = deadline
    await asyncio.wait([watched], timeout=call.tool.rules.timeout)
    call.run.writing.pop(watched, None)
    if not watched.done():
        call.run.shared.note_late(attempt)
    if not watched.done() or watched.cancelled():
        raise Crashed(_too_slow(call))
    result: dict[str, Any] = watched.result()
    return result


async def _write_and_record(
    call: Call, intent: Write, in_doubt: bool, thread: threads.Thread | None
) -> dict[str, Any]:
    cache, tenant = call.run.shared.cache, call.run.record.identity.tenant
    cache.clear(tenant)
    try:
        async with asyncio.timeout(
            None if call.tool.blocking else call.tool.rules.timeout + LATE_RESULT_SECONDS
        ):
            result = await _invoke(call, intent.slot, thread)
    except Unavailable as error:
        if intent.attempt > 1:  # this one was not sent, but an earlier one was
            raise Crashed(str(error)) from error
        result = failed(str(error))
    finally:
        cache.clear(tenant)
    if in_doubt and not result["success"]:
        raise Crashed(f"an earlier attempt gave no answer, and a later one failed with: {result['error']}")
    await record_result(call, intent, result)
    return result


async def record_result(call: Call, write: Write, result: dict[str, Any]) -> None:
    run, event = call.run, call.audit_event("ok" if result["success"] else "failed", write.args, result)
    epoch = await run.database.write(ledger.finish, write, result, event)
    run.lease.is_lost |= epoch != run.record.epoch
    if run.lease.on_audit:
        run.lease.on_audit(event)


async def has_ended(intent: Write, timeout: float, *, stop: bool = False) -> bool:
    """Whether this process is no longer running the write. It may be on another loop, hence the polling."""
    key, give_up = intent.place, time.monotonic() + timeout
    if stop and isinstance(attempt := _running.get(key), asyncio.Task):
        attempt.get_loop().call_soon_threadsafe(attempt.cancel)
    while key in _running and time.monotonic() < give_up:
        await asyncio.sleep(POLL_SECONDS)
    return key not in _running


def _too_slow(call: Call) -> str:
    return f"it did not answer within its timeout of {call.tool.rules.timeout:g}s"
