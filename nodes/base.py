"""What every graph node does around its own work: find its visits, wait for people, route, fall back."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from handrail.core.loops import all_of, run_sync
from handrail.core.reasons import Reason
from handrail.core.signals import Failure, Pause
from handrail.core.slots import VisitId
from handrail.nodes import routing, seals
from handrail.nodes.context import Frame, driver_of
from handrail.nodes.interrupts import wait_for_an_answer
from handrail.nodes.plan import NOTIFY_HUMAN
from handrail.nodes.state import Position, State
from handrail.nodes.update import UNDO_NODE, Update
from handrail.nodes.visit import Visit

Work = Callable[[Update, Visit], Awaitable[str | None]]
"""Takes a visit forward, and returns the graph node where it goes on, unless it has a result."""


class AsyncNode(Runnable[Any, Any]):
    """Written once, async, yet usable under `graph.invoke`."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self.ainvoke(input, config))


class FinishNode(AsyncNode):
    """Where branches end that cannot know themselves to be the last."""

    async def ainvoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        assert config
        driver = driver_of(config)
        async with driver.enter(input, config) as frame:
            frame.journal.catch_up(input["log"])
            update = Update("", frame, dict(input["active"]), config)
            routing.take_arrivals(update)
        if update.active:  # other branches are still at work
            return None
        return {"active": update.moves} | await driver.finish()


class BaseNode(AsyncNode):
    name: str

    def __init__(
        self, name: str, work: Work, waits_at: str | None, may_finish: bool, has_edges: bool
    ) -> None:
        self._has_edges = has_edges and name != UNDO_NODE
        self.name, self._work, self._waits_at, self._may_finish = name, work, waits_at or name, may_finish

    async def ainvoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        assert config
        async with driver_of(config).enter(input, config) as frame:
            frame.journal.catch_up(input["log"])
            frame.step = config.get("metadata", {}).get("langgraph_step", 0)
            update = Update(self.name, frame, dict(input["active"]), config)
            stays = await self._serve(update)
        # Staying put, and starting over after an undo, are no routes of the flow, so they are not edges.
        onward = {position["at"] for position in update.moves.values() if position}
        goto = (onward & {self.name} if self._has_edges else onward) | ({self.name} if stays else set())
        changes, frame.more_state = update.sealed() | frame.more_state, {}
        if self._may_finish and not any((update.active | update.moves).values()):
            changes |= await driver_of(config).finish()
        return Command(update=changes, goto=sorted(goto)) if goto else changes

    async def _serve(self, update: Update) -> bool:
        """Returns whether it has left a visit for a later step."""
        frame, active = update.frame, update.active
        failure = _halting_failure(frame, active)
        if failure and not await frame.run.awaits_outcome(_awaited(active.values())):
            raise failure
        if self.name != UNDO_NODE and any(position["at"] == UNDO_NODE for position in active.values()):
            return False
        routing.take_arrivals(update)
        here = {visit: position for visit, position in active.items() if position["at"] == self.name}
        if self.name == UNDO_NODE:
            here = dict(sorted(here.items())[:1])  # one branch undoes for all
        # A write that may have happened is settled before the run ends. Nothing else goes on meanwhile.
        moving = {
            visit: position for visit, position in here.items() if position.get("waiting") or not failure
        }
        if moving and all(position.get("waiting") for position in moving.values()):
            try:
                await wait_for_an_answer(frame.run, _awaited(moving.values()), frame.run.answerer)
            except GraphInterrupt:
                frame.awaited.update(_awaited(moving.values()))
                raise
        visits = [(frame.journal.visits[visit], position) for visit, position in moving.items()]
        for visit, position in visits:
            if visit.id not in update.moves and not seals.is_intact(frame, visit, position):
                update.mark(visit, "edited")
        await all_of([self._advance(update, visit, position) for visit, position in visits])
        return len(moving) < len(here)

    async def _advance(self, update: Update, visit: Visit, position: Position) -> None:
        if "halted" in position:
            update.mark(visit, "retry")
        try:
            if goes_on_at := await self._continue(update, visit):
                update.place(visit, goes_on_at)
        except Pause as pause:
            update.place(visit, self._waits_at)["waiting"] = sorted(set(pause.request_ids))
        except Failure as failure:
            await routing.fall_back(update, visit, failure)

    async def _continue(self, update: Update, visit: Visit) -> str | None:
        """A visit that comes back to its own node with a result, as after a retry, only needs routing."""
        is_own = self.name.partition(".")[0] == visit.node and self.name not in (UNDO_NODE, NOTIFY_HUMAN)
        if not (is_own and visit.ending):
            if is_own:
                await update.frame.run.bind(update.frame.plan)
            if (goes_on_at := await self._work(update, visit)) or not is_own:
                return goes_on_at
        routing.hand_over(update, visit)
        return None


def _awaited(positions: Iterable[Position]) -> list[str]:
    return [request_id for position in positions for request_id in position.get("waiting", ())]


def _halting_failure(frame: Frame, active: dict[VisitId, Position]) -> Failure | None:
    """It is raised a step after it happened, so that it and all parallel work are in the checkpoint."""
    halted = [visit for visit, position in active.items() if position.get("halted") == frame.renewals]
    failures = [entry for visit in halted if (entry := frame.journal.visits[visit].failures.standing)]
    worst = min(failures, key=lambda entry: entry["retryable"], default=None)
    if not worst:
        return None
    return Failure(
        worst["trigger"], Reason.stored(worst, worst["message"]), worst["retryable"], worst["limit"]
    )
