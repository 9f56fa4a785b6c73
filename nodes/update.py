"""The state update that one execution of a graph node builds up."""

from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig

from handrail.core.slots import VisitId, visit_id
from handrail.nodes import seals
from handrail.nodes.context import Frame
from handrail.nodes.log import Ending, LogEntry, VisitEntry
from handrail.nodes.state import Position
from handrail.nodes.visit import Visit
from handrail.storage import requests

FINISH_NODE = "flow.finish"
UNDO_NODE = "flow.undo"


def tools_node(agent: str) -> str:
    return f"{agent}.tools"


def approval_node(node: str) -> str:
    return f"{node}.approval"


@dataclass(eq=False)
class Update:
    node: str
    frame: Frame
    active: dict[VisitId, Position]
    config: RunnableConfig
    entries: list[LogEntry] = field(default_factory=list)
    moves: dict[VisitId, Position | None] = field(default_factory=dict)

    def sealed(self) -> dict[str, Any]:
        for visit, position in self.moves.items():
            if position:
                seals.seal(self.frame, self.frame.journal.visits[visit], position)
        return {"log": self.entries, "active": self.moves}

    def add(self, entry: LogEntry) -> None:
        self.entries.append(entry)
        self.frame.journal.record(entry)

    def mark(self, visit: Visit, kind: Literal["retry", "edited"]) -> None:
        self.add({"kind": kind, "visit": visit.id})

    def finish(self, visit: Visit, result: Any) -> None:
        self.end(visit, Ending(result, result))

    def end(self, visit: Visit, ending: Ending) -> None:
        details = ending.details()
        self.add({"kind": "result", "visit": visit.id, **details})
        visible = {"result": ending.visible} if "visible" in details else None
        self.frame.emit("node_finished", visit, visible, result=ending.result)

    def open(
        self, node: str, after: list[Visit], route: str = "", handles: str | None = None, join: bool = False
    ) -> Visit:
        parents = sorted(parent.id for parent in after)
        entry = VisitEntry(kind="visit", visit=visit_id(node, parents), after=parents)
        if route:
            entry["route"] = route
        if handles is not None:
            entry["handles"] = handles
        if join:
            entry["join"] = True
        self.add(entry)
        visit = self.frame.journal.visits[entry["visit"]]
        self.place(visit, node)
        return visit

    def place(self, visit: Visit, at: str) -> Position:
        position = self.moves[visit.id] = Position(at=at, sent_by=self.node)
        return position

    def close(self, visit: Visit) -> None:
        self.moves[visit.id] = None

    async def abandon(self, visit: Visit) -> None:
        """The visit's unfinished work will not be taken up, so nobody should answer its requests."""
        run, path = self.frame.run, f"{self.frame.path}{visit.id}"
        await run.lease.write(requests.void_under, run.record.key, path, "the run has gone on without it")

    def announce(self, visit: Visit) -> None:
        """Tell listeners that the visit is at work, once per stretch of the run."""
        if visit.id not in self.frame.announced:
            self.frame.announced.add(visit.id)
            item = {"item": self.frame.item} if self.frame.plan.is_item else {}
            visible = {"item": self.frame.visible["item"]} if "item" in self.frame.visible else None
            self.frame.emit("node_started", visit, visible, **item)
