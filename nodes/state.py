"""Graph state: plain data, in as few channels as will do."""

import operator
from typing import Annotated, Any, NamedTuple, NotRequired

from typing_extensions import TypedDict

LogEntry = dict[str, Any]
"""One fact about a visit. `kind` says which; `journal.Visit` reads them all."""


class Ending(NamedTuple):
    """A result, and how others see it."""

    result: Any
    visible: Any
    """Without what tools' `fields` hide."""
    shown: str | None = None
    """The text for a model, if that is not simply the result."""

    @classmethod
    def of(cls, entry: LogEntry) -> "Ending":
        return cls(entry["result"], entry.get("visible", entry["result"]), entry.get("shown"))

    def details(self) -> LogEntry:
        visible = (
            {} if self.visible is self.result or self.visible == self.result else {"visible": self.visible}
        )
        return {"result": self.result, **visible, **({"shown": self.shown} if self.shown else {})}


class Place(TypedDict):
    """Where an unfinished visit goes on."""

    at: str
    sent_by: str
    waiting: NotRequired[list[str]]
    """The requests that it paused on."""
    halted: NotRequired[int]
    """It failed with no fallback. The graph stays stopped until its frame has more renewals than this."""


def move(places: dict[str, Any], moves: dict[str, Any]) -> dict[str, Any]:
    return {visit: place for visit, place in (places | moves).items() if place is not None}


class State(TypedDict):
    log: Annotated[list[LogEntry], operator.add]
    """All that has happened in the run. It only grows, so a checkpoint stores just its new end."""
    active: Annotated[dict[str, Place], move]
    """By visit. Several entries are parallel branches."""
