"""What a run did, read from its checkpoints and requests, in an order that does not depend on timing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypedDict, TypeVar

from handrail.checkpointers.saver import SqlSaver
from handrail.core.data import canonical
from handrail.core.reasons import Reason
from handrail.core.runs import Run
from handrail.core.slots import ASKED_AGAIN, Part
from handrail.evaluation.scripted_model import label
from handrail.nodes.journal import Journal
from handrail.nodes.log import CallEntry, FailureEntry, LogEntry, VisitEntry, WorkEntry
from handrail.nodes.visit import Visit
from handrail.storage import checkpoints, lifecycle, requests
from handrail.storage.database import Database
from handrail.storage.requests import VOID, RequestRecord
from handrail.storage.runs import RunRecord

_REFUSALS = {"bad_arguments": "wrong arguments", "refused": "refused", "rejected": "rejected"}


class RequestEntry(TypedDict):
    kind: Literal["request"]
    record: RequestRecord


Entry = VisitEntry | WorkEntry | RequestEntry
E = TypeVar("E", bound=Entry, covariant=True)


@dataclass(frozen=True)
class Happening(Generic[E]):
    node: str
    """With its item's index."""
    entry: E
    is_inner: bool
    """It is in a sub-flow, a composite tool or an item."""

    @property
    def is_refusal(self) -> bool:
        return self.entry.get("verdict") in _REFUSALS or "unknown" in self.entry

    @property
    def has_run(self) -> bool:
        return bool(self.entry.get("tool")) and "verdict" not in self.entry

    @property
    def lacks_turn(self) -> bool:
        reason = self.reason()
        return reason is not None and any(each.code == "no_turn" for each in reason.chain())

    def reason(self) -> Reason | None:
        """Why it failed, was refused or needs a person."""
        entry: Entry = self.entry
        if entry["kind"] == "request":
            return Reason(entry["record"].request.code, entry["record"].request.values)
        text = entry["result"]["error"] if entry["kind"] == "call" else entry.get("message")
        return Reason.stored(entry, text) if isinstance(text, str) else None

    def cause(self) -> str | None:
        return str(reason) if (reason := self.reason()) and not self.lacks_turn else None

    def sentence(self) -> str | None:
        """Without ids, times and error texts, which differ between runs that do the same."""
        entry: Entry = self.entry
        node = self.node
        match entry["kind"]:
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
            case "failure" if self.lacks_turn:
                return str(Reason("no_turn", {"node": node}))
            case "failure":
                return f"{node} fails with {entry['trigger']}, then: {entry['action']}"
            case "result":
                return f"{node} gives {canonical(entry['result'])}"
        return None


@dataclass(frozen=True)
class Trace:
    record: RunRecord
    run: Run
    happenings: list[Happening[Entry]]

    @property
    def visits(self) -> list[Happening[VisitEntry]]:
        return self._of("visit")

    @property
    def calls(self) -> list[Happening[CallEntry]]:
        return self._of("call")

    @property
    def requests(self) -> list[Happening[RequestEntry]]:
        return self._of("request")

    @property
    def failures(self) -> list[Happening[FailureEntry]]:
        return self._of("failure")

    def _of(self, kind: str) -> list[Happening[Any]]:
        return [each for each in self.happenings if each.entry["kind"] == kind]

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
    again = {each.slot[:-1] for each in records if each.slot.endswith(ASKED_AGAIN)}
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
            *((path, path) for path in inner),
        ]:
            last = Part.all_in(slot)[-1]
            self._under[last.frame + last.visit][last.position].append(each)

    def frame(self, path: str) -> Iterator[Happening[Entry]]:
        journal, entries = Journal(), defaultdict(list)
        journal.catch_up(self._logs[path])
        for entry in self._logs[path]:
            if entry["kind"] != "start":
                entries[entry["visit"]].append(entry)
        for visit in sorted(journal.visits.values(), key=lambda visit: (visit.branch.depth, visit.id)):
            if not visit.is_join:
                yield from self._visit(path, visit, entries[visit.id])

    def _visit(
        self, path: str, visit: Visit, entries: list[VisitEntry | WorkEntry]
    ) -> Iterator[Happening[Entry]]:
        node, unplaced = label(visit.node, path), self._under[path + visit.id]

        def at(*positions: str) -> Iterator[Happening[Entry]]:
            for each in (each for position in positions for each in unplaced.pop(position, ())):
                if isinstance(each, str):
                    yield from self.frame(each)
                else:
                    yield Happening(node, RequestEntry(kind="request", record=each), bool(path))

        positions, counts = {}, Counter[str]()
        for entry in entries:
            kind = entry["kind"]
            match entry["kind"]:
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
            yield Happening(node, entry, bool(path))
        yield from at(*sorted(unplaced))
