"""The rows of runs, threads and the flow texts that they started with."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from handrail.core.data import decoding, digest, pack, preview, unpack
from handrail.core.environment import count_from
from handrail.core.errors import ConflictError, NotFoundError
from handrail.core.identity import Identity, checked_id
from handrail.core.runs import Status, Usage
from handrail.storage.database import Transaction

REMEMBERED_RUNS = 200
DIRECT_THREAD = "graph:"
ENDED = "('completed', 'failed_final', 'cancelled')"


def lease_seconds() -> float:
    return count_from("HANDRAIL_LEASE_SECONDS", 30)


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


class Origin(NamedTuple):
    """Where a run began inside another graph."""

    checkpoint: str
    """Of the outermost graph. Runs with the same one are parallel."""
    path: str

    @property
    def graph(self) -> str:
        """The path of the subgraph that its node is in."""
        return self.path.rpartition("|")[0]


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
    given_models: list[str] = field(default_factory=list)
    """The names of the models that were passed to `compile` when it began."""
    takeovers: int = 0
    """How often it has been taken from a dead owner since its last step."""
    seal_key: str | None = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    origin: Origin | None = None

    @property
    def preview(self) -> str:
        return preview(self.input)


_SELECT = """SELECT key, id, tenant, user_id, grants, thread, flow_name, flow_digest, input, direct, status,
    epoch, lease_until, resumptions, forked, bindings, outcome, worked, created_at, followed, given_models,
    takeovers, seal_key, origin, model_calls, tool_calls, input_tokens, output_tokens, cost
    FROM runs JOIN run_data ON run_key = key"""


def _record(row: Any) -> RunRecord:
    key, run_id, tenant, user, grants, thread, flow_name, flow_digest, given, direct, status = row[:11]
    epoch, lease_until, resumptions, forked, bindings, outcome, worked, created_at, followed = row[11:20]
    with decoding(f"run {run_id}"):
        permissions, claims = unpack(grants)
        identity = Identity(tenant, user, frozenset(permissions), claims)
        return RunRecord(
            key, run_id, identity, thread, flow_name, flow_digest, unpack(given), bool(direct), Status(status),
            epoch, lease_until, resumptions, bool(forked), dict(unpack(bindings) or {}), dict(unpack(outcome) or {}),
            Usage(*row[24:]), worked, created_at, bool(followed), unpack(row[20]) or [], row[21], row[22],
            row[23] and Origin(*row[23].split(" ", 1)),
        )  # fmt: skip


def insert(tx: Transaction, run: RunRecord, flow: FlowText) -> bool:
    """False if the tenant has a run with that id."""
    identity, due_at = run.identity, None if run.direct else max(run.lease_until, run.created_at)
    tx.execute("INSERT INTO flows VALUES (?, ?) ON CONFLICT DO NOTHING", [flow.digest, flow.packed])
    inserted = tx.execute(
        """INSERT INTO runs (key, tenant, id, user_id, thread, flow_name, flow_digest, grants, preview, direct,
            status, epoch, lease_until, due_at, created_at, updated_at, followed, forked, given_models,
            seal_key, origin)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id, tenant) DO NOTHING""",
        [
            run.key, identity.tenant, run.id, identity.user, run.thread, run.flow_name, flow.digest,
            grants_of(identity), pack(run.preview), int(run.direct),
            str(Status.PLANNING if run.lease_until else run.status), run.epoch, run.lease_until, due_at,
            run.created_at, run.created_at, int(run.followed), int(run.forked),
            pack(run.given_models) if run.given_models else None, run.seal_key, run.origin and " ".join(run.origin),
        ],
    )  # fmt: skip
    if inserted.rowcount:
        tx.execute("INSERT INTO run_data (run_key, input) VALUES (?, ?)", [run.key, pack(run.input)])
    return bool(inserted.rowcount)


def grants_of(identity: Identity) -> bytes:
    return pack([sorted(identity.permissions), identity.claims])


def keep_only(tx: Transaction, key: str, permissions: frozenset[str]) -> None:
    """Take from a run the permissions that its user no longer has."""
    identity = get(tx, lock(tx, key)).identity
    if not identity.permissions <= permissions:
        narrowed = replace(identity, permissions=identity.permissions & permissions)
        tx.execute("UPDATE runs SET grants = ? WHERE key = ?", [grants_of(narrowed), key])


def save_origin(tx: Transaction, key: str, origin: Origin | None) -> None:
    tx.execute("UPDATE runs SET origin = ? WHERE key = ?", [origin and " ".join(origin), key])


def save_outcome(tx: Transaction, key: str, outcome: dict[str, Any]) -> None:
    tx.execute("UPDATE run_data SET outcome = ? WHERE run_key = ?", [pack(outcome), key])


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


def latest_of_agent(
    tx: Transaction, thread: str, flow_name: str, graph: str, tenant: str | None
) -> str | None:
    """The id of the run that an agent in this subgraph began last."""
    rows = tx.execute(
        """SELECT id, origin FROM runs WHERE thread = ? AND flow_name = ? AND tenant IN (
            SELECT tenant FROM threads WHERE id = ? AND tenant = COALESCE(?, tenant)
        ) AND origin IS NOT NULL ORDER BY created_at DESC LIMIT ?""",
        [thread, flow_name, thread, tenant, REMEMBERED_RUNS],
    ).fetchall()
    return next((run_id for run_id, origin in rows if Origin(*origin.split(" ", 1)).graph == graph), None)


def flow_text(tx: Transaction, flow_digest: str) -> FlowText:
    (body,) = tx.execute("SELECT body FROM flows WHERE digest = ?", [flow_digest]).fetchone()
    with decoding("the text of a run's flow"):
        return FlowText(**unpack(body))
