"""The log, read as visits."""

from collections.abc import Iterable
from typing import Any

from handrail.core.data import pack
from handrail.core.slots import VisitId
from handrail.nodes.log import LogEntry
from handrail.nodes.visit import Visit


class Journal:
    def __init__(self) -> None:
        self.visits: dict[VisitId, Visit] = {}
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
        if entry["kind"] == "start":
            self.visits.clear()
            return
        if entry["kind"] == "visit":
            parents = [self.visits[parent] for parent in entry["after"]]
            visit = self.visits[entry["visit"]] = Visit(entry, parents)
            for parent in parents:
                parent.is_leaf = False
        else:
            (visit := self.visits[entry["visit"]]).apply(entry)
        visit.hash.update(pack(entry))

    def results(self, is_narrowed: bool = False) -> dict[str, Any]:
        return _by_node(
            (visit for visit in self.visits.values() if visit.ending and not visit.is_join), is_narrowed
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
        if any(end.visible is not end.result for visit in self.visits.values() if (end := visit.ending)):
            results = {
                node: seen for node, seen in self.results(True).items() if seen != outcome["results"][node]
            }
            output = self.output(True) if with_output else None
            outcome["visible"] = {"results": results} | (
                {} if output == outcome["output"] else {"output": output}
            )
        return outcome


def _by_node(visits: Iterable[Visit], is_narrowed: bool) -> dict[str, Any]:
    in_order = sorted(visits, key=lambda visit: visit.branch.depth)
    return {visit.node: visit.ending and visit.ending.seen(is_narrowed) for visit in in_order}
