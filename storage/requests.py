"""Requests to people. Each belongs to one place in one run, and is answered once."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from handrail.core.data import decoding, pack, unpack
from handrail.core.errors import ConflictError, NotFoundError, StorageError
from handrail.core.identity import checked_id
from handrail.core.reasons import Reason
from handrail.core.runs import DECISIONS, Request, RequestKind
from handrail.core.slots import ASKED_AGAIN, Slot
from handrail.storage import audit
from handrail.storage.database import Transaction, starting_with

# How a request ends when no person answers it.
EXPIRED = "expired"
VOID = "void"


@dataclass(frozen=True)
class RequestRecord:
    request: Request
    run_key: str
    slot: Slot
    digest: str | None = None
    subject: str | None = None
    origin: tuple[str, str] | None = None
    """The flow, and the tool version or node in it, that an edit or an answer must fit."""
    proposed: Any = None
    """The arguments before validation. An edit changes these, since validating twice may change a value twice."""
    decision: str | None = None
    value: Any = None
    decided_by: str | None = None
    created_at: float = 0
    similar: Sequence[str] = ()
    """The folded `once_per` keys that whoever decides is told are taken."""
    refused: Sequence[str] = ()
    """The digests of answers that came through its interrupt and were refused."""

    @property
    def id(self) -> str:
        return self.request.id


def new_id() -> str:
    return f"req_{secrets.token_hex(8)}"


_SELECT = """SELECT id, kind, detail, expires_at, run_key, slot, digest, subject, decision, value, decided_by,
    created_at FROM requests"""


def select(tx: Transaction, where: str, parameters: Sequence[Any]) -> list[RequestRecord]:
    return [_record(row) for row in tx.execute(f"{_SELECT} WHERE {where}", parameters).fetchall()]


def for_a_list(tx: Transaction, where: str, parameters: Sequence[Any]) -> list[RequestRecord]:
    """One that is damaged says so, in place of its reason."""
    records = []
    for row in tx.execute(f"{_SELECT} WHERE {where}", parameters).fetchall():
        try:
            records.append(_record(row))
        except StorageError as error:
            kind: RequestKind = row[1] if row[1] in DECISIONS else "fallback"
            request = Request(row[0], kind, "", str(error), **Reason.other(error).as_data())
            records.append(RequestRecord(request, row[4], row[5], created_at=row[-1]))
    return records


def _record(row: Any) -> RequestRecord:
    request_id, kind, detail, expires_at, run_key, slot, digest, subject, decision, value, by, created_at = (
        row
    )
    with decoding(f"request {request_id}"):
        if kind not in DECISIONS:
            raise ValueError(kind)
        fields = unpack(detail)
        origin, proposed, approvers = (fields.pop(name) for name in ("origin", "proposed", "approvers"))
        similar, refused = fields.pop("similar", ()), fields.pop("refused", ())
        fields |= Reason.stored(fields, fields["reason"]).as_data()
        request = Request(request_id, kind, approvers=tuple(approvers), expires_at=expires_at, **fields)
        return RequestRecord(
            request, run_key, slot, digest, subject, origin and tuple(origin), proposed, decision,
            unpack(value), by, created_at, similar, refused,
        )  # fmt: skip


def open_once(tx: Transaction, new: RequestRecord) -> RequestRecord:
    """Open a request, or return the one that this place in the run has already made."""
    request = new.request
    detail = {
        name: getattr(request, name)
        for name in ("node", "reason", "code", "values", "tool", "args", "approvers")
    }
    detail |= {
        name: value for name, value in [("visible", request.visible), ("similar", new.similar)] if value
    }
    opened = tx.execute(
        """INSERT INTO requests (id, run_key, slot, kind, subject, digest, detail, expires_at, created_at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (run_key, slot, kind) DO NOTHING""",
        [
            request.id, new.run_key, new.slot, request.kind, new.subject, new.digest,
            pack(detail | {"origin": new.origin, "proposed": new.proposed}), request.expires_at, time.time(),
        ],
    )  # fmt: skip
    if opened.rowcount:
        audit.record(tx, new.run_key, "request", request.node, request.id, request.kind, request.args)
    return at(tx, new.run_key, new.slot, request.kind) or new


def at(tx: Transaction, run_key: str, slot: Slot, kind: RequestKind) -> RequestRecord | None:
    return next(iter(select(tx, "run_key = ? AND slot = ? AND kind = ?", [run_key, slot, kind])), None)


def get(tx: Transaction, request_id: str, tenant: str | None = None) -> RequestRecord:
    found = select(
        tx,
        "id = ? AND EXISTS (SELECT 1 FROM runs WHERE key = run_key AND tenant = COALESCE(?, tenant))",
        [request_id, None if tenant is None else checked_id("tenant", tenant)],
    )
    if not found:
        raise NotFoundError(f"there is no request '{request_id}'")
    return found[0]


def current(tx: Transaction, run_key: str, request_ids: Sequence[str]) -> list[RequestRecord]:
    expire(tx, run_key)
    return by_id(tx, run_key, request_ids)


def by_id(tx: Transaction, run_key: str, request_ids: Sequence[str]) -> list[RequestRecord]:
    wanted = set(request_ids)
    return [record for record in of_run(tx, run_key) if record.id in wanted]


def of_run(tx: Transaction, run_key: str) -> list[RequestRecord]:
    return select(tx, "run_key = ? ORDER BY created_at, id", [run_key])


def pending(tx: Transaction, run_key: str) -> list[Request]:
    records = select(tx, "run_key = ? AND decision IS NULL ORDER BY created_at, id", [run_key])
    return [record.request for record in records]


def approvals_bearing_on(
    tx: Transaction, run_key: str, slot: Slot, tool: str, digest: str | None
) -> list[RequestRecord]:
    """This call's own approval, those of equal calls, and those of the tool that met an objection."""
    tests: dict[str, list[str | None]] = {
        "slot >= ? AND slot < ?": [slot, slot + chr(ord(ASKED_AGAIN) + 1)],
        "digest = ? AND COALESCE(decision, 'approve') = 'approve'": [digest],
        f"decision IN ('reject', 'edit', '{EXPIRED}') AND subject = ?": [tool],
    }
    where = f" UNION ALL {_SELECT} WHERE ".join(
        f"run_key = ? AND kind = 'approval' AND {test}" for test in tests
    )
    found = select(tx, where, [parameter for values in tests.values() for parameter in (run_key, *values)])
    return list({record.id: record for record in found}.values())


def count_on_thread(tx: Transaction, tenant: str, thread: str | None) -> int:
    query = "SELECT COUNT(*) FROM requests JOIN runs ON key = run_key WHERE tenant = ? AND thread = ?"
    return int(tx.execute(query, [tenant, thread]).fetchone()[0])


def extensions(tx: Transaction, run_key: str, limit: str) -> int:
    """How often a person has let the run go past this limit."""
    query = """SELECT COUNT(*) FROM requests
        WHERE run_key = ? AND decision = 'retry' AND subject = ? AND kind = 'fallback'"""
    return int(tx.execute(query, [run_key, limit]).fetchone()[0])


def decide(tx: Transaction, request_id: str, decision: str, value: Any, by: str) -> None:
    """Of any number of callers, exactly one gets through. The others learn who did."""
    now = time.time()
    decided = tx.execute(
        """UPDATE requests SET decision = ?, value = ?, decided_by = ?, decided_at = ?
        WHERE id = ? AND decision IS NULL AND (expires_at IS NULL OR expires_at > ?) RETURNING run_key""",
        [decision, pack(value), by, now, request_id, now],
    ).fetchall()
    if not decided:
        raise already_closed(get(tx, request_id))
    audit.record(tx, decided[0][0], "decision", by, request_id, decision, value)


def note_refused(tx: Transaction, request_id: str, answer_digest: str) -> None:
    query = "UPDATE requests SET detail = detail WHERE id = ? RETURNING detail"  # which locks the row
    for (detail,) in tx.execute(query, [request_id]).fetchall():
        fields = unpack(detail)
        fields["refused"] = sorted({*fields.get("refused", ()), answer_digest})
        tx.execute("UPDATE requests SET detail = ? WHERE id = ?", [pack(fields), request_id])


def already_closed(record: RequestRecord) -> ConflictError:
    if record.decision == VOID:
        return ConflictError(f"request {record.id} no longer needs an answer: {record.decided_by}")
    if record.decision in (None, EXPIRED):
        return ConflictError(f"request {record.id} has expired")
    return ConflictError(
        f"request {record.id} was already answered '{record.decision}' by {record.decided_by}"
    )


def _close(tx: Transaction, decision: str, why: str | None, where: str, parameters: Sequence[Any]) -> int:
    closed = tx.execute(
        f"""UPDATE requests SET decision = ?, decided_by = ?, decided_at = ? WHERE decision IS NULL AND {where}
        RETURNING run_key, id""",
        [decision, why, time.time(), *parameters],
    ).fetchall()
    for run_key, request_id in closed:
        audit.record(tx, run_key, "decision", audit.SYSTEM, request_id, decision)
    return len(closed)


def expire(tx: Transaction, run_key: str) -> None:
    _close(tx, EXPIRED, None, "run_key = ? AND expires_at <= ?", [run_key, time.time()])


def expire_now(tx: Transaction, request_id: str) -> None:
    _close(tx, EXPIRED, None, "id = ?", [request_id])


def void(tx: Transaction, run_key: str, slot: Slot, why: str) -> int:
    return _close(tx, VOID, why, "run_key = ? AND slot = ?", [run_key, slot])


def void_under(tx: Transaction, run_key: str, path: str, why: str) -> None:
    """Not those about a write that may have happened, which matters whatever becomes of the run."""
    inside, bounds = starting_with("slot", path)
    _close(tx, VOID, why, f"run_key = ? AND kind <> 'outcome_unknown' AND {inside}", [run_key, *bounds])
