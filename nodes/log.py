"""The entries of a run's log. They are plain data, and part of the stored format."""

from typing import Any, Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from handrail.core.reasons import Code
from handrail.core.signals import Trigger
from handrail.core.slots import Slot, VisitId
from handrail.tools.call import Verdict


class StartEntry(TypedDict):
    """A new run begins on this thread."""

    kind: Literal["start"]
    run: NotRequired[str]
    """Its id, under `flow.graph`."""


class VisitEntry(TypedDict):
    kind: Literal["visit"]
    visit: VisitId
    after: list[VisitId]
    route: NotRequired[str]
    handles: NotRequired[str]
    """The failure that it is the fallback for."""
    join: NotRequired[bool]


class ModelEntry(TypedDict):
    kind: Literal["model"]
    visit: VisitId
    message: dict[str, Any]
    tokens: list[int]
    signature: NotRequired[str]
    """Of its calls, to notice a loop."""
    echo: NotRequired[dict[str, Any]]
    """The message as it can be sent back, if that differs."""
    fallback: NotRequired[str]
    """The model that answered in place of the agent's own."""
    cut_off: NotRequired[bool]


class CallEntry(TypedDict):
    kind: Literal["call"]
    visit: VisitId
    tool: str | None
    """None if the model called something that is no tool."""
    result: dict[str, Any]
    args: NotRequired[dict[str, Any] | None]
    id: NotRequired[str]
    """The provider's, if a model made it."""
    verdict: NotRequired[Verdict]
    """If it did not run."""
    code: NotRequired[Code]
    values: NotRequired[dict[str, Any]]
    shown: NotRequired[str]
    visible: NotRequired[dict[str, Any]]
    mistake: NotRequired[bool]
    transient: NotRequired[bool]
    repair: NotRequired[bool]
    unknown: NotRequired[str]
    """The name of a tool that the agent does not have."""
    opened: NotRequired[str]
    """The group of tools that it opened."""
    undoes: NotRequired[Slot]


class RepairEntry(TypedDict):
    kind: Literal["repair"]
    visit: VisitId
    text: str


class Ended(TypedDict):
    result: Any
    visible: NotRequired[Any]
    shown: NotRequired[str]


class ResultEntry(Ended):
    kind: Literal["result"]
    visit: VisitId


class ItemEntry(Ended):
    kind: Literal["item"]
    visit: VisitId
    index: int


class ItemsStartedEntry(TypedDict):
    kind: Literal["items_started"]
    visit: VisitId
    count: int


class FailureEntry(TypedDict):
    kind: Literal["failure"]
    visit: VisitId
    trigger: Trigger
    message: str
    code: NotRequired[Code]
    values: NotRequired[dict[str, Any]]
    retryable: bool
    limit: str | None
    at: str
    action: str


class MarkEntry(TypedDict):
    """`edited` says that graph state was changed from outside."""

    kind: Literal["retry", "edited"]
    visit: VisitId


TranscriptEntry = ModelEntry | CallEntry | RepairEntry
WorkEntry = TranscriptEntry | ResultEntry | ItemEntry | ItemsStartedEntry | FailureEntry | MarkEntry
LogEntry = StartEntry | VisitEntry | WorkEntry


class Ending(NamedTuple):
    """A result, and how others see it."""

    result: Any
    visible: Any
    """Without what tools' `fields` hide."""
    shown: str | None = None
    """The text for a model, if that is not simply the result."""

    @classmethod
    def of(cls, entry: Ended) -> "Ending":
        return cls(entry["result"], entry.get("visible", entry["result"]), entry.get("shown"))

    def seen(self, is_narrowed: bool) -> Any:
        return self.visible if is_narrowed else self.result

    def details(self) -> Ended:
        details = Ended(result=self.result)
        if self.visible is not self.result and self.visible != self.result:
            details["visible"] = self.visible
        if self.shown:
            details["shown"] = self.shown
        return details
