"""What `stream` yields."""

from dataclasses import dataclass, field
from typing import Any, Literal

from handrail.core.runs import Run

EventKind = Literal[
    "run_started",
    "node_started",
    "token",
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
