"""The rows of runs, threads and the flow texts that they started with."""

import os
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from handrail.checkpointers import audit, requests
from handrail.checkpointers.database import Transaction
from handrail.core.data import digest, pack, unpack
from handrail.core.errors import ConfigError, ConflictError, NotFoundError
from handrail.core.identity import Identity, checked_id
from handrail.core.runs import FINAL, INTERRUPTED, Run, Status, Usage, check_transition

REMEMBERED_RUNS = 200
DIRECT_THREAD = "graph:"
ENDED = "('completed', 'failed_final', 'cancelled')"


def lease_seconds() -> float:
    text = os.environ.get("HANDRAIL_LEASE_SECONDS") or "30"
    if not text.isdecimal() or not int(text):
        raise ConfigError("HANDRAIL_LEASE_SECONDS must be a whole number of seconds, at least 1")
    return int(text)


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
    followed: bool = False
    """Its events are kept, whichever process advances it."""


_SELECT = """SELECT key, id, tenant, user_id, grants, thread, flow_name, flow_digest, input, direct, status,
    epoch, lease_until, resumptions, forked, bindings, outcome, worked, created_at, followed,
    model_calls, tool_calls, input_tokens, output_tokens, cost FROM runs"""


def _record(row: Any) -> RunRecord:
    key, run_id, tenant, user, grants, thread, flow_name, flow_digest, given, direct, status = row[:11]
    epoch, lease_until, resumptions, forked, bindings, outcome, worked, created_at, followed = row[11:20]
    permissions, claims = unpack(grants)
    identity = Identity(tenant, user, frozenset(permissions), claims)
    return RunRecord(
        key, run_id, identity, thread, flow_name, flow_digest, unpack(given), bool(direct), Status(status),
        epoch, lease_until, resumptions, bool(forked), unpack(bindings) or {}, unpack(outcome) or {},
        Usage(*row[20:]), worked, created_at, bool(followed),
    )  # fmt: skip


def create(tx: Transaction, run: RunRecord, flow: FlowText) -> RunRecord | None:
    """Insert a run with its lease, if it has one. If the same run was started before, return that instead."""
    identity, due_at = run.identity, None if run.direct else max(run.lease_until, run.created_at)
    tx.execute("INSERT INTO flows VALUES (?, ?) ON CONFLICT DO NOTHING", [flow.digest, flow.packed])
    inserted = tx.execute(
        """INSERT INTO runs (key, tenant, id, user_id, thread, flow_name, flow_digest, grants, input, direct,
            status, epoch, lease_until, due_at, created_at, updated_at, followed, forked)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id, tenant) DO NOTHING""",
        [
            run.key, identity.tenant, run.id, identity.user, run.thread, run.flow_name, flow.digest,
            pack([sorted(identity.permissions), identity.claims]), pack(run.input), int(run.direct),
            str(Status.PLANNING if run.lease_until else run.status), run.epoch, run.lease_until, due_at,
            run.created_at, run.created_at, int(run.followed), int(run.forked),
        ],
    )  # fmt: skip
    if not inserted.rowcount:
        existing = _same_run(find(tx, run.id, identity.tenant), run)
        return None if existing.key == run.key else existing  # our own, if a commit's answer was lost
    audit.record(tx, run.key, "status", identity.user, Status.RECEIVED.value, payload=run.input)
    if run.thread is not None:
        _take_thread(tx, run)
    return None


def create_direct(tx: Transaction, run: RunRecord, flow: FlowText, follows: object) -> None:
    """A run is a fork unless it `follows` its thread's latest: the graph has gone back to before that one."""
    query = "SELECT runs.id FROM threads JOIN runs ON key = latest_run WHERE threads.tenant = ? AND threads.id = ?"
    latest = tx.execute(query, [run.identity.tenant, run.thread]).fetchone()
    create(tx, replace(run, direct=True, forked=bool(latest) and latest[0] != follows), flow)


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
    latest = get(tx, lock(tx, latest_key))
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


def close(tx: Transaction, run: RunRecord, status: Status, by: str = audit.SYSTEM) -> None:
    """End a locked run from outside. The new epoch stops its owner at the owner's next write."""
    check_transition(run.id, run.status, status)
    audit.record(tx, run.key, "status", by, status.value)
    tx.execute(
        "UPDATE runs SET status = ?, epoch = epoch + 1, lease_until = 0, due_at = NULL, updated_at = ? WHERE key = ?",
        [str(status), time.time(), run.key],
    )
    if (run.outcome.get("error") or "").startswith(INTERRUPTED):  # its advice on going on no longer holds
        outcome = run.outcome | {"error": INTERRUPTED}
        tx.execute("UPDATE runs SET outcome = ? WHERE key = ?", [pack(outcome), run.key])
    requests.void_all(tx, run.key)


def cancel(tx: Transaction, run_id: str, tenant: str | None, by: str) -> Run:
    run = get(tx, lock(tx, find(tx, run_id, tenant).key))
    if run.status != Status.CANCELLED:
        close(tx, run, Status.CANCELLED, by)
    return view(tx, run.key)


def lock(tx: Transaction, key: str) -> str:
    """Keep other transactions off the run until this one ends. Taken before any of its other rows."""
    locked_epoch(tx, key)
    return key


def locked_epoch(tx: Transaction, key: str) -> int | None:
    rows = tx.execute("UPDATE runs SET epoch = epoch WHERE key = ? RETURNING epoch", [key]).fetchall()
    return rows[0][0] if rows else None


def select(tx: Transaction, where: str, parameters: Sequence[Any]) -> list[RunRecord]:
    return [_record(row) for row in tx.execute(f"{_SELECT} WHERE {where}", parameters).fetchall()]


def get(tx: Transaction, key: str) -> RunRecord:
    for run in select(tx, "key = ?", [key]):
        return run
    raise NotFoundError("there is no such run")


def find(tx: Transaction, run_id: str, tenant: str | None) -> RunRecord:
    """Without a tenant this is the operator's view, across all tenants."""
    if tenant is None:
        found = select(tx, "id = ? LIMIT 2", [run_id])
    else:
        found = select(tx, "id = ? AND tenant = ?", [run_id, checked_id("tenant", tenant)])
    if not found:
        raise NotFoundError(f"there is no run '{run_id}'")
    if len(found) > 1:
        raise ConflictError(f"several tenants have a run '{run_id}'; name the tenant")
    return found[0]


def earlier_in_thread(tx: Transaction, run: RunRecord) -> list[str]:
    """Their keys, newest first."""
    rows = tx.execute(
        f"""SELECT key FROM runs WHERE tenant = ? AND thread = ? AND user_id = ? AND key <> ? AND status IN {ENDED}
        ORDER BY created_at DESC LIMIT ?""",
        [run.identity.tenant, run.thread, run.identity.user, run.key, REMEMBERED_RUNS],
    )
    return [key for (key,) in rows.fetchall()]


def flow_text(tx: Transaction, flow_digest: str) -> FlowText:
    (body,) = tx.execute("SELECT body FROM flows WHERE digest = ?", [flow_digest]).fetchone()
    return FlowText(**unpack(body))


def view(tx: Transaction, key: str) -> Run:
    run = get(tx, key)
    return Run(run.id, run.status, pending=requests.pending(tx, key), usage=run.usage, **run.outcome)
