"""The build pass: a plan becomes a LangGraph `StateGraph`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NotRequired, cast

from langgraph.graph import END, START, StateGraph
from pydantic import WithJsonSchema
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from handrail.compiler.layout import can_fail, fallback_edges, route_edges
from handrail.nodes import agent, for_each, human, routing, steps, tool_node, undo
from handrail.nodes.base import BaseNode, FinishNode, Work
from handrail.nodes.edges import Edges
from handrail.nodes.plan import NOTIFY_HUMAN, UNDO, Agent, Each, FlowStep, Join, Node, Plan, Review, ToolStep
from handrail.nodes.state import FlowState, Input, Output, State
from handrail.nodes.update import FINISH_NODE, UNDO_NODE, approval_node, tools_node

_WORK: dict[type[Node], Callable[..., Any]] = {
    Agent: agent.call_model,
    ToolStep: steps.call_tool,
    FlowStep: steps.call_flow,
    Each: for_each.run_items,
    Review: human.review,
    Join: routing.join,
}


@dataclass
class _Stop:
    """A graph node, and where a branch can go from it."""

    name: str
    work: Work
    edges: list[tuple[str, str]]
    waits_at: str | None = None
    is_last: bool = False
    """When it has a result, the run is over."""
    has_routes: bool = True
    """An agent's tool nodes have none, and name their next node themselves, which costs less than an edge."""


def build(plan: Plan, is_inner: bool = False) -> StateGraph[Any, Any, Any, Any]:
    """An inner graph, for a sub-flow or an item, is part of its caller's run, so it opens and ends none."""
    graph: StateGraph[Any, Any, Any, Any]
    if is_inner:
        graph = StateGraph(State)
    else:
        graph = StateGraph(FlowState, input_schema=_input_form(plan), output_schema=Output)
    stops = _all_stops(plan)
    for name, stop in stops.items():
        edges = Edges(name, stop.edges, END if is_inner or stop.is_last else FINISH_NODE)
        node = BaseNode(name, stop.work, stop.waits_at, stop.is_last and not is_inner, stop.has_routes)
        if not stop.has_routes:
            graph.add_node(
                name, node, destinations={target: str(label) for label, target in edges.path_map.items()}
            )
            continue
        graph.add_node(name, node).add_conditional_edges(name, edges, edges.path_map)
        if FINISH_NODE in edges.path_map.values() and FINISH_NODE not in graph.nodes:
            graph.add_node(FINISH_NODE, FinishNode()).add_edge(FINISH_NODE, END)
    for name in plan.start:
        graph.add_edge(START, name)
    return graph


def _input_form(plan: Plan) -> Any:
    fields = {"input": NotRequired[Annotated[Any, WithJsonSchema(plan.input_schema)]]}
    hidden: Any = SkipJsonSchema
    unasked = dict.fromkeys(
        [*State.__annotations__, "output", "results"], NotRequired[Annotated[Any, hidden()]]
    )
    return cast(Any, TypedDict)("Input", Input.__annotations__ | fields | unasked)


def _all_stops(plan: Plan) -> dict[str, _Stop]:
    stops = {stop.name: stop for node in plan.nodes.values() for stop in _stops(plan, node)}
    return stops | _fallback_stops(stops)


def _stops(plan: Plan, node: Node) -> Iterator[_Stop]:
    name = node.name
    routes = list(route_edges(plan, name))
    fallbacks = [
        (UNDO_NODE if action == UNDO else action, f"on {trigger}")
        for action, trigger in (fallback_edges(plan, name) if can_fail(plan, node) else ())
    ]
    worker, work, onward = name, partial(_WORK[type(node)], node), routes + fallbacks
    is_last, has_routes = not (plan.has_branches or name in plan.routes), True
    if isinstance(node, Agent):
        yield _Stop(name, work, [(tools_node(name), "tool calls"), *onward], is_last=is_last)
        worker, work, onward = tools_node(name), partial(tool_node.call_tools, node), [(name, ""), *fallbacks]
        is_last = has_routes = False
    if node.needs_approval_node:
        # It does the same work, so that a call runs the moment it is approved.
        yield _Stop(approval_node(name), work, onward, None, is_last, has_routes)
        yield _Stop(
            worker,
            work,
            [(approval_node(name), "needs a person"), *onward],
            approval_node(name),
            is_last,
            has_routes,
        )
    else:
        yield _Stop(worker, work, onward, None, is_last, has_routes)


def _fallback_stops(stops: dict[str, _Stop]) -> dict[str, _Stop]:
    senders = {
        action: [name for name, stop in stops.items() if any(target == action for target, _ in stop.edges)]
        for action in (NOTIFY_HUMAN, UNDO_NODE)
    }
    added = {}
    if senders[NOTIFY_HUMAN]:
        added[NOTIFY_HUMAN] = _Stop(
            NOTIFY_HUMAN, human.notify_human, [(name, "") for name in senders[NOTIFY_HUMAN]]
        )
    if senders[UNDO_NODE]:
        added[UNDO_NODE] = _Stop(UNDO_NODE, undo.undo, [(END, "")], is_last=True)
    return added
