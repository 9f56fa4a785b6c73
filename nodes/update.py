"""The state update that one execution of a graph node builds up."""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig

from handrail.models.interface import has_callbacks
from handrail.nodes.context import Frame
from handrail.nodes.journal import Visit, arrival
from handrail.nodes.state import Ending, LogEntry, Place
from handrail.storage import requests

UNDO_NODE = "flow.undo"


def tools_node(agent: str) -> str:
    return f"{agent}.tools"


def approval_node(node: str) -> str:
    return f"{node}.approval"


@dataclass(eq=False)
class Update:
    station: str
    frame: Frame
    active: dict[str, Place]
    config: RunnableConfig
    entries: list[LogEntry] = field(default_factory=list)
    moves: dict[str, Any] = field(default_factory=dict)
    write_follows: bool = False
    """The next step begins with a write, whose intent is committed first."""

    @property
    def may_take_two(self) -> bool:
        """Whether it may do the next node's work too: it is alone, and nobody is shown the graph's steps."""
        run = self.frame.run
        return len(self.active) == 1 and not (run.record.direct or run.is_lost or has_callbacks(self.config))

    def record(self, visit: Visit, kind: str, **details: Any) -> None:
        self._add({"kind": kind, "visit": visit.id, **details})

    def finish(self, visit: Visit, result: Any) -> None:
        self.end(visit, Ending(result, result))

    def end(self, visit: Visit, ending: Ending) -> None:
        self.record(visit, "result", **(details := ending.details()))
        visible = {"result": ending.visible} if "visible" in details else None
        self.frame.emit("node_finished", visit, visible, result=ending.result)

    def open(self, node: str, after: list[Visit], **details: Any) -> Visit:
        entry = arrival(node, [parent.id for parent in after], **details)
        self._add(entry)
        visit = self.frame.journal.visits[entry["visit"]]
        self.place(visit, node)
        return visit

    def place(self, visit: Visit, at: str, **details: Any) -> None:
        self.moves[visit.id] = {"at": at, "sent_by": self.station, **details}

    def close(self, visit: Visit) -> None:
        self.moves[visit.id] = None

    async def abandon(self, visit: Visit) -> None:
        """The visit's unfinished work will not be taken up, so nobody should answer its requests."""
        run, path = self.frame.run, f"{self.frame.path}{visit.id}"
        await run.lease.write(requests.void_under, run.record.key, path, "the run has gone on without it")

    def announce(self, visit: Visit) -> None:
        """Tell listeners that the visit is at work, once per stretch of the run."""
        if not visit.is_announced:
            visit.is_announced = True
            item = {"item": self.frame.item} if self.frame.plan.is_item else {}
            visible = {"item": self.frame.visible["item"]} if "item" in self.frame.visible else None
            self.frame.emit("node_started", visit, visible, **item)

    def _add(self, entry: LogEntry) -> None:
        self.entries.append(entry)
        self.frame.journal.record(entry)
