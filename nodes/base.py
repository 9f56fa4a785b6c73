"""What every graph node does around its own work: find its visits, wait for people, route, fall back."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.types import Command

from handrail.core.loops import all_of, run_sync
from handrail.core.signals import Failure, Pause
from handrail.nodes import routing
from handrail.nodes.context import FRAME_KEY, Frame
from handrail.nodes.interrupts import wait_for_an_answer
from handrail.nodes.journal import Visit
from handrail.nodes.plan import NOTIFY_HUMAN
from handrail.nodes.state import Place, State
from handrail.nodes.update import UNDO_NODE, Update

Work = Callable[[Update, Visit], Awaitable[str | None]]
"""Takes a visit forward, and returns the graph node where it goes on, unless it has a result."""


class Moved(NamedTuple):
    update: State | None
    onward: set[str]
    """The graph nodes to run next."""


class AsyncNode(Runnable[Any, Any]):
    """Written once, async, yet usable under `graph.invoke`."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self.ainvoke(input, config))


class BaseNode(AsyncNode):
    name: str

    def __init__(self, name: str, work: Work, waits_at: str | None = None) -> None:
        self.name, self._work, self._waits_at = name, work, waits_at or name

    async def ainvoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """It goes on by `Command`, which LangGraph runs faster than conditional edges."""
        assert config
        moved = await self.serve(config["configurable"][FRAME_KEY](), input, config)
        return Command(update=moved.update, goto=sorted(moved.onward))

    async def serve(self, frame: Frame, state: State, config: RunnableConfig) -> Moved:
        active = state["active"]
        frame.journal.catch_up(state["log"])
        frame.step = config.get("metadata", {}).get("langgraph_step", 0)
        frame.session.single_task = len(active) == 1
        frame.session.shares_commit = False
        here = {visit: place for visit, place in active.items() if place["at"] == self.name}
        if self.name == UNDO_NODE:
            here = dict(sorted(here.items())[:1])  # one branch undoes for all
        is_undoing = self.name != UNDO_NODE and any(place["at"] == UNDO_NODE for place in active.values())
        failure = _halting_failure(frame, active)
        if failure and not await frame.run.awaits_outcome(_awaited(active.values())):
            raise failure
        if is_undoing:
            return Moved(None, set())
        # A write that may have happened is settled before the run ends. Nothing else goes on meanwhile.
        moving = {visit: place for visit, place in here.items() if place.get("waiting") or not failure}
        if moving and all(place.get("waiting") for place in moving.values()):
            await wait_for_an_answer(frame, _awaited(moving.values()))
        update = Update(self.name, frame, active, config)
        await all_of(
            [self._advance(update, frame.journal.visits[visit], place) for visit, place in moving.items()]
        )
        is_ending = not (frame.caller or any(update.moves.values()))
        frame.session.shares_commit = frame.session.single_task and (update.write_follows or is_ending)
        onward = {place["at"] for place in update.moves.values() if place}
        return Moved(
            {"log": update.entries, "active": update.moves},
            onward | ({self.name} if len(moving) < len(here) else set()),
        )

    async def _advance(self, update: Update, visit: Visit, place: Place) -> None:
        if "halted" in place:
            update.record(visit, "retry")
        try:
            if goes_on_at := await self._continue(update, visit):
                update.place(visit, goes_on_at)
        except Pause as pause:
            update.place(visit, self._waits_at, waiting=sorted(set(pause.request_ids)))
        except Failure as failure:
            await routing.fall_back(update, visit, failure)

    async def _continue(self, update: Update, visit: Visit) -> str | None:
        """A visit that comes back to its own node with a result, as after a retry, only needs routing."""
        is_own = self.name.partition(".")[0] == visit.node and self.name not in (UNDO_NODE, NOTIFY_HUMAN)
        if not (is_own and visit.done):
            if is_own:
                await update.frame.run.bind(update.frame.plan)
            if (goes_on_at := await self._work(update, visit)) or not is_own:
                return goes_on_at
        routing.follow_routes(update, visit)
        return None


def _awaited(places: Iterable[Place]) -> list[str]:
    return [request_id for place in places for request_id in place.get("waiting", ())]


def _halting_failure(frame: Frame, active: dict[str, Place]) -> Failure | None:
    """It is raised a step after it happened, so that it and all parallel work are in the checkpoint."""
    halted = [visit for visit, place in active.items() if place.get("halted") == frame.renewals]
    failures = [entry for visit in halted if (entry := frame.journal.visits[visit].failure)]
    worst = min(failures, key=lambda entry: entry["retryable"], default=None)
    return Failure(worst["trigger"], worst["message"], worst["retryable"], worst["limit"]) if worst else None
