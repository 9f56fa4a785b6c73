"""The conditional edges out of one graph node."""

from collections.abc import Hashable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END

from handrail.core.slots import VisitId
from handrail.nodes import routing
from handrail.nodes.base import AsyncNode
from handrail.nodes.context import DRIVER_KEY, Frame, driver_of
from handrail.nodes.state import ROUTING, State
from handrail.nodes.update import UNDO_NODE


class Edges(AsyncNode):
    def __init__(self, source: str, edges: list[tuple[str, str]], last: str) -> None:
        """`edges` are targets with their labels. `last` is where a branch goes when it ends."""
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

    async def ainvoke(
        self, input: State, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Hashable]:
        assert config
        frame = driver_of(config).frame if DRIVER_KEY in config["configurable"] else None
        sent = {
            visit: each["at"] for visit, each in input["active"].items() if each["sent_by"] == self._source
        }
        targets = set() if sent else {self._last}
        for visit, at in sent.items():
            targets |= self._chosen(frame, visit) if at == ROUTING else {at} - {self._source}
        return [key for target, key in self._keys.items() if target in targets and self._source != UNDO_NODE]

    def _chosen(self, frame: Frame | None, visit: VisitId) -> set[str]:
        if frame is None:  # under `update_state`. A node that the routes do not lead to does nothing
            return set(self._keys)
        return set(routing.take_route(frame, frame.journal.visits[visit]).targets or [self._last])
