"""What a path means from inside one visit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from handrail.core.data import digest
from handrail.core.expressions import UNKNOWN, Parts, descend
from handrail.nodes.context import Frame
from handrail.nodes.journal import Visit
from handrail.nodes.state import LogEntry


@dataclass(frozen=True)
class VisitScope:
    frame: Frame
    visit: Visit
    with_stale: bool = False
    """Templates also see what a loop's earlier rounds produced. Conditions do not."""
    is_narrowed: bool = False
    """It has only what the tools' `fields` leave visible."""

    def narrowed(self) -> "VisitScope":
        return replace(self, is_narrowed=True) if self.frame.run.plan.hides_fields else self

    def lookup(self, path: Parts) -> Any:
        frame = self.frame
        visible = frame.visible if self.is_narrowed else {}
        match path[0]:
            case "input":
                return descend(visible.get("input", frame.input), path[1:])
            case "user":
                return descend(frame.run.record.identity.as_data(), path[1:])
            case "item":
                return descend(visible.get("item", frame.item), path[1:]) if frame.plan.is_item else UNKNOWN
            case "calls":
                call = next(self.calls(str(path[1])), None)
                return read_call(narrowed_call(call) if call and self.is_narrowed else call, path[2:])
        for visit in reversed(self._visits):
            if visit.node == path[0] and visit.done:
                return descend(visit.visible if self.is_narrowed else visit.result, path[2:])
        return self.outer.lookup(path) if self.outer and frame.plan.is_item else UNKNOWN

    @property
    def _visits(self) -> list[Visit]:
        return self.visit.history if self.with_stale else self.visit.current

    @property
    def outer(self) -> "VisitScope | None":
        caller = self.frame.caller
        return replace(self, frame=caller[0], visit=caller[1]) if caller else None

    def calls(self, tool: str) -> Iterator[LogEntry]:
        """Newest first, through this branch and then the flows around it."""
        for visit in reversed(self._visits):
            yield from (call for call in reversed(visit.calls) if call["tool"] == tool)
        if self.outer:
            yield from self.outer.calls(tool)


@dataclass(frozen=True)
class RuleScope:
    """For a tool rule, written in the flow of `home`, about a call made from `here`."""

    home: VisitScope
    here: VisitScope
    args: dict[str, Any]
    omitted: list[str]

    def lookup(self, path: Parts) -> Any:
        if path[0] == "args":
            return descend(self.args, path[1:])
        if path[0] == "calls":
            return read_call(next(filter(self._is_about_same, self.here.calls(str(path[1]))), None), path[2:])
        # A deployment may have moved the rule and the node that it reads out of the run's sub-flow.
        is_moved = path[0] not in self.home.frame.plan.nodes and path[0] in self.here.frame.plan.nodes
        return (self.here if is_moved else self.home).lookup(path)

    def _is_about_same(self, call: LogEntry) -> bool:
        """An argument that one call leaves out is not the same as one that the other gives."""
        if call["args"] is None:
            return False
        theirs = dict.fromkeys(call.get("omitted", ())) | call["args"]
        ours = dict.fromkeys(self.omitted) | self.args
        return all(digest(theirs[name]) == digest(ours[name]) for name in theirs.keys() & ours.keys())


def narrowed_call(call: LogEntry) -> LogEntry:
    visible = call.get("visible", {})
    data = visible.get("data", call["result"]["data"])
    return {"args": visible.get("args", call["args"]), "result": call["result"] | {"data": data}}


def read_call(call: LogEntry | None, path: Parts) -> Any:
    if call is None:
        return UNKNOWN
    known = {"args": call["args"], **call["result"]} if call["args"] is not None else dict(call["result"])
    if not known["success"]:
        del known["data"]
    return descend(known, path)
