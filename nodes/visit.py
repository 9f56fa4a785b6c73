"""A visit: one node's turn at work, linked to the visits that led to it."""

from collections import Counter
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Self

from handrail.core.slots import VisitId, node_of
from handrail.nodes.log import CallEntry, Ending, FailureEntry, VisitEntry, WorkEntry
from handrail.nodes.plan import NOTIFY_HUMAN
from handrail.nodes.transcript import Counts, Transcript


@dataclass(slots=True)
class Branch:
    """What has happened on the way to a visit."""

    depth: int = 0
    rounds: int = 0
    """Hand-overs."""
    taken: Counter[str] = field(default_factory=Counter)
    """How often each route has been taken."""
    fallbacks: int = 0
    is_edited: bool = False
    """Graph state has been changed from outside."""

    @classmethod
    def after(cls, earlier: "list[Branch]", entry: VisitEntry) -> Self:
        new = cls()
        for branch in earlier:
            new.depth, new.fallbacks = max(new.depth, branch.depth + 1), max(new.fallbacks, branch.fallbacks)
            new.is_edited |= branch.is_edited
            if "handles" not in entry:  # a fallback starts the counts afresh
                new.rounds = max(new.rounds, branch.rounds)
                new.taken = new.taken | branch.taken if new.taken else branch.taken.copy()
        new.fallbacks += "handles" in entry
        if "route" in entry:
            new.rounds += 1
            new.taken[entry["route"]] += 1
        return new


@dataclass(slots=True)
class Items:
    """Of a `for_each`."""

    started: int = 0
    ended: dict[int, Ending] = field(default_factory=dict)


@dataclass(slots=True)
class Failures:
    standing: FailureEntry | None = None
    retries: int = 0
    escalations: int = 0
    """How many have gone to a person."""


class Visit:
    def __init__(self, entry: VisitEntry, parents: "list[Visit]") -> None:
        self.id: VisitId = entry["visit"]
        self.node, self.parents, self.is_leaf = node_of(self.id), parents, True
        self.is_join, self.handles = "join" in entry, entry.get("handles")
        self.branch: Branch = Branch.after([parent.branch for parent in parents], entry)
        self.transcript, self.items, self.failures = Transcript(), Items(), Failures()
        self.calls: list[CallEntry] = []
        self.ending: Ending | None = None
        self.hash = blake2b()
        """Of its entries."""
        history, current = _lineage(parents, self.node)
        self.history: list[Visit] = [*history, self]
        """Its ancestors and then itself, in an order that does not depend on timing."""
        self.current: list[Visit] = [*current, self]
        """`history` without what came from an earlier visit of a node that a loop has run again."""

    def apply(self, entry: WorkEntry) -> None:
        match entry["kind"]:
            case "model" | "repair":
                self.transcript.add(entry)
            case "call":
                self.transcript.add(entry)
                if entry["tool"]:
                    self.calls.append(entry)
            case "item":
                self.items.ended[entry["index"]] = Ending.of(entry)
            case "items_started":
                self.items.started = entry["count"]
            case "result":
                self.ending, self.failures.standing, self.transcript.window = Ending.of(entry), None, None
            case "failure":
                self.failures.standing = entry
                self.failures.escalations += entry["action"] == NOTIFY_HUMAN
            case "edited":
                self.branch.is_edited = True
            case "retry":
                if self.ending:  # it was a route that hit a limit
                    self.branch.rounds, self.branch.taken = 0, Counter()
                self.failures.retries += 1
                self.failures.standing, self.transcript.counts = None, Counts()


def _lineage(parents: list[Visit], node: str) -> tuple[list[Visit], list[Visit]]:
    if len(parents) == 1:
        history, current = parents[0].history, parents[0].current
    else:
        everyone = {visit for parent in parents for visit in parent.history}
        history = sorted(everyone, key=lambda visit: (visit.branch.depth, visit.id))
        # What a loop has made stale on one side of a join stays stale.
        stale = {visit for parent in parents for visit in set(parent.history) - set(parent.current)}
        current = [visit for visit in history if visit not in stale]
    if previous := {visit for visit in current if visit.node == node}:
        current = [visit for visit in current if previous.isdisjoint(visit.history)]
    return history, current
