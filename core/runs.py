"""Runs and requests, as callers see them."""

from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

from handrail.core.errors import ConflictError
from handrail.core.reasons import Code, Reason, error_fields


class Status(StrEnum):
    RECEIVED = "received"
    PLANNING = "planning"
    TOOL_PENDING = "tool_pending"
    TOOL_RUNNING = "tool_running"
    OBSERVING = "observing"
    WAITING_HUMAN = "waiting_human"
    COMPLETED = "completed"
    FAILED_RETRYABLE = "failed_retryable"
    FAILED_FINAL = "failed_final"
    CANCELLED = "cancelled"

    def __repr__(self) -> str:
        return repr(self.value)


FINAL = frozenset({Status.COMPLETED, Status.FAILED_FINAL, Status.CANCELLED})
AT_REST = FINAL | {Status.WAITING_HUMAN, Status.FAILED_RETRYABLE}

_AT_WORK = frozenset({Status.PLANNING, Status.TOOL_PENDING, Status.TOOL_RUNNING, Status.OBSERVING})
_NEXT = {
    Status.RECEIVED: {Status.PLANNING, Status.CANCELLED},
    # Parallel branches take turns, so any working status can follow any other. A worker that is
    # stopped puts its run back as `received`.
    **dict.fromkeys(_AT_WORK, frozenset(Status)),
    Status.WAITING_HUMAN: {Status.PLANNING, Status.CANCELLED},
    Status.FAILED_RETRYABLE: {Status.PLANNING, Status.CANCELLED, Status.FAILED_FINAL},
}


def check_transition(run_id: str, old: Status, new: Status) -> None:
    if new not in _NEXT.get(old, ()):
        raise ConflictError(f"run {run_id} is {old}, so it cannot become {new}")


RequestKind = Literal["approval", "outcome_unknown", "review", "question", "fallback"]

DECISIONS: dict[RequestKind, tuple[str, ...]] = {
    "approval": ("approve", "edit", "reject"),
    "outcome_unknown": ("done", "retry", "abort"),
    "review": ("approve", "reject"),
    "question": ("answer",),
    "fallback": ("retry", "answer", "abort"),
}


@dataclass(frozen=True)
class Request:
    """Something that a run needs from a person."""

    id: str
    kind: RequestKind
    node: str
    reason: str
    tool: str | None = None
    args: dict[str, Any] | None = None
    approvers: tuple[str, ...] = ()
    """The permissions that whoever decides must hold. For a fallback, only an `answer` needs them."""
    expires_at: float | None = None
    visible: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The fields that differ for the run's own user, from whom a tool's `fields` hides something."""
    code: Code = "other"
    values: dict[str, Any] = field(default_factory=dict)
    """With `code`, what `reason` says, for a program to read."""

    @property
    def decisions(self) -> tuple[str, ...]:
        return DECISIONS[self.kind]

    def as_data(self) -> dict[str, Any]:
        return _public(self) | {"decisions": list(self.decisions)}

    def narrowed(self) -> "Request":
        return replace(self, **self.visible, visible={})


def _public(record: object) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name != "visible"}


@dataclass
class Usage:
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class Run:
    """A run as it stood when a call returned."""

    run_id: str
    status: Status
    output: Any = None
    results: dict[str, Any] = field(default_factory=dict)
    pending: list[Request] = field(default_factory=list)
    error: str | None = None
    error_code: Code | None = None
    error_values: dict[str, Any] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    visible: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The output and the results, where they differ for the run's own user."""

    def narrowed(self) -> "Run":
        """As its own user may see it."""
        return replace(
            self,
            output=self.visible.get("output", self.output),
            results=self.results | self.visible.get("results", {}),
            pending=[request.narrowed() for request in self.pending],
            visible={},
        )

    @property
    def id(self) -> str:
        return self.run_id

    def as_data(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return _public(self) | {
            "pending": [request.as_data() for request in self.pending],
            "usage": asdict(self.usage),
        }


def no_run(error: str) -> dict[str, Any]:
    """What stands in for a run's object where a call was refused."""
    return (
        Run("", Status.RECEIVED).as_data()
        | {"run_id": None, "status": None}
        | error_fields(Reason.other(error))
    )
