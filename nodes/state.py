"""Graph state: plain data, in as few channels as will do."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, Self

from langchain_core.messages import AnyMessage
from langgraph.channels import BaseChannel
from langgraph.errors import EmptyChannelError
from langgraph.graph import add_messages
from typing_extensions import TypedDict

from handrail.core.slots import VisitId, visit_id
from handrail.nodes.log import LogEntry, StartEntry, VisitEntry
from handrail.nodes.plan import Plan

ROUTING = "(routing)"
"""Where a finished visit is while its node's edge takes it on."""


NEW_RUN = "(new run)"
"""Among changes to `active`, it drops what an earlier run on the thread has left there."""


class Position(TypedDict):
    """Where an unfinished visit goes on."""

    at: str
    sent_by: str
    waiting: NotRequired[list[str]]
    """The requests that it paused on."""
    halted: NotRequired[int]
    """It failed with no fallback. The graph stays stopped until its frame has more renewals than this."""
    seal: NotRequired[str]


class Reducer(BaseChannel[Any, Any, Any]):
    """LangGraph copies every channel at each conditional edge, and is slow to copy its own with a reducer."""

    __slots__ = ("value",)

    def __init__(self, typ: Any, key: str = "", value: Any = None) -> None:
        self.typ, self.key, self.value = typ, key, value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    @property
    def ValueType(self) -> Any:
        return self.typ

    @property
    def UpdateType(self) -> Any:
        return self.typ

    def get(self) -> Any:
        if self.value is None:
            raise EmptyChannelError
        return self.value

    def copy(self) -> Self:
        return type(self)(self.typ, self.key, self.value)

    def from_checkpoint(self, checkpoint: Any) -> Self:
        return type(self)(
            self.typ, self.key, checkpoint if isinstance(checkpoint, list | dict | str) else None
        )

    def update(self, values: Sequence[Any]) -> bool:
        for change in values:
            self.value = self.reduce(change)
        return bool(values)

    def reduce(self, change: Any) -> Any:
        """Unlike LangGraph's plain channel, it lets parallel nodes write in one step."""
        return change


class _Log(Reducer):
    __slots__ = ()

    def reduce(self, change: list[LogEntry]) -> list[LogEntry]:
        return change if change and change[0]["kind"] == "start" else (self.value or []) + change


class _Positions(Reducer):
    __slots__ = ()

    def reduce(self, change: dict[str, Position | None]) -> dict[str, Position]:
        places = change if NEW_RUN in change else (self.value or {}) | change
        return {visit: place for visit, place in places.items() if place is not None}


class State(TypedDict):
    log: Annotated[list[LogEntry], _Log]
    """All that has happened in the run. It only grows, so a checkpoint stores just its new end."""
    active: Annotated[dict[VisitId, Position], _Positions]
    """By visit. Several entries are parallel branches."""


class Input(TypedDict):
    input: NotRequired[Any]
    messages: NotRequired[Annotated[list[AnyMessage], add_messages]]


class Output(TypedDict):
    messages: NotRequired[Annotated[list[AnyMessage], add_messages]]
    run_id: Annotated[str, Reducer]
    output: Any
    results: dict[str, Any]


class FlowState(State, Input, Output):
    """Of a run's outermost graph."""


def first_visit(node: str) -> VisitEntry:
    return {"kind": "visit", "visit": visit_id(node, []), "after": []}


def first_position(node: str) -> Position:
    return {"at": node, "sent_by": ""}


def first_state(plan: Plan, run_id: str | None = None) -> dict[str, Any]:
    start = StartEntry(kind="start", run=run_id) if run_id else StartEntry(kind="start")
    active = {visit_id(node, []): first_position(node) for node in plan.start}
    return {"log": [start, *map(first_visit, plan.start)], "active": {NEW_RUN: None, **active}}
