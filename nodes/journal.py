"""The log, read as visits: one node's turn at work, linked to the visits that led to it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from handrail.core.data import digest
from handrail.nodes.plan import NOTIFY_HUMAN
from handrail.nodes.state import LogEntry
from handrail.nodes.window import Window


def arrival(node: str, after: Iterable[str], **details: Any) -> LogEntry:
    """The entry that opens a visit. Its id follows from its place in the run, so a replay gets the same."""
    after = sorted(after)
    return {"kind": "visit", "visit": f"{node}#{digest(node, after)[:12]}", "after": after, **details}


@dataclass(eq=False, slots=True)
class Visit:
    id: str
    node: str
    parents: list["Visit"]
    is_join: bool
    depth: int
    rounds: int
    """Hand-overs along the branch."""
    taken: Counter[str]
    """How often the branch has taken each route."""
    fallbacks: int
    handles: str | None
    """The failure that this visit is the fallback for."""
    history: list["Visit"] = field(default_factory=list, repr=False)
    """Its ancestors and then itself, in an order that does not depend on timing."""
    current: list["Visit"] = field(default_factory=list, repr=False)
    """`history` without what came from an earlier visit of a node that a loop has run again."""
    is_leaf: bool = True
    transcript: list[LogEntry] = field(default_factory=list)
    calls: list[LogEntry] = field(default_factory=list)
    unanswered: list[dict[str, Any]] = field(default_factory=list)
    items: dict[int, LogEntry] = field(default_factory=dict)
    items_started: int = 0
    done: bool = False
    result: Any = None
    visible: Any = None
    """The result without what tools' `fields` hide."""
    shown: str | None = None
    """The result as later agents see it, if a tool's rules narrowed it."""
    failure: LogEntry | None = None
    turns: int = 0
    retries: int = 0
    escalations: int = 0
    """How often a failure of it has gone to a person."""
    call_ids: set[str] = field(default_factory=set)
    # A retry sets these back to zero.
    steps: int = 0
    repairs: int = 0
    mistakes: int = 0
    """Turns in a row in which a call was refused or broke."""
    streak: int = 0
    """Turns in a row with identical calls."""
    _signature: str | None = None
    _erred: bool = False
    # These are not in the log.
    window: Window | None = None
    is_announced: bool = False

    def link(self) -> None:
        """Work out `history` and `current`, from its parents'."""
        if len(self.parents) == 1:
            history, current = self.parents[0].history, self.parents[0].current
        else:
            everyone = {visit for parent in self.parents for visit in parent.history}
            history = sorted(everyone, key=lambda visit: (visit.depth, visit.id))
            # What a loop has made stale on one side of a join stays stale.
            stale = {visit for parent in self.parents for visit in set(parent.history) - set(parent.current)}
            current = [visit for visit in history if visit not in stale]
        if previous := {visit for visit in current if visit.node == self.node}:
            current = [visit for visit in current if previous.isdisjoint(visit.history)]
        self.history, self.current = [*history, self], [*current, self]

    def apply(self, entry: LogEntry) -> None:
        match entry["kind"]:
            case "model":
                self._begin_turn(entry)
            case "call":
                self.transcript.append(entry)
                self.unanswered = [call for call in self.unanswered if call["id"] != entry.get("id")]
                if entry["tool"]:
                    self.calls.append(entry)
                if entry.get("mistake") and not self._erred:
                    self._erred, self.mistakes = True, self.mistakes + 1
                if not self.unanswered and not self._erred:
                    self.mistakes = 0
                self.repairs += bool(entry.get("repair"))
            case "repair":
                self.transcript.append(entry)
                self.repairs += 1
            case "item":
                self.items[entry["index"]] = entry
            case "items_started":
                self.items_started = entry["count"]
            case "result":
                self.done, self.result, self.failure = True, entry["result"], None
                self.shown, self.window = entry.get("shown"), None
                self.visible = entry.get("visible", self.result)
            case "failure":
                self.failure = entry
                self.escalations += entry["action"] == NOTIFY_HUMAN
            case "retry":
                self._retry()

    def _begin_turn(self, entry: LogEntry) -> None:
        self.transcript.append(entry)
        self.turns, self.steps, self._erred = self.turns + 1, self.steps + 1, False
        self.unanswered = entry["message"].get("tool_calls", [])
        self.call_ids.update(call["id"] for call in self.unanswered)
        signature = entry.get("signature")
        self.streak = self.streak + 1 if signature and signature == self._signature else 1
        self._signature = signature

    def _retry(self) -> None:
        if self.done:  # it was a route that hit a limit
            self.rounds, self.taken = 0, Counter()
        self.retries += 1
        self.failure, self.steps, self.repairs, self.mistakes, self.streak = None, 0, 0, 0, 1


class Journal:
    def __init__(self) -> None:
        self.visits: dict[str, Visit] = {}
        self._read = 0
        self._recorded: dict[int, LogEntry] = {}

    def __del__(self) -> None:
        for visit in self.visits.values():  # each is in its own history, so only a collection would free it
            visit.history = visit.current = []

    def record(self, entry: LogEntry) -> None:
        """Take in an entry at once, before it comes back in the graph's state."""
        self._recorded[id(entry)] = entry
        self._apply(entry)

    def catch_up(self, log: list[LogEntry]) -> None:
        for entry in log[self._read :]:
            if self._recorded.pop(id(entry), None) is None:
                self._apply(entry)
        self._read = len(log)

    def _apply(self, entry: LogEntry) -> None:
        if entry["kind"] == "start":  # a graph that is invoked directly keeps its earlier runs' logs
            self.visits.clear()
        elif entry["kind"] == "visit":
            visit = self.visits[entry["visit"]] = self._open(entry)
            visit.link()
        else:
            self.visits[entry["visit"]].apply(entry)

    def _open(self, entry: LogEntry) -> Visit:
        parents = [self.visits[parent] for parent in entry["after"]]
        rounds, taken = 0, Counter[str]()
        for parent in parents:
            parent.is_leaf = False
            if "handles" not in entry:  # a fallback starts the branch's counts afresh
                rounds = max(rounds, parent.rounds)
                taken = taken | parent.taken if taken else parent.taken.copy()
        if "route" in entry:
            rounds += 1
            taken[entry["route"]] += 1
        return Visit(
            entry["visit"],
            entry["visit"].rpartition("#")[0],
            parents,
            is_join=bool(entry.get("join")),
            depth=max((parent.depth + 1 for parent in parents), default=0),
            rounds=rounds,
            taken=taken,
            fallbacks=max((parent.fallbacks for parent in parents), default=0) + ("handles" in entry),
            handles=entry.get("handles"),
        )

    def results(self, is_narrowed: bool = False) -> dict[str, Any]:
        return _by_node(
            (visit for visit in self.visits.values() if visit.done and not visit.is_join), is_narrowed
        )

    def ends(self) -> list[Visit]:
        leaves = [visit for visit in self.visits.values() if visit.is_leaf]
        return [last for leaf in leaves for last in (leaf.parents if leaf.is_join else [leaf])]

    def output(self, is_narrowed: bool = False) -> Any:
        """The last node's result, or a map by node when several branches ended."""
        by_node = _by_node(self.ends(), is_narrowed)
        return next(iter(by_node.values())) if len(by_node) == 1 else by_node

    def outcome(self, with_output: bool = False) -> dict[str, Any]:
        """The fields of a `Run` that come from its log."""
        outcome: dict[str, Any] = {
            "output": self.output() if with_output else None,
            "results": self.results(),
        }
        if any(visit.visible is not visit.result for visit in self.visits.values()):
            results = {
                node: seen for node, seen in self.results(True).items() if seen != outcome["results"][node]
            }
            output = self.output(True) if with_output else None
            outcome["visible"] = {"results": results} | (
                {} if output == outcome["output"] else {"output": output}
            )
        return outcome


def _by_node(visits: Iterable[Visit], is_narrowed: bool) -> dict[str, Any]:
    in_order = sorted(visits, key=lambda visit: visit.depth)
    return {visit.node: visit.visible if is_narrowed else visit.result for visit in in_order}
