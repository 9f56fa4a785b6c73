"""One call of `flow.graph`. Its first node opens or takes up the run, since only state says which it is."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from handrail.checkpointers.saver import Session
from handrail.core.errors import ConfigError, InputError, RunError, StorageError
from handrail.core.expressions import as_text
from handrail.core.loops import at_work
from handrail.core.runs import Status
from handrail.nodes.context import Answerer, Frame
from handrail.nodes.plan import Plan
from handrail.runtime import executor
from handrail.runtime.callers import Caller
from handrail.runtime.inputs import new_run, start_as
from handrail.runtime.services import Services
from handrail.storage import leases, lifecycle, runs
from handrail.storage.database import Transaction
from handrail.storage.deferred import Deferred, carry_out
from handrail.storage.runs import RunRecord


def run_id_in(state: Any) -> Any:
    """Until its first node has finished, a run is named only in its log."""
    return (state.get("log") or [{}])[0].get("run") or state.get("run_id")


class Invocation:
    def __init__(self, services: Services, plan: Plan, caller: Caller, has_answer: bool) -> None:
        self._answerer = Answerer(caller.identity, caller.is_named, caller.origin is not None, has_answer)
        self._services, self._plan, self._caller = services, plan, caller
        self._closings, self._opening, self._held = services.closings, asyncio.Lock(), ExitStack()
        self._is_finished = self._is_released = False
        self.frame: Frame | None = None
        self.session = Session(services.database, Deferred())

    @asynccontextmanager
    async def enter(self, state: Any, config: RunnableConfig) -> AsyncIterator[Frame]:
        step = config.get("metadata", {}).get("langgraph_step", 0)
        if self.frame is None:
            async with self._opening:
                await self._open(state, step)
        assert self.frame
        run = self.frame.run
        run.lease.step, run.messages = step, state.get("messages", [])
        with at_work():
            async with self._services.running(run, self._closings):
                yield self.frame
                if not self.session.is_used:  # another checkpointer must not get ahead of the database
                    await run.lease.save()

    async def _open(self, state: Any, step: int) -> None:
        if self.frame:
            return
        services, run_id = self._services, run_id_in(state)
        if run_id and run_id == state.get("run_id"):
            self._own(await executor.take(services, self._take_up, run_id, step), is_new=False)
            return
        await services.shared.declare_keys()  # no node has finished yet
        new = self._new_run(state)
        record = await executor.take(services, self._create, new, state.get("run_id"), step)
        self._own(record, is_new=record.key == new.key).more_state["run_id"] = run_id

    def _new_run(self, state: Any) -> RunRecord:
        services, plan, caller = self._services, self._plan, self._caller
        given, last = state.get("input"), next(reversed(state.get("messages", [])), None)
        if "log" not in state or (given is None and not isinstance(last, HumanMessage)):
            raise InputError('invoke the graph with {"input": ...}, or with a user\'s message in "messages"')
        start = start_as(caller.identity) | {"run_id": run_id_in(state)}
        record = new_run(plan, services.text, str(last.text) if given is None and last else given, start)
        services.check_environment(plan, record.identity.tenant)
        return replace(
            record, thread=caller.thread, origin=caller.origin, given_models=services.given_models, direct=True,
            lease_until=time.time() + runs.lease_seconds(),
        )  # fmt: skip

    def _create(self, tx: Transaction, new: RunRecord, follows: object, step: int) -> RunRecord:
        if runs.select(tx, "id = ? AND key <> ?", [new.id, new.key]):  # its first node is being run again
            return self._take_up(tx, new.id, step)
        is_fork = lifecycle.create_direct(tx, new, self._services.text, follows, self._caller.went_back_to)
        return replace(new, forked=is_fork)

    def _take_up(self, tx: Transaction, run_id: object, step: int) -> RunRecord:
        services, who, record = self._services, self._caller.identity, self._caller.own_run(tx, run_id)
        if services.known_plan(record) is not self._plan:
            raise ConfigError(f"run {record.id} began on another text of its flow; give it a node of its own")
        services.require_own_models(self._plan, record)
        if self._caller.is_named and who.user == record.identity.user:
            runs.keep_only(tx, record.key, who.permissions)
        return leases.take_up(tx, record.key, step)

    def _own(self, record: RunRecord, is_new: bool) -> Frame:
        observer = executor.Observer()
        run = self._held.enter_context(
            executor.owning(self._services, self._plan, record, observer, is_new, self.session.deferred)
        )
        run.answerer = self._answerer
        self.frame, self.session.lease = Frame(run, self._plan, record.input), run.lease
        return self.frame

    async def finish(self) -> dict[str, Any]:
        assert self.frame
        journal, run, self._is_finished = self.frame.journal, self.frame.run, True
        if not self.session.is_used:  # with our own saver, this shares the last checkpoint's commit
            await self.close(None)
        outcome, said, ends = (
            journal.outcome(with_output=True),
            journal.output(is_narrowed=True),
            journal.ends(),
        )
        # Under the id that it was streamed with, so that it is not streamed again.
        message_id = run.message_ids.get(ends[0].id) if isinstance(said, str) and ends else None
        message = AIMessage(as_text(said), id=message_id)
        return {"output": outcome["output"], "results": outcome["results"], "messages": [message]}

    async def close(self, stop: BaseException | None) -> None:
        frame, unsaved = self.frame, self.session.deferred
        if frame is None:
            if unsaved:
                with suppress(*[StorageError] if stop else []):
                    await self._services.database.write(carry_out, unsaved.send())
            return
        if self._is_released:
            return
        self._is_released = True
        with self._held:
            if self._is_finished:
                run = await executor.release(
                    frame.run, Status.COMPLETED, frame.journal.outcome(with_output=True)
                )
                if run.error:
                    raise RunError(run.error)
            elif stop is None or isinstance(stop, GraphBubbleUp):
                await executor.release(frame.run, Status.WAITING_HUMAN, frame.journal.outcome())
            else:
                await executor.stop_on(frame, stop)
