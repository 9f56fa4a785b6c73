"""What a run did, read from its checkpoints and requests, in an order that does not depend on timing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from handrail.checkpointers.saver import SqlSaver
from handrail.core.data import canonical
from handrail.core.runs import Run
from handrail.evaluation.scripted_model import NO_TURN, label
from handrail.nodes.journal import Journal, Visit
from handrail.nodes.state import LogEntry
from handrail.storage import checkpoints, lifecycle, requests
from handrail.storage.database import Database
from handrail.storage.requests import VOID, RequestRecord
from handrail.storage.runs import RunRecord

_REFUSALS = {"bad_arguments": "wrong arguments", "refused": "refused", "rejected": "rejected"}


class Happening(NamedTuple):
    kind: str
    """visit, model, call, request, failure, retry or result."""
    node: str
    """With its item's index."""
    entry: LogEntry
    is_inner: bool
    """It is in a sub-flow, a composite tool or an item."""

    @property
    def is_refusal(self) -> bool:
        return self.kind == "call" and (self.entry.get("verdict") in _REFUSALS or "unknown" in self.entry)

    @property
    def has_run(self) -> bool:
        return self.kind == "call" and bool(self.entry["tool"]) and "verdict" not in self.entry

    def cause(self) -> str | None:
        """Why it failed, was refused or needs a person."""
        if self.kind == "request":
            return str(self.entry["record"].request.reason)
        cause = self.entry["result"]["error"] if self.kind == "call" else self.entry.get("message")
        return cause if isinstance(cause, str) and not cause.endswith(NO_TURN) else None

    def sentence(self) -> str | None:
        """Without ids, times and error texts, which differ between runs that do the same."""
        node, entry = self.node, self.entry
        match self.kind:
            case "visit":
                return f"{node} starts"
            case "call" if entry["tool"]:
                outcome = "runs" if entry["result"]["success"] else "fails"
                outcome = (_REFUSALS | {"repeat": "not repeated"}).get(entry.get("verdict", ""), outcome)
                args = "" if entry["args"] is None else f" {canonical(entry['args'])}"
                return f"{node} calls {entry['tool']}{args}: {outcome}"
            case "call" if "unknown" in entry:
                return f"{node} calls {entry['unknown']}, which it does not have"
            case "request":
                request = entry["record"].request
                about = f" of {request.tool} {canonical(request.args)}" if request.tool else ""
                who = (
                    f" with {' and '.join(request.approvers)}"
                    if request.approvers and request.kind != "fallback"
                    else ""
                )
                return f"{node} needs a person{who}: {request.kind.replace('_', ' ')}{about}"
            case "failure" if entry["message"].endswith(NO_TURN):
                return f"{node} {NO_TURN}"
            case "failure":
                return f"{node} fails with {entry['trigger']}, then: {entry['action']}"
            case "result":
                return f"{node} gives {canonical(entry['result'])}"
        return None


@dataclass(frozen=True)
class Trace:
    record: RunRecord
    run: Run
    happenings: list[Happening]

    def of(self, kind: str) -> list[Happening]:
        return [each for each in self.happenings if each.kind == kind]

    def story(self) -> list[str]:
        """`sentences`, with their causes."""
        causes = [*(each.cause() for each in self.happenings if each.sentence()), None]
        return [
            f"{text} ({why})" if why else text for text, why in zip(self.sentences(), causes, strict=True)
        ]

    def sentences(self) -> list[str]:
        return [*filter(None, map(Happening.sentence, self.happenings)), f"the run is {self.run.status}"]


async def read_trace(database: Database, record: RunRecord) -> Trace:
    saver, logs = SqlSaver(database), {}
    for thread in await database.read(checkpoints.threads_of_run, record.key):
        logs[thread.partition("/")[2]] = (await saver.values(thread)).get("log", [])
    records = await database.read(requests.of_run, record.key)
    # An approval is asked for again when another run takes a similar key meanwhile, which is down to timing.
    again = {each.slot[:-1] for each in records if each.slot.endswith(requests.ASKED_AGAIN)}
    asked = [
        each for each in records if not (_lapsed(each) or (each.slot in again and each.decision == "approve"))
    ]
    happenings = list(_Walk(logs, asked).frame("")) if logs else []
    return Trace(record, await database.read(lifecycle.view, record.key), happenings)


def _lapsed(record: RequestRecord) -> bool:
    """The tool's own late result closed it."""
    return record.decision == VOID and record.request.kind == "outcome_unknown"


class _Walk:
    """Inner frames and requests are placed by their slots, which hold a visit and a call's position in it."""

    def __init__(self, logs: dict[str, list[LogEntry]], asked: list[RequestRecord]) -> None:
        self._logs = logs
        self._under: defaultdict[str, defaultdict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        inner = sorted(filter(None, logs), key=lambda path: (len(path), path))
        for slot, each in [
            *((record.slot, record) for record in asked),
            *((path[:-1], path) for path in inner),
        ]:
            frame, divider, last = slot.rpartition(">")
            visit, _, position = last.partition("[")[0].partition("~")[0].partition("/")
            self._under[frame + divider + visit][position].append(each)

    def frame(self, path: str) -> Iterator[Happening]:
        journal, entries = Journal(), defaultdict(list)
        journal.catch_up(self._logs[path])
        for entry in self._logs[path]:
            entries[entry["visit"]].append(entry)
        for visit in sorted(journal.visits.values(), key=lambda visit: (visit.depth, visit.id)):
            if not visit.is_join:
                yield from self._visit(path, visit, entries[visit.id])

    def _visit(self, path: str, visit: Visit, entries: list[LogEntry]) -> Iterator[Happening]:
        node, unplaced = label(visit.node, path), self._under[path + visit.id]

        def at(*positions: str) -> Iterator[Happening]:
            for each in (each for position in positions for each in unplaced.pop(position, ())):
                if isinstance(each, str):
                    yield from self.frame(each)
                else:
                    yield Happening("request", node, {"record": each}, bool(path))

        positions, counts = {}, Counter[str]()
        for entry in entries:
            match kind := entry["kind"]:
                case "model":
                    proposed = entry["message"].get("tool_calls", ())
                    positions = {call["id"]: f"{counts[kind] + 1}.{n}" for n, call in enumerate(proposed)}
                case "call":
                    yield from at(positions.get(entry.get("id"), str(counts[kind])))
                case "result" | "failure":
                    yield from at("", "review")
                case "retry":
                    yield from at(f"fallback.{counts[kind]}")
            counts[kind] += 1
            yield Happening(kind, node, entry, bool(path))
        yield from at(*sorted(unplaced))
