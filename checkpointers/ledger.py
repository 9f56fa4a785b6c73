"""The write ledger. An intent is committed before a write runs, and its result after."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from handrail.checkpointers import business_keys, due, requests, runs
from handrail.checkpointers.database import Transaction
from handrail.checkpointers.requests import RequestRecord
from handrail.checkpointers.runs import RunRecord
from handrail.core.data import pack, unpack

State = Literal[
    "started",  # it may or may not have happened
    "done",
    "failed",  # it certainly did not happen
    "repeat",  # it was answered with an equal write's result
    "undone",
]


@dataclass(frozen=True)
class Write:
    run_key: str
    slot: str
    tool: str
    digest: str
    once_keys: list[str]
    args: dict[str, Any]
    version: str
    """The tool's full name."""
    flow: str
    node: str
    item: str
    """The path of the `for_each` item that made the call, or nothing."""
    undoes: str | None = None
    composite: bool = False
    idempotent: bool = False
    """As the tool was declared when the write was sent. A later deployment cannot vouch for it."""
    state: State = "started"
    attempt: int = 1
    result: dict[str, Any] | None = None
    sequence: int = 0

    @property
    def attempt_slot(self) -> str:
        """Each attempt has its own outcome, and so its own request when that is unknown."""
        return f"{self.slot}!{self.attempt}"

    @property
    def inner_path(self) -> str:
        """How the slots of a composite tool's parts begin."""
        return f"{self.slot}>"


@dataclass
class Precedents:
    """All that the database knows which bears on one call."""

    own: Write | None = None
    """This very call, from before a crash or a pause."""
    approval: RequestRecord | None = None
    objections: list[RequestRecord] = field(default_factory=list)
    """Other calls of the tool in this run that were rejected, edited or left to expire."""
    equal: list[Write] = field(default_factory=list)
    """Equal writes of this run that happened or may have, oldest first."""
    equal_is_latest: bool = False
    in_earlier_run: Write | None = None
    is_also_asked: bool = False
    """An equal call has an approval that is open, or given."""
    taken_key: str | None = None
    key_holder: Write | None = None
    """The write that took that `once_per` key, if it was this same user's."""


_CALL_FIELDS = ("args", "version", "flow", "node", "item", "undoes", "once_keys", "idempotent")
_COLUMNS = (
    "run_key",
    "slot",
    "tool",
    "digest",
    "composite",
    "call",
    "state",
    "attempt",
    "result",
    "sequence",
)
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM ledger"
_COUNTS = "state IN ('started', 'done')"


def _select(tx: Transaction, where: str, parameters: Sequence[Any]) -> list[Write]:
    return [_write(row) for row in tx.execute(f"{_SELECT} WHERE {where}", parameters).fetchall()]


def _write(row: Any) -> Write:
    fields = dict(zip(_COLUMNS, row, strict=True))
    fields["composite"] = bool(fields["composite"])
    return Write(result=unpack(fields.pop("result")), **unpack(fields.pop("call")), **fields)


def current(tx: Transaction, write: Write) -> Write:
    return _select(tx, "run_key = ? AND slot = ?", [write.run_key, write.slot])[0]


def of_run(tx: Transaction, run_key: str) -> list[Write]:
    return _select(tx, "run_key = ? ORDER BY sequence", [run_key])


def precedents(
    tx: Transaction, run: RunRecord, slot: str, tool: str, digest: str | None, once_keys: Sequence[str]
) -> Precedents:
    found = Precedents()
    for record in requests.approvals_bearing_on(tx, run.key, slot, tool, digest):
        if record.slot == slot:
            found.approval = record
        elif record.decision in (None, "approve"):
            found.is_also_asked = True
        else:
            found.objections.append(record)
    own_or_equal = (
        f"run_key = ? AND slot = ? UNION ALL {_SELECT} WHERE run_key = ? AND digest = ? AND {_COUNTS}"
    )
    writes = _select(tx, own_or_equal, [run.key, slot, run.key, digest])
    found.own = next((write for write in writes if write.slot == slot), None)
    found.equal = sorted((write for write in writes if write.slot != slot), key=lambda write: write.sequence)
    found.equal_is_latest = bool(found.equal) and _is_latest(tx, found.equal[-1])
    if run.thread is not None:
        where = f"""run_key IN (SELECT key FROM runs WHERE tenant = ? AND thread = ? AND key <> ?)
            AND digest = ? AND {_COUNTS} LIMIT 1"""
        found.in_earlier_run = _first(tx, where, [run.identity.tenant, run.thread, run.key, digest])
    for key in once_keys:
        if holder := business_keys.holder(tx, key):
            where = "run_key = ? AND slot = ? AND ? = (SELECT user_id FROM runs WHERE key = run_key)"
            found.taken_key, found.key_holder = key, _first(tx, where, [*holder, run.identity.user])
    return found


def _first(tx: Transaction, where: str, parameters: Sequence[Any]) -> Write | None:
    return next(iter(_select(tx, where, parameters)), None)


def _is_latest(tx: Transaction, write: Write) -> bool:
    """A composite tool changes nothing by itself, and its own parts do not come after it."""
    where = """run_key = ? AND sequence > ? AND state NOT IN ('failed', 'repeat') AND composite = 0
        AND substr(slot, 1, ?) <> ? LIMIT 1"""
    return not _first(tx, where, [write.run_key, write.sequence, len(write.inner_path), write.inner_path])


def begin(tx: Transaction, write: Write) -> bool:
    """Record the intent and take its `once_per` keys. False if the slot or a key is taken."""
    place = [write.run_key, write.slot]
    inserted = tx.execute(
        """INSERT INTO ledger (run_key, slot, sequence, tool, digest, composite, state, attempt, call, result,
            started_at)
        VALUES (?, ?, (SELECT COALESCE(MAX(sequence), 0) + 1 FROM ledger WHERE run_key = ?), ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT DO NOTHING""",
        [
            *place, write.run_key, write.tool, write.digest, int(write.composite), write.state,
            write.attempt, pack({name: getattr(write, name) for name in _CALL_FIELDS}),
            write.result and pack(write.result), time.time(),
        ],
    )  # fmt: skip
    if inserted.rowcount and not business_keys.take(tx, write.once_keys, *place):
        tx.execute("DELETE FROM ledger WHERE run_key = ? AND slot = ?", place)
        return False
    return bool(inserted.rowcount)


def begin_again(tx: Transaction, write: Write) -> bool:
    """Record the next attempt. False if the last one has reported back, or someone else began it."""
    updated = tx.execute(
        "UPDATE ledger SET attempt = ? WHERE run_key = ? AND slot = ? AND state = 'started' AND attempt = ?",
        [write.attempt, write.run_key, write.slot, write.attempt - 1],
    )
    return bool(updated.rowcount)


def finish(tx: Transaction, write: Write, result: dict[str, Any]) -> int | None:
    """Needs no lease: what a write did is worth recording whoever owns the run by now. Returns their epoch."""
    place, success = [write.run_key, write.slot], int(result["success"])
    epoch = runs.locked_epoch(tx, write.run_key)
    # Any attempt's success settles the write. An earlier attempt's failure says nothing of a later one.
    recorded = tx.execute(
        """UPDATE ledger SET state = ?, result = ?, ended_at = ? WHERE run_key = ? AND slot = ?
        AND state = 'started' AND (? = 1 OR attempt = ?) RETURNING attempt""",
        ["done" if success else "failed", pack(result), time.time(), *place, success, write.attempt],
    ).fetchall()
    if not recorded:
        return epoch
    latest = replace(write, attempt=recorded[0][0])
    if requests.void(tx, write.run_key, latest.attempt_slot, "the tool has reported its result"):
        due.wake(tx, write.run_key)
    if not success and not _has_standing_parts(tx, write):
        business_keys.free(tx, write.once_keys, *place)
    if success and write.undoes:
        _mark_undone(tx, write.run_key, write.undoes)
    return epoch


def _has_standing_parts(tx: Transaction, write: Write) -> bool:
    parts = under(tx, write.run_key, write.inner_path) if write.composite else []
    compensations = tuple(part.inner_path for part in parts if part.undoes)
    return any(not (part.undoes or part.composite or part.slot.startswith(compensations)) for part in parts)


def _mark_undone(tx: Transaction, run_key: str, slot: str) -> None:
    """With its own parts, and with each composite tool around it of which nothing is left."""

    def mark(write: Write) -> None:
        if write.state == "done":
            tx.execute(
                "UPDATE ledger SET state = 'undone' WHERE run_key = ? AND slot = ?", [run_key, write.slot]
            )
        if write.state != "started":
            business_keys.free(tx, write.once_keys, run_key, write.slot)

    for write in [*_select(tx, "run_key = ? AND slot = ?", [run_key, slot]), *under(tx, run_key, f"{slot}>")]:
        mark(write)
    for whole in _select(tx, "run_key = ? AND composite = 1", [run_key]):
        if slot.startswith(whole.inner_path) and not _has_standing_parts(tx, whole):
            mark(whole)


def in_doubt(tx: Transaction, run_key: str) -> list[Write]:
    return _select(tx, "run_key = ? AND state = 'started' AND composite = 0", [run_key])


def under(tx: Transaction, run_key: str, path: str) -> list[Write]:
    """The writes of a flow, sub-flow or composite tool that happened or may have, oldest first."""
    where = f"run_key = ? AND substr(slot, 1, ?) = ? AND {_COUNTS} ORDER BY sequence"
    return _select(tx, where, [run_key, len(path), path])


def ask_outcome(tx: Transaction, write: Write, request: RequestRecord) -> RequestRecord | None:
    """Ask a person what became of a write, unless its result has come in meanwhile."""
    now = current(tx, write)
    if now.state != "started" or now.attempt != write.attempt:
        return None
    return requests.open_once(tx, request)
