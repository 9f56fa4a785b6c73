"""Running a frame's graph: the flow's own, or one inside a node for a sub-flow or a `for_each` item."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from handrail.checkpointers.saver import Session
from handrail.core.data import to_json
from handrail.core.narrowing import HIDDEN, masked
from handrail.core.signals import Pause
from handrail.nodes.context import ActiveRun, Frame, driven
from handrail.nodes.log import Ending
from handrail.nodes.plan import Plan, flow_of
from handrail.nodes.state import State, first_state
from handrail.nodes.visit import Visit
from handrail.storage import checkpoints
from handrail.storage.precedents import Rerun
from handrail.tools.call import Call
from handrail.tools.tool import succeeded


@dataclass(eq=False)
class _Opened:
    """The driver of a graph whose frame is there before it starts."""

    frame: Frame
    session: Session

    def enter(self, state: State, config: RunnableConfig) -> AbstractAsyncContextManager[Frame]:
        return nullcontext(self.frame)

    async def finish(self) -> dict[str, Any]:
        return {}


async def run_frame(frame: Frame, config: RunnableConfig | None = None) -> None:
    """Start the graph, or go on from its checkpoint. Raises Pause or Failure if it does not finish."""
    run = frame.run
    # A frame has a checkpoint thread of its own, named by its place in the run. LangGraph's
    # sub-graph namespaces go by the order of calls, which a replay does not keep.
    thread_id = run.record.key + (f"/{frame.path}" if frame.path else "")
    is_new = frame.path not in run.entered and (
        run.is_new or not await run.database.read(checkpoints.exists, thread_id)
    )
    run.entered.add(frame.path)
    driver = _Opened(
        frame, Session(run.database, run.lease.deferred, run.lease, is_empty=is_new, is_plain=True)
    )
    config = driven({**(config or {}), "configurable": {"thread_id": thread_id}}, driver)
    given = None if not is_new else first_state(frame.plan)
    graph = run.services.graph(frame.plan, is_inner=bool(frame.path))
    await graph.ainvoke(given, config, durability="sync", stream_mode=[])
    frame.journal.catch_up(driver.session.values["log"])
    if frame.awaited:
        raise Pause(*frame.awaited)


async def run_child(
    run: ActiveRun, caller: tuple[Frame, Visit] | None, plan: Plan, path: str, given: Any, **more: Any
) -> Ending:
    if caller:
        parent, visit = caller
        inherited: dict[str, Any] = {
            "item_path": path if plan.is_item else parent.item_path,
            "reruns": parent.reruns,
            "is_hidden": parent.is_hidden,
            "was_edited": parent.is_edited(visit),
        }
        more = inherited | more
    frame = Frame(run, plan, given, caller, path, **more)
    await run_frame(frame)
    ends = {visit.node: visit.ending or Ending(None, None) for visit in frame.journal.ends()}
    ending = Ending(frame.journal.output(), frame.journal.output(is_narrowed=True))
    if not any(end.shown for end in ends.values()):
        return ending
    shown = {node: end.shown or to_json(end.result) for node, end in ends.items()}
    by_node = ",".join(f"{to_json(node)}:{text}" for node, text in shown.items())
    return ending._replace(shown=shown.popitem()[1] if len(shown) == 1 else f"{{{by_node}}}")


async def run_parts(
    run: ActiveRun, caller: tuple[Frame, Visit] | None, call: Call, path: str, reruns: Sequence[Rerun]
) -> dict[str, Any]:
    """A composite tool's result. One that is called from outside any graph has no `caller`."""
    flow = flow_of(call.tool)
    assert flow
    ending = await run_child(
        run, caller, flow, path, call.args if flow.input else call.args["input"],
        visible=visible_input(flow, call.args, call.hidden),
        reruns=(*reruns, *(caller[0].reruns if caller else ())),
        is_hidden=call.place.is_hidden or bool(call.fields), called_from=None if caller else call.place.visit,
    )  # fmt: skip
    details = dict(ending.details())
    return succeeded(details.pop("result")) | details


def visible_input(plan: Plan, args: dict[str, Any], hidden: Sequence[str]) -> dict[str, Any]:
    """For the frame of a flow that is called with these arguments."""
    if not hidden:
        return {}
    return {"input": masked(args, hidden) if plan.input else HIDDEN}
