"""What a path means from inside one visit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from handrail.core.expressions import UNKNOWN, Parts, descend
from handrail.nodes.context import Frame
from handrail.nodes.log import CallEntry
from handrail.nodes.visit import Visit
from handrail.tools.rule_scope import read_call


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
                if (call := next(self.calls(str(path[1])), None)) is None:
                    return UNKNOWN
                args, result = narrowed_call(call) if self.is_narrowed else (call["args"], call["result"])
                return read_call(args, result, path[2:])
        for visit in reversed(self._visits):
            if visit.node == path[0] and visit.ending:
                return descend(visit.ending.seen(self.is_narrowed), path[2:])
        return self.outer.lookup(path) if self.outer and frame.plan.is_item else UNKNOWN

    @property
    def _visits(self) -> list[Visit]:
        return self.visit.history if self.with_stale else self.visit.current

    @property
    def outer(self) -> "VisitScope | None":
        caller = self.frame.caller
        return replace(self, frame=caller[0], visit=caller[1]) if caller else None

    def calls(self, tool: str) -> Iterator[CallEntry]:
        """Newest first, through this branch and then the flows around it."""
        for visit in reversed(self._visits):
            yield from (call for call in reversed(visit.calls) if call["tool"] == tool)
        if self.outer:
            yield from self.outer.calls(tool)

    def visit_paths(self) -> Iterator[str]:
        """In the same order."""
        yield from (self.frame.path + visit.id for visit in reversed(self._visits))
        if self.outer:
            yield from self.outer.visit_paths()
        elif self.frame.called_from:
            yield self.frame.called_from


def narrowed_call(call: CallEntry) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """Its arguments and its result."""
    visible = call.get("visible", {})
    data = visible.get("data", call["result"]["data"])
    return visible.get("args", call["args"]), call["result"] | {"data": data}
