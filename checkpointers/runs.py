"""The rows of runs, threads and the flow texts that they started with."""

import secrets
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from handrail.checkpointers import requests
from handrail.checkpointers.database import Transaction
from handrail.core.data import digest, pack, unpack
from handrail.core.errors import ConflictError, NotFoundError
from handrail.core.identity import Identity
from handrail.core.runs import FINAL, Run, Status, Usage

LEASE_SECONDS = 30
REMEMBERED_RUNS = 50


@dataclass(frozen=True)
class FlowText:
    """A flow's absolute path, and its text and its sub-flows' by their paths from its folder."""

    path: str
    texts: dict[str, str]

    @cached_property
    def digest(self) -> str:
        return digest(self.path, self.texts)

    @cached_property
    def packed(self) -> bytes:
        return pack({"path": self.path, "texts": self.texts})


def new_key() -> str:
    """Ordered by time, so that new rows land together in every index."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(6)}"


@dataclass
class RunRecord:
    key: str
    id: str
    identity: Identity
    thread: str | None
    flow_name: str
    flow_digest: str
    input: Any
    direct: bool = False
    status: Status = Status.RECEIVED
    epoch: int = 1
    lease_until: float = 0.0
    resumptions: int = 0
    forked: bool = False
    bindings: dict[str, dict[str, str]] = field(default_factory=dict)
    outcome: dict[str, Any] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    worked: float = 0.0
    created_at: float = field(default_factory=time.time)


_SELECT = """SELECT key, id, tenant, user_id, grants, thread, flow_name, flow_digest, input, direct, status,
    epoch, lease_until, resumptions, forked, bindings, outcome, worked, created_at,
    model_calls, tool_calls, input_tokens, output_tokens, cost FROM runs"""


def _record(row: Any) -> RunRecord:
    key, run_id, tenant, user, grants, thread, flow_name, flow_digest, given, direct, status = row[:11]
    epoch, lease_until, resumptions, forked, bindings, outcome, worked, created_at = row[11:19]
    permissions, claims = unpack(grants)
    identity = Identity(tenant, user, frozenset(permissions), claims)
    return RunRecord(
        key, run_id, identity, thread, flow_name, flow_digest, unpack(given), bool(direct), Status(status),
        epoch, lease_until, resumptions, bool(forked), unpack(bindings) or {}, unpack(outcome) or {},
        Usage(*row[19:]), worked, created_at,
    )  # fmt: skip


def create(tx: Transaction, run: RunRecord, flow: FlowText) -> RunRecord | None:
    """Insert a run, leased to the caller. If the same run was started before, return that instead."""
    identity = run.identity
    tx.execute("INSERT INTO flows VALUES (?, ?) ON CONFLICT DO NOTHING", [flow.digest, flow.packed])
    inserted = tx.execute(
        """INSERT INTO runs (key, tenant, id, user_id, thread, flow_name, flow_digest, grants, input, direct,
            status, epoch, lease_until, created_at, updated_at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id, tenant) DO NOTHING""",
        [
            run.key, identity.tenant, run.id, identity.user, run.thread, run.flow_name, flow.digest,
            pack([sorted(identity.permissions), identity.claims]), pack(run.input), int(run.direct),
            str(run.status), run.epoch, time.time() + LEASE_SECONDS, run.created_at, run.created_at,
        ],
    )  # fmt: skip
    if not inserted.rowcount:
        return _same_run(find(tx, run.id, identity.tenant), run)
    if run.thread is not None:
        _take_thread(tx, run)
    return None


def _same_run(existing: RunRecord, run: RunRecord) -> RunRecord:
    for what, same in [
        ("user", existing.identity.user == run.identity.user),
        ("flow", existing.flow_name == run.flow_name),
        ("thread", existing.thread == run.thread),
        ("input", digest(existing.input) == digest(run.input)),
    ]:
        if not same:
            raise ConflictError(f"the run id '{run.id}' was already used with a different {what}")
    return existing


def _take_thread(tx: Transaction, run: RunRecord) -> None:
    # The upsert locks the thread's row, so two new runs cannot both find it free.
    user, latest_key = tx.execute(
        """INSERT INTO threads VALUES (?, ?, ?, ?)
        ON CONFLICT (tenant, id) DO UPDATE SET id = excluded.id RETURNING user_id, latest_run""",
        [run.identity.tenant, run.thread, run.identity.user, run.key],
    ).fetchall()[0]
    if latest_key == run.key:
        return
    if user != run.identity.user:
        raise ConflictError(f"the thread '{run.thread}' belongs to another user")
    latest = get(tx, latest_key)
    if latest.status not in FINAL:
        # LangGraph drops a paused run when its thread gets new input, so its row must follow.
        if latest.status != Status.FAILED_RETRYABLE and not (latest.direct and run.direct):
            raise ConflictError(
                f"the thread '{run.thread}' is busy with run {latest.id} ({latest.status}); "
                "finish or cancel that run first"
            )
        close(
            tx, latest, Status.FAILED_FINAL if latest.status == Status.FAILED_RETRYABLE else Status.CANCELLED
        )
    tx.execute(
        "UPDATE threads SET latest_run = ? WHERE tenant = ? AND id = ?",
        [run.key, run.identity.tenant, run.thread],
    )


def close(tx: Transaction, run: RunRecord, status: Status) -> None:
    """End a run from outside. The new epoch stops its owner at the owner's next write."""
    tx.execute(
        "UPDATE runs SET status = ?, epoch = epoch + 1, lease_until = 0, updated_at = ? WHERE key = ?",
        [str(status), time.time(), run.key],
    )
    requests.void_all(tx, run.key)


def cancel(tx: Transaction, run_id: str, tenant: str | None) -> Run:
    run = find(tx, run_id, tenant)
    if run.status not in FINAL:
        close(tx, run, Status.CANCELLED)
    elif run.status != Status.CANCELLED:
        raise ConflictError(f"run {run.id} has already ended as {run.status}")
    return view(tx, run.key)


def get(tx: Transaction, key: str) -> RunRecord:
    row = tx.execute(f"{_SELECT} WHERE key = ?", [key]).fetchone()
    if row is None:
        raise NotFoundError("there is no such run")
    return _record(row)


def find(tx: Transaction, run_id: str, tenant: str | None) -> RunRecord:
    """Without a tenant this is the operator's view, across all tenants."""
    if tenant is None:
        rows = tx.execute(f"{_SELECT} WHERE id = ? LIMIT 2", [run_id]).fetchall()
    else:
        rows = tx.execute(f"{_SELECT} WHERE id = ? AND tenant = ?", [run_id, tenant]).fetchall()
    if not rows:
        raise NotFoundError(f"there is no run '{run_id}'")
    if len(rows) > 1:
        raise ConflictError(f"several tenants have a run '{run_id}'; name the tenant")
    return _record(rows[0])


def latest(tx: Transaction, tenant: str | None, status: Status | None, limit: int) -> list[RunRecord]:
    filters = {column: str(value) for column, value in [("tenant", tenant), ("status", status)] if value}
    where = " AND ".join(f"{column} = ?" for column in filters) or "1 = 1"
    query = f"{_SELECT} WHERE {where} ORDER BY created_at DESC LIMIT ?"
    return [_record(row) for row in tx.execute(query, [*filters.values(), limit]).fetchall()]


def earlier_in_thread(tx: Transaction, run: RunRecord) -> list[RunRecord]:
    rows = tx.execute(
        f"{_SELECT} WHERE tenant = ? AND thread = ? AND created_at < ? ORDER BY created_at DESC LIMIT ?",
        [run.identity.tenant, run.thread, run.created_at, REMEMBERED_RUNS],
    ).fetchall()
    return [_record(row) for row in reversed(rows)]


def flow_text(tx: Transaction, flow_digest: str) -> FlowText:
    (body,) = tx.execute("SELECT body FROM flows WHERE digest = ?", [flow_digest]).fetchone()
    return FlowText(**unpack(body))


def view(tx: Transaction, key: str) -> Run:
    run = get(tx, key)
    return Run(run.id, run.status, pending=requests.pending(tx, key), usage=run.usage, **run.outcome)
