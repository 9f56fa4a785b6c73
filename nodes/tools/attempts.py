"""One try at a tool: calling it, and keeping hold of a write that runs past its timeout."""

import asyncio
import logging
import time
from concurrent.futures import Future
from typing import Any

from handrail.checkpointers import ledger
from handrail.checkpointers.ledger import Write
from handrail.core.data import plain
from handrail.core.errors import ToolError
from handrail.core.loops import detach, is_lasting
from handrail.nodes.tools.call import Call
from handrail.nodes.tools.tool import Crashed, Unavailable, failed, succeeded

log = logging.getLogger("handrail")
POLL_SECONDS = 0.02
LATE_RESULT_SECONDS = 600

_running: dict[tuple[str, str], "Future[Any] | asyncio.Task[Any]"] = {}


async def invoke(call: Call, slot: str) -> dict[str, Any]:
    """The tool's result or clean failure. Raises Unavailable or Crashed, whose text a model may see."""
    try:
        if call.tool.built_in:
            return succeeded(await call.tool.built_in(call))
        assert call.tool.run and call.checked
        return succeeded(plain(await call.tool.run(call.checked.native, call.context(slot))))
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
    try:
        async with asyncio.timeout(call.tool.rules.timeout):
            return await invoke(call, call.slot)
    except TimeoutError:
        raise Crashed(_too_slow(call)) from None


async def write(call: Call, intent: Write, in_doubt: bool = False) -> dict[str, Any]:
    """Raises Crashed if the outcome is unknown. The attempt then goes on, and records a late result.

    With `in_doubt`, an earlier attempt may have gone through, so a clean failure of this one settles nothing.
    """
    key, work = (intent.run_key, intent.slot), _write_and_record(call, intent, in_doubt)
    # A thread cannot be stopped, so what watches it must not end with the caller's event loop.
    must_move = call.tool.blocking and not is_lasting(asyncio.get_running_loop())
    attempt = _running[key] = detach(work) if must_move else asyncio.create_task(work)
    attempt.add_done_callback(lambda _: _running.get(key) is attempt and _running.pop(key))
    watched = asyncio.wrap_future(attempt)
    watched.add_done_callback(lambda _: watched.cancelled() or watched.exception())  # nobody else may look
    deadline = asyncio.get_running_loop().time() + call.tool.rules.timeout
    call.run.writing[watched], call.under_way = deadline, watched
    await asyncio.wait([watched], timeout=call.tool.rules.timeout)
    del call.run.writing[watched]
    call.under_way = None
    if not watched.done() or watched.cancelled():
        raise Crashed(_too_slow(call))
    result: dict[str, Any] = watched.result()
    return result


async def _write_and_record(call: Call, intent: Write, in_doubt: bool) -> dict[str, Any]:
    services, tenant = call.run.services, call.run.record.identity.tenant
    services.cache.clear(tenant)
    try:
        async with asyncio.timeout(
            None if call.tool.blocking else call.tool.rules.timeout + LATE_RESULT_SECONDS
        ):
            result = await invoke(call, intent.slot)
    except Unavailable as error:
        if intent.attempt > 1:  # this one was not sent, but an earlier one was
            raise Crashed(str(error)) from error
        result = failed(str(error))
    finally:
        services.cache.clear(tenant)
    if in_doubt and not result["success"]:
        raise Crashed(f"an earlier attempt gave no answer, and a later one failed with: {result['error']}")
    epoch = await services.database.write(ledger.finish, intent, result)
    call.run.is_lost |= epoch != call.run.record.epoch
    return result


async def has_ended(intent: Write, patience: float, *, stop: bool = False) -> bool:
    """Whether this process is no longer running the write. It may be on another loop, hence the polling."""
    key, give_up = (intent.run_key, intent.slot), time.monotonic() + patience
    if stop and isinstance(attempt := _running.get(key), asyncio.Task):
        attempt.get_loop().call_soon_threadsafe(attempt.cancel)
    while key in _running and time.monotonic() < give_up:
        await asyncio.sleep(POLL_SECONDS)
    return key not in _running


def _too_slow(call: Call) -> str:
    return f"it did not answer within its timeout of {call.tool.rules.timeout:g}s"
