"""Running a frame's graph: the flow's own, or one inside a node for a sub-flow or a `for_each` item."""

from collections.abc import Sequence
from typing import Any
from weakref import ref

from langchain_core.runnables import RunnableConfig

from handrail.checkpointers.saver import SESSION_KEY
from handrail.core.data import to_json
from handrail.core.narrowing import HIDDEN, masked
from handrail.core.signals import Pause
from handrail.nodes.context import FRAME_KEY, Frame
from handrail.nodes.journal import Visit, arrival
from handrail.nodes.plan import Plan
from handrail.nodes.state import Ending, State
from handrail.storage import checkpoints

# The flow's own limits end every run. LangGraph's would only cut one short without naming a cause.
RECURSION_LIMIT = 1_000_000


def first_state(plan: Plan) -> State:
    arrivals = {node: arrival(node, []) for node in plan.start}
    active: Any = {entry["visit"]: {"at": node, "sent_by": "__start__"} for node, entry in arrivals.items()}
    return {"log": list(arrivals.values()), "active": active}


async def run_frame(frame: Frame, config: RunnableConfig | None = None) -> None:
    """Start the graph, or go on from its checkpoint. Raises Pause or Failure if it does not finish."""
    run, session = frame.run, frame.session
    # A frame has a checkpoint thread of its own, named by its place in the run. LangGraph's
    # sub-graph namespaces go by the order of calls, which a replay does not keep.
    thread_id = run.record.key + (f"/{frame.path}" if frame.path else "")
    session.lease = run.lease
    session.is_new = session.is_new or not await run.services.database.read(checkpoints.exists, thread_id)
    session.single_task = session.is_new
    # A new run's first checkpoint holds nothing that its row does not.
    session.shares_commit = session.is_new and not frame.caller
    # Weak, since LangGraph's loop refers to itself and would keep the whole run until a full collection.
    configurable = {"thread_id": thread_id, FRAME_KEY: ref(frame), SESSION_KEY: ref(session)}
    await run.services.graph(frame.plan).ainvoke(
        first_state(frame.plan) if session.is_new else None,
        {**(config or {}), "configurable": configurable, "recursion_limit": RECURSION_LIMIT},
        durability="sync",
        stream_mode=[],
    )
    state = session.base.tables["channel_values"]
    frame.journal.catch_up(state["log"])
    if state["active"]:
        raise Pause(*frame.awaited)


async def run_child(parent: Frame, visit: Visit, plan: Plan, path: str, given: Any, **more: Any) -> Ending:
    item_path = path if plan.is_item else parent.item_path
    more.setdefault("reruns", parent.reruns)
    more.setdefault("is_hidden", parent.is_hidden)
    frame = Frame(parent.run, plan, given, (parent, visit), path, item_path=item_path, **more)
    await run_frame(frame)
    ends = {visit.node: visit for visit in frame.journal.ends()}
    ending = Ending(frame.journal.output(), frame.journal.output(is_narrowed=True))
    if not any(visit.shown for visit in ends.values()):
        return ending
    shown = {node: visit.shown or to_json(visit.result) for node, visit in ends.items()}
    by_node = ",".join(f"{to_json(node)}:{text}" for node, text in shown.items())
    return ending._replace(shown=shown.popitem()[1] if len(shown) == 1 else f"{{{by_node}}}")


def visible_input(plan: Plan, args: dict[str, Any], hidden: Sequence[str]) -> dict[str, Any]:
    """For the frame of a flow that is called with these arguments."""
    if not hidden:
        return {}
    return {"input": masked(args, hidden) if plan.input else HIDDEN}
