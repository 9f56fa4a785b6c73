"""What `stream` yields."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from handrail.core.runs import Run

EventKind = Literal[
    "run_started",
    "node_started",
    "token",
    "retry",
    "tool_started",
    "tool_finished",
    "node_finished",
    "route",
    "fallback",
    "request",
    "run_finished",
]


@dataclass(frozen=True)
class Event:
    kind: EventKind
    run_id: str
    node: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    run: Run | None = None
    """Set on the last event, `run_finished`."""
    id: int | None = None
    """Grows from each of a run's events to the next. `run_finished` has none."""
    visible: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The parts of `data` that differ for the run's own user."""

    def narrowed(self) -> "Event":
        if not (self.visible or self.run):
            return self
        return replace(self, data=self.data | self.visible, run=self.run and self.run.narrowed(), visible={})

    @classmethod
    def finishing(cls, run: Run) -> "Event":
        return cls("run_finished", run.run_id, data={"status": run.status}, run=run)

    def as_data(self) -> dict[str, Any]:
        data = self.data | {"run": self.run.as_data()} if self.run else self.data
        return {"id": self.id, "kind": self.kind, "run_id": self.run_id, "node": self.node, "data": data}
