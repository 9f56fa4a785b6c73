"""What an agent and its model have said in one visit, with the counts that its limits go by."""

from dataclasses import dataclass, field
from typing import Any

from handrail.nodes.log import CallEntry, ModelEntry, TranscriptEntry
from handrail.nodes.window import Window


@dataclass(slots=True)
class Counts:
    """A retry starts them again."""

    steps: int = 0
    repairs: int = 0
    mistakes: int = 0
    """Turns in a row in which a call was refused or broke."""
    streak: int = 1
    """Turns in a row with identical calls."""


@dataclass(slots=True)
class Transcript:
    entries: list[TranscriptEntry] = field(default_factory=list)
    turns: list[ModelEntry] = field(default_factory=list)
    unanswered: list[dict[str, Any]] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)
    counts: Counts = field(default_factory=Counts)
    window: Window | None = None
    """Kept from turn to turn, but not in the log."""
    _has_erred: bool = False

    def add(self, entry: TranscriptEntry) -> None:
        self.entries.append(entry)
        if entry["kind"] == "model":
            self._begin_turn(entry)
        elif entry["kind"] == "call":
            self._answer(entry)
        else:
            self.counts.repairs += 1

    def _begin_turn(self, entry: ModelEntry) -> None:
        counts, signature = self.counts, entry.get("signature")
        is_same = signature and self.turns and signature == self.turns[-1].get("signature")
        counts.steps, counts.streak = counts.steps + 1, counts.streak + 1 if is_same else 1
        self.turns.append(entry)
        self.unanswered, self._has_erred = entry["message"].get("tool_calls", []), False
        self.call_ids.update(call["id"] for call in self.unanswered)

    def _answer(self, entry: CallEntry) -> None:
        self.unanswered = [call for call in self.unanswered if call["id"] != entry.get("id")]
        if entry.get("mistake") and not self._has_erred:
            self._has_erred = True
            self.counts.mistakes += 1
        if not self.unanswered and not self._has_erred:
            self.counts.mistakes = 0
        self.counts.repairs += bool(entry.get("repair"))
