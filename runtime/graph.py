"""`flow.graph`: the flow's graph with a first and a last node that open and close a run themselves."""

from typing import Annotated, Any, NotRequired, cast

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command
from pydantic import WithJsonSchema
from typing_extensions import TypedDict

from handrail.compiler.build import add_flow
from handrail.core.errors import InputError, NotFoundError
from handrail.core.expressions import as_text
from handrail.core.runs import Status
from handrail.core.signals import Failure
from handrail.nodes.base import AsyncNode, BaseNode
from handrail.nodes.context import ActiveRun, Frame
from handrail.nodes.plan import Plan
from handrail.nodes.state import State
from handrail.nodes.subgraphs import first_state
from handrail.nodes.update import UNDO_NODE
from handrail.runtime.executor import release, status_after
from handrail.runtime.inputs import Start, input_schema, new_run
from handrail.runtime.services import Services
from handrail.storage import leases, lifecycle, runs
from handrail.storage.database import Transaction
from handrail.storage.leases import Lease

START_NODE = "flow.start"
FINISH_NODE = "flow.finish"


class Input(TypedDict):
    input: NotRequired[Any]
    messages: NotRequired[Annotated[list[AnyMessage], add_messages]]


class DirectState(State, Input):
    run_id: str
    output: Any
    results: dict[str, Any]


def direct_graph(services: Services, studio_user: Start | None = None) -> StateGraph[Any, Any, Any, Any]:
    """Its runs are anonymous, unless it is for Studio, where whoever starts the server says who they are."""
    plan = services.deployed
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(DirectState, input_schema=_input_form(plan))
    graph.add_node(START_NODE, _Start(services, studio_user))
    graph.add_node(FINISH_NODE, _Finish(services, studio_user))
    add_flow(graph, plan, START_NODE, FINISH_NODE, lambda station: _InRun(services, studio_user, station))
    return graph.add_edge(START, START_NODE).add_edge(FINISH_NODE, END)


def _input_form(plan: Plan) -> Any:
    fields = {"input": NotRequired[Annotated[Any, WithJsonSchema(input_schema(plan))]]}
    return cast(Any, TypedDict)("Input", Input.__annotations__ | fields)


def _thread(config: RunnableConfig | None) -> str | None:
    """Set apart from the threads of `Flow.invoke`, whose conversations an anonymous caller must not see."""
    thread_id = (config or {}).get("configurable", {}).get("thread_id")
    return None if thread_id is None else f"{runs.DIRECT_THREAD}{thread_id}"


def _enter(tx: Transaction, run_id: str, thread: str | None, step: int) -> runs.RunRecord:
    """State can be edited, so it is trusted only to pick among this thread's own runs."""
    record = runs.find(tx, run_id, None)
    if not record.direct or record.thread != thread:
        raise NotFoundError(f"this thread has no run '{record.id}'")
    return leases.enter_step(tx, record.key, step)


class _Node(AsyncNode):
    def __init__(self, services: Services, studio_user: Start | None) -> None:
        self._services, self._studio_user = services, studio_user

    async def _frame(self, state: DirectState, config: RunnableConfig | None) -> Frame:
        services, step = self._services, (config or {}).get("metadata", {}).get("langgraph_step", 0)
        record = await services.database.write(_enter, str(state.get("run_id")), _thread(config), step)
        services.require_own_models(services.deployed, record)
        run = ActiveRun(services, services.deployed, Lease(services.database, record))
        run.takes_unnamed_answers = self._studio_user is not None
        return Frame(run, services.deployed, record.input)


class _Start(_Node):
    async def ainvoke(self, input: DirectState, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        services, plan = self._services, self._services.deployed
        given, last = input.get("input"), next(reversed(input.get("messages", [])), None)
        said = [] if given is None else [HumanMessage(as_text(given))]
        if given is None and not isinstance(last, HumanMessage):
            raise InputError('invoke the graph with {"input": ...}, or with a user\'s message in "messages"')
        record = new_run(
            plan,
            services.text,
            str(last.text) if given is None and last else given,
            (self._studio_user or Start()) | {"thread": _thread(config)},
        )
        services.check_environment(plan, record.identity.tenant)
        record.given_models = services.given_models
        await services.declare_keys()
        await services.database.write(lifecycle.create_direct, record, services.text, input.get("run_id"))
        first = first_state(plan)
        return {
            "log": [{"kind": "start"}, *first["log"]],
            "active": dict.fromkeys(input["active"]) | first["active"],
            "messages": said,
            "run_id": record.id,
            "input": None,  # or a later message on this thread would be taken for this input again
            "output": None,
            "results": {},
        }


class _InRun(_Node):
    def __init__(self, services: Services, studio_user: Start | None, station: BaseNode) -> None:
        super().__init__(services, studio_user)
        self._station = station

    async def ainvoke(self, input: DirectState, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        assert config
        frame = await self._frame(input, config)
        lease = frame.run.lease
        try:
            async with self._services.running(frame.run):
                moved = await self._station.serve(frame, input, config)
        except GraphInterrupt:
            lease.become(Status.WAITING_HUMAN)
            await lease.renew()
            raise
        except Failure as failure:
            await release(frame, status_after(failure), failure.message)
            raise
        await lease.renew()
        # Staying put, and starting over after an undo, are no routes of the flow, so they are not edges.
        name = self._station.name
        goto = sorted(moved.onward if name == UNDO_NODE else moved.onward & {name})
        return Command(update=moved.update, goto=goto) if goto else moved.update


class _Finish(_Node):
    async def ainvoke(self, input: DirectState, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if input["active"]:  # other branches are still at work
            return None
        frame = await self._frame(input, config)
        frame.journal.catch_up(input["log"])
        run = await release(frame, Status.COMPLETED)
        return {"output": run.output, "results": run.results, "messages": [AIMessage(as_text(run.output))]}
