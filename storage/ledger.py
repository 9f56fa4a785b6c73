"""The write ledger. An intent is committed before a write runs, and its result after."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from handrail.core.data import decoding, pack, to_json, unpack
from handrail.core.narrowing import masked
from handrail.core.reasons import Reason
from handrail.core.runs import Request
from handrail.core.slots import Slot, attempt_slot, inner_path
from handrail.storage import audit, business_keys, queue, requests, runs
from handrail.storage.audit import AuditEvent
from handrail.storage.business_keys import Key, Rule
from handrail.storage.database import Transaction, in_pages, starting_with, stop_writers
from handrail.storage.requests import RequestRecord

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
    slot: Slot
    tool: str
    digest: str
    args: dict[str, Any]
    version: str
    """The tool's full name."""
    flow: str
    node: str
    item: str
    """The path of the `for_each` item that made the call, or nothing."""
    undoes: Slot | None = None
    composite: bool = False
    idempotent: bool = False
    """As the tool was declared when the write was sent. A later deployment cannot vouch for it."""
    approvers: Sequence[str] = ()
    fields: Sequence[str] = ()
    """The tool's `fields`, which narrow its result."""
    hidden: Sequence[str] = ()
    """The arguments that were filled from what another tool's `fields` hides."""
    unvalidated: dict[str, Any] | None = None
    """The arguments that validation changed, as they were given."""
    state: State = "started"
    attempt: int = 1
    result: dict[str, Any] | None = None
    sequence: int = 0
    repeats: Slot | None = None
    abandoned: bool = False

    def __str__(self) -> str:
        return f"{self.tool} {to_json(masked(self.args, self.hidden))}"

    @property
    def place(self) -> tuple[str, str]:
        return self.run_key, self.slot

    @property
    def attempt_slot(self) -> Slot:
        """Each attempt has its own outcome, and so its own request when that is unknown."""
        return attempt_slot(self.slot, self.attempt)

    @property
    def inner_path(self) -> str:
        """How the slots of a composite tool's parts begin."""
        return inner_path(self.slot)


_CALL_FIELDS = (
    *("args", "version", "flow", "node", "undoes", "idempotent"),
    *("approvers", "fields", "hidden", "unvalidated"),
)
_COLUMNS = (
    *("run_key", "slot", "tool", "digest", "item", "composite", "call"),
    *("state", "attempt", "result", "sequence", "repeats", "abandoned"),
)
STANDING = "state IN ('started', 'done')"


def select(tx: Transaction, where: str, parameters: Sequence[Any]) -> list[Write]:
    query = f"SELECT {', '.join(_COLUMNS)} FROM ledger WHERE {where}"
    return [_write(row) for row in tx.execute(query, parameters).fetchall()]


def _write(row: Any) -> Write:
    with decoding(f"a write of {row[2]} in the ledger"):
        fields = dict(zip(_COLUMNS, row, strict=True))
        call = {name: value for name, value in unpack(fields.pop("call")).items() if name in _CALL_FIELDS}
        return Write(result=unpack(fields.pop("result")), **call, **fields)


def at(tx: Transaction, run_key: str, slot: Slot) -> Write | None:
    return next(iter(select(tx, "run_key = ? AND slot = ?", [run_key, slot])), None)


def current(tx: Transaction, write: Write) -> Write:
    return select(tx, "run_key = ? AND slot = ?", write.place)[0]


def of_run(tx: Transaction, run_key: str) -> list[Write]:
    return select(tx, "run_key = ? ORDER BY sequence", [run_key])


def under(tx: Transaction, run_key: str, path: str) -> list[Write]:
    """The writes of a flow, sub-flow or composite tool that happened or may have, oldest first."""
    inside, bounds = starting_with("slot", path)
    found = select(tx, f"run_key = ? AND {inside} AND {STANDING}", [run_key, *bounds])
    return sorted(found, key=lambda write: write.sequence)


def in_doubt(tx: Transaction, run_key: str) -> list[Write]:
    return select(tx, "run_key = ? AND state = 'started' AND composite = 0", [run_key])


def in_doubt_earlier(tx: Transaction, run: runs.RunRecord, tool: str) -> list[Write]:
    """In the other runs of its thread."""
    others = "SELECT key FROM runs WHERE tenant = ? AND thread = ? AND key <> ?"
    where = f"run_key IN ({others}) AND tool = ? AND state = 'started'"
    return select(tx, where, [run.identity.tenant, run.thread, run.key, tool])


def failed_before(tx: Transaction, composite: Write) -> list[Write]:
    """The equal calls of a composite tool that have failed since one last succeeded, latest first."""
    where = "run_key = ? AND digest = ? AND item = ? AND slot <> ? AND state <> 'repeat'"
    equal = select(tx, where, [composite.run_key, composite.digest, composite.item, composite.slot])
    last_success = max((write.sequence for write in equal if write.state in ("done", "undone")), default=0)
    failed = (write for write in equal if write.state == "failed" and write.sequence > last_success)
    return sorted(failed, key=lambda write: -write.sequence)


def keys_for(
    tenant: str, tool: str, args: dict[str, Any], own: Iterable[Rule], declared: set[Rule]
) -> list[Key]:
    """Another flow's rule is left out if it names an argument that this tool of the same name lacks."""
    fitting = [rule for rule in declared if args.keys() >= set(rule)]
    return business_keys.keys_of(tenant, tool, [*own, *fitting], args)


def declare_keys(tx: Transaction, flow_name: str, rules: set[tuple[str, Rule]]) -> None:
    """Record a flow's `once_per` rules. One that is new to the database takes the keys of earlier writes."""
    if business_keys.declared_by(tx, flow_name) == rules:
        return
    stop_writers(tx, "ledger")  # an intent that is not yet committed knows nothing of the new rules
    new = [(tool, rule) for tool, rule in rules if rule not in business_keys.rules_of(tx, tool)]
    business_keys.declare(tx, flow_name, rules)
    for tool, rule in new:
        columns, where = "state, call, (SELECT tenant FROM runs WHERE key = run_key)", "tool = ?"
        where += f" AND ({STANDING} OR (state = 'failed' AND composite = 1))"
        for run_key, slot, state, call, tenant in in_pages(
            tx, "ledger", ["run_key", "slot"], columns, where, [tool]
        ):
            if state != "failed" or _has_standing_parts(tx, run_key, inner_path(slot)):
                for key in keys_for(tenant, tool, unpack(call)["args"], (), {rule}):
                    business_keys.share(tx, key.exact, (run_key, slot))
                    business_keys.share(tx, key.folded, (run_key, slot))


def record(tx: Transaction, write: Write) -> bool:
    """False if its slot is taken."""
    call = {name: value for name in _CALL_FIELDS if (value := getattr(write, name)) not in (None, ())}
    inserted = tx.execute(
        """INSERT INTO ledger (run_key, slot, sequence, tool, digest, item, composite, state, attempt, call,
            result, repeats, started_at)
        VALUES (?, ?, (SELECT COALESCE(MAX(sequence), 0) + 1 FROM ledger WHERE run_key = ?),
            ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
        [
            *write.place, write.run_key, write.tool, write.digest, write.item, int(write.composite), write.state,
            write.attempt, pack(call), write.result and pack(write.result), write.repeats, time.time(),
        ],
    )  # fmt: skip
    return bool(inserted.rowcount)


def begin(
    tx: Transaction, write: Write, tenant: str, rules: Iterable[Rule], accepted: Collection[str] = ()
) -> bool:
    """Record the intent and take its `once_per` keys. False if the slot or a key is taken."""
    if not record(tx, write):
        return False
    keys = keys_for(tenant, write.tool, write.args, rules, business_keys.rules_of(tx, write.tool))
    if not business_keys.take(tx, keys, write.place, accepted):
        tx.execute("DELETE FROM ledger WHERE run_key = ? AND slot = ?", write.place)
        return False
    return True


def withdraw(tx: Transaction, write: Write) -> None:
    """Take back an intent whose write was never sent."""
    runs.lock(tx, write.run_key)
    tx.execute("DELETE FROM ledger WHERE run_key = ? AND slot = ? AND state = 'started'", write.place)
    business_keys.free(tx, write.place)
    requests.void(tx, write.run_key, write.attempt_slot, "the write was never sent")


def begin_again(tx: Transaction, write: Write) -> bool:
    """Record the next attempt. False if the last one has reported back, or someone else began it."""
    updated = tx.execute(
        "UPDATE ledger SET attempt = ? WHERE run_key = ? AND slot = ? AND state = 'started' AND attempt = ?",
        [write.attempt, *write.place, write.attempt - 1],
    )
    return bool(updated.rowcount)


def finish(tx: Transaction, write: Write, result: dict[str, Any], event: AuditEvent) -> int | None:
    """Record the result, in the audit trail too. Returns the epoch of the run's owner.

    It needs no lease: what a write did is worth recording whoever owns the run by now.
    """
    epoch, success = runs.locked_epoch(tx, write.run_key), result["success"]
    row = tx.execute(
        """SELECT state, attempt, EXISTS (SELECT 1 FROM requests WHERE run_key = ledger.run_key)
        FROM ledger WHERE run_key = ? AND slot = ?""",
        write.place,
    ).fetchone()
    if row is None:  # the run has been erased
        return epoch
    state, attempt, has_requests = row
    if state != "started":
        if success and attempt != write.attempt and not write.idempotent:  # it has happened twice
            audit.append(tx, write.run_key, [event])
        return epoch
    # Any attempt's success settles the write. An earlier attempt's failure says nothing of a later one.
    if not success and attempt != write.attempt:
        return epoch
    tx.execute(
        "UPDATE ledger SET state = ?, attempt = ?, result = ?, ended_at = ? WHERE run_key = ? AND slot = ?",
        ["done" if success else "failed", write.attempt, pack(result), time.time(), *write.place],
    )
    audit.append(tx, write.run_key, [event])
    latest = attempt_slot(write.slot, attempt)
    if has_requests and requests.void(tx, write.run_key, latest, "the tool has reported its result"):
        queue.wake(tx, write.run_key)
    if not success and not (write.composite and _has_standing_parts(tx, write.run_key, write.inner_path)):
        business_keys.free(tx, write.place)
    if success and write.undoes:
        _mark_undone(tx, write.run_key, write.undoes)
    return epoch


def _has_standing_parts(tx: Transaction, run_key: str, path: str) -> bool:
    parts = under(tx, run_key, path)
    compensations = tuple(part.inner_path for part in parts if part.undoes)
    return any(not (part.undoes or part.composite or part.slot.startswith(compensations)) for part in parts)


def abandon(tx: Transaction, run_key: str, path: str) -> list[Write]:
    """Note that the flow at `path` no longer relies on its writes. Returns all of the run's."""
    inside, bounds = starting_with("slot", path)
    tx.execute(f"UPDATE ledger SET abandoned = 1 WHERE run_key = ? AND {inside}", [run_key, *bounds])
    return of_run(tx, run_key)


def inherited_parts(composite: Write, writes: Sequence[Write]) -> set[Slot]:
    """The slots of the parts that it did not make again, since an equal call had before it failed."""
    earlier = tuple(w.inner_path for w in writes if w.digest == composite.digest and w.state == "failed")
    repeated = (write.repeats for write in writes if write.slot.startswith(composite.inner_path))
    return {slot for slot in repeated if slot and slot.startswith(earlier)}


def _mark_undone(tx: Transaction, run_key: str, slot: Slot) -> None:
    """With its own parts, and with each composite tool around it of which nothing is left."""

    def mark(write: Write) -> None:
        if write.state == "done":
            tx.execute("UPDATE ledger SET state = 'undone' WHERE run_key = ? AND slot = ?", write.place)
        if write.state != "started":
            business_keys.free(tx, write.place)

    for write in select(tx, "run_key = ? AND slot = ?", [run_key, slot]):
        mark(write)
        writes = of_run(tx, run_key) if write.composite else []
        inherited = inherited_parts(write, writes)
        for part in writes:
            if part.slot in inherited or part.slot.startswith(write.inner_path):
                mark(part)
    for whole in select(tx, "run_key = ? AND composite = 1", [run_key]):
        if slot.startswith(whole.inner_path) and not _has_standing_parts(tx, run_key, whole.inner_path):
            mark(whole)


def ask_outcome(tx: Transaction, write: Write, cause: Reason, new_id: str) -> RequestRecord | None:
    """Ask a person what became of a write, unless its result has come in meanwhile."""
    now = current(tx, write)
    if now.state != "started" or now.attempt != write.attempt:
        return None
    reason = cause.leading_to("outcome_unknown", tool=write.tool)
    visible = {"args": masked(write.args, write.hidden)} if write.hidden else {}
    request = Request(
        new_id, "outcome_unknown", write.node, str(reason), write.tool, write.args, tuple(write.approvers),
        None, visible, reason.code, reason.values,
    )  # fmt: skip
    origin = write.flow, write.version
    return requests.open_once(
        tx, RequestRecord(request, write.run_key, write.attempt_slot, write.digest, write.tool, origin)
    )
