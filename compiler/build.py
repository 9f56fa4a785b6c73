"""The build pass: a plan becomes a LangGraph `StateGraph`."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END, START, StateGraph

from handrail.compiler.layout import can_fail, fallback_edges, route_edges
from handrail.nodes import agent, human, routing, steps, tool_node, undo
from handrail.nodes.base import BaseNode, Work
from handrail.nodes.plan import NOTIFY_HUMAN, UNDO, Agent, Each, FlowStep, Join, Node, Plan, Review, ToolStep
from handrail.nodes.state import State
from handrail.nodes.update import UNDO_NODE, approval_node, tools_node


@dataclass
class _Stop:
    """A graph node, and where a branch can go from it."""

    station: BaseNode
    edges: list[tuple[str, str]] = field(default_factory=list)


class _Edges(Runnable[State, list[Hashable]]):
    """The conditional edges out of one node: to wherever that node has just sent a branch."""

    def __init__(self, source: str, edges: list[tuple[str, str]], last: str) -> None:
        self.name, self._source, self._last = "route", source, last
        by_target: dict[str, list[str]] = {}
        for target, label in edges:
            by_target.setdefault(last if target == END else target, []).append(label)
        self.path_map: dict[Hashable, str] = {}
        for target, labels in by_target.items():
            # LangGraph shows a path's key as its label, and a key can have only one target.
            label = " or ".join(dict.fromkeys(filter(None, labels))) or target
            self.path_map[f"{label} ({target})" if label in self.path_map else label] = target
        self._keys = {target: key for key, target in self.path_map.items()}

    def invoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> list[Hashable]:
        targets = {place["at"] for place in input["active"].values() if place["sent_by"] == self._source}
        onward = targets - {self._source} if targets else self._keys.keys() & {self._last}
        return [self._keys[target] for target in onward if self._source != UNDO_NODE]

    async def ainvoke(
        self, input: State, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Hashable]:
        return self.invoke(input)


def build(plan: Plan) -> StateGraph[Any, Any, Any, Any]:
    graph: StateGraph[Any, Any, Any, Any] = StateGraph(State)
    for name, stop in _all_stops(plan).items():
        graph.add_node(name, stop.station)
    for name in plan.start:
        graph.add_edge(START, name)
    return graph


def add_flow(
    graph: StateGraph[Any, Any, Any, Any],
    plan: Plan,
    first: str,
    last: str,
    wrap: Callable[[BaseNode], Runnable[Any, Any]],
) -> None:
    """The same nodes and routes as `build` makes, with edges that can be drawn."""
    stops = _all_stops(plan)
    for name, stop in stops.items():
        graph.add_node(name, wrap(stop.station))
    for name, stop in stops.items():
        edges = _Edges(name, stop.edges, last)
        graph.add_conditional_edges(name, edges, edges.path_map)
    for name in plan.start:
        graph.add_edge(first, name)


def _all_stops(plan: Plan) -> dict[str, _Stop]:
    stops = {stop.station.name: stop for node in plan.nodes.values() for stop in _stops(plan, node)}
    return stops | _fallback_stops(stops)


def _stops(plan: Plan, node: Node) -> Iterator[_Stop]:
    name = node.name
    routes = list(route_edges(plan, name))
    fallbacks = [
        (UNDO_NODE if action == UNDO else action, f"on {trigger}")
        for action, trigger in (fallback_edges(plan, name) if can_fail(plan, node) else ())
    ]
    work: Work
    match node:
        case Review():
            yield _Stop(BaseNode(name, partial(human.review, node)), routes + fallbacks)
            return
        case Join():
            yield _Stop(BaseNode(name, partial(routing.join, node)), routes + fallbacks)
            return
        case Agent():
            yield _Stop(
                BaseNode(name, partial(agent.think, node)),
                [(tools_node(name), "tool calls"), *routes, *fallbacks],
            )
            worker, work, onward = tools_node(name), partial(tool_node.act, node), [(name, ""), *fallbacks]
        case ToolStep():
            worker, work, onward = name, partial(steps.call_tool, node), routes + fallbacks
        case FlowStep():
            worker, work, onward = name, partial(steps.call_flow, node), routes + fallbacks
        case Each():
            worker, work, onward = name, partial(steps.for_each, node), routes + fallbacks
    if getattr(node, "may_wait", True):
        # It does the same work, so that a call runs the moment it is approved.
        yield _Stop(BaseNode(approval_node(name), work), onward)
        yield _Stop(
            BaseNode(worker, work, approval_node(name)), [(approval_node(name), "needs a person"), *onward]
        )
    else:
        yield _Stop(BaseNode(worker, work), onward)


def _fallback_stops(stops: dict[str, _Stop]) -> dict[str, _Stop]:
    senders = {
        action: [name for name, stop in stops.items() if any(target == action for target, _ in stop.edges)]
        for action in (NOTIFY_HUMAN, UNDO_NODE)
    }
    added = {}
    if senders[NOTIFY_HUMAN]:
        added[NOTIFY_HUMAN] = _Stop(
            BaseNode(NOTIFY_HUMAN, human.notify_human), [(name, "") for name in senders[NOTIFY_HUMAN]]
        )
    if senders[UNDO_NODE]:
        added[UNDO_NODE] = _Stop(BaseNode(UNDO_NODE, undo.undo), [(END, "")])
    return added
