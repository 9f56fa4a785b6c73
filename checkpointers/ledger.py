"""The write ledger. An intent is committed before a write runs, and its result after."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from handrail.checkpointers import requests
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
    once_key: str | None
    args: dict[str, Any]
    version: str
    """The tool's full name."""
    flow: str
    node: str
    item: str
    """The path of the `for_each` item that made the call, or nothing."""
    undoes: str | None = None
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
    key_holder: Write | None = None
    key_is_ours: bool = False
    """Whether the `once_per` key was taken by this same user."""


_CALL_FIELDS = ("args", "version", "flow", "node", "item", "undoes")
_COLUMNS = ("run_key", "slot", "tool", "digest", "once_key", "call", "state", "attempt", "result", "sequence")
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM ledger"
_COUNTS = "state IN ('started', 'done')"


def _select(tx: Transaction, where: str, parameters: Sequence[Any]) -> list[Write]:
    return [_write(row) for row in tx.execute(f"{_SELECT} WHERE {where}", parameters).fetchall()]


def _write(row: Any) -> Write:
    fields = dict(zip(_COLUMNS, row, strict=True))
    return Write(result=unpack(fields.pop("result")), **unpack(fields.pop("call")), **fields)


def current(tx: Transaction, write: Write) -> Write:
    return _select(tx, "run_key = ? AND slot = ?", [write.run_key, write.slot])[0]


def of_run(tx: Transaction, run_key: str) -> list[Write]:
    return _select(tx, "run_key = ? ORDER BY sequence", [run_key])


def precedents(
    tx: Transaction, run: RunRecord, slot: str, tool: str, digest: str | None, once_key: str | None
) -> Precedents:
    found = Precedents()
    for record in requests.approvals_bearing_on(tx, run.key, slot, tool):
        if record.slot == slot:
            found.approval = record
        else:
            found.objections.append(record)
    own_or_equal = (
        f"run_key = ? AND slot = ? UNION ALL {_SELECT} WHERE run_key = ? AND digest = ? AND {_COUNTS}"
    )
    for write in sorted(
        _select(tx, own_or_equal, [run.key, slot, run.key, digest]), key=lambda w: w.sequence
    ):
        if write.slot == slot:
            found.own = write
        else:
            found.equal.append(write)
    if found.equal:
        later = (
            "SELECT 1 FROM ledger WHERE run_key = ? AND sequence > ? AND state NOT IN ('failed', 'repeat')"
        )
        found.equal_is_latest = not tx.execute(
            f"{later} LIMIT 1", [run.key, found.equal[-1].sequence]
        ).fetchall()
    if run.thread is not None:
        in_thread = "run_key IN (SELECT key FROM runs WHERE tenant = ? AND thread = ? AND key <> ?)"
        earlier = _select(
            tx,
            f"{in_thread} AND digest = ? AND {_COUNTS} LIMIT 1",
            [run.identity.tenant, run.thread, run.key, digest],
        )
        found.in_earlier_run = next(iter(earlier), None)
    if once_key and (holders := _select(tx, "once_key = ?", [once_key])):
        found.key_holder = holders[0]
        (user,) = tx.execute("SELECT user_id FROM runs WHERE key = ?", [holders[0].run_key]).fetchone()
        found.key_is_ours = user == run.identity.user
    return found


def begin(tx: Transaction, write: Write) -> bool:
    """Record the intent and take its `once_per` key. False if the slot or the key is taken."""
    inserted = tx.execute(
        """INSERT INTO ledger (run_key, slot, sequence, tool, digest, once_key, state, attempt, call, result,
            started_at)
        VALUES (?, ?, (SELECT COALESCE(MAX(sequence), 0) + 1 FROM ledger WHERE run_key = ?), ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT DO NOTHING""",
        [
            write.run_key, write.slot, write.run_key, write.tool, write.digest, write.once_key, write.state,
            write.attempt, pack({name: getattr(write, name) for name in _CALL_FIELDS}),
            write.result and pack(write.result), time.time(),
        ],
    )  # fmt: skip
    return bool(inserted.rowcount)


def begin_again(tx: Transaction, write: Write) -> bool:
    """Record the next attempt. False if the last one has reported back, or someone else began it."""
    updated = tx.execute(
        "UPDATE ledger SET attempt = ? WHERE run_key = ? AND slot = ? AND state = 'started' AND attempt = ?",
        [write.attempt, write.run_key, write.slot, write.attempt - 1],
    )
    return bool(updated.rowcount)


def finish(tx: Transaction, write: Write, result: dict[str, Any]) -> None:
    """Needs no lease: what a write did is worth recording whoever owns the run by now."""
    place, success = [write.run_key, write.slot], int(result["success"])
    # Any attempt's success settles the write. An earlier attempt's failure says nothing of a later one.
    recorded = tx.execute(
        """UPDATE ledger SET state = ?, result = ?, ended_at = ? WHERE run_key = ? AND slot = ?
        AND state = 'started' AND (? = 1 OR attempt = ?) RETURNING attempt""",
        ["done" if success else "failed", pack(result), time.time(), *place, success, write.attempt],
    ).fetchall()
    if not recorded:
        return
    latest = replace(write, attempt=recorded[0][0])
    requests.void(tx, write.run_key, latest.attempt_slot, "the tool has reported its result")
    if not success and write.once_key and not under(tx, write.run_key, write.inner_path):
        tx.execute("UPDATE ledger SET once_key = NULL WHERE run_key = ? AND slot = ?", place)
    if success and write.undoes:
        tx.execute(
            """UPDATE ledger SET state = 'undone', once_key = NULL
            WHERE run_key = ? AND (slot = ? OR substr(slot, 1, ?) = ? AND state = 'done')""",
            [write.run_key, write.undoes, len(write.undoes) + 1, f"{write.undoes}>"],
        )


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
