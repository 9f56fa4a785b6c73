"""One owner advances a run. Each of its writes first proves, in the same transaction, that it still does."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar, cast

from handrail.core.data import unpack
from handrail.core.errors import HandrailError, LeaseLostError
from handrail.core.events import Event
from handrail.core.runs import FINAL, Request, Status, Usage, check_transition
from handrail.storage import audit, lifecycle, requests, runs
from handrail.storage import events as event_rows
from handrail.storage.audit import AuditEvent
from handrail.storage.database import Database, Transaction
from handrail.storage.runs import RunRecord, lease_seconds

T = TypeVar("T")
Work = Callable[[Transaction], object]
EVENTS_PER_EPOCH = 1_000_000_000
MAX_TAKEOVERS = 3
_PARKED = (
    f"the process died {MAX_TAKEOVERS + 1} times in a row while this run was at one step, so the run may be "
    "what kills it; find the cause, and then resume or cancel the run"
)
_USAGE = ", ".join(f"{each.name} = ?" for each in fields(Usage))


@dataclass
class _Unsaved:
    events: list[AuditEvent] = field(default_factory=list)
    lines: list[event_rows.Line] = field(default_factory=list)


class Lease:
    """The run's status, usage and events change in memory, and ride along with the owner's next write."""

    def __init__(self, database: Database, run: RunRecord) -> None:
        self.database, self.run, self.seconds = database, run, lease_seconds()
        self._since, self._unsaved = time.monotonic(), _Unsaved()
        self._owed: list[Work] = []
        self.last_event_id = run.epoch * EVENTS_PER_EPOCH
        """Each owner counts in a range of its own, so an id that a crash lost is never given out again."""
        self.on_audit: Callable[[AuditEvent], None] | None = None
        self.on_progress: Callable[[], object] | None = None
        self._grants: bytes | None = None

    @property
    def worked(self) -> float:
        """Seconds that the run has spent under an owner, which leaves out waiting for people."""
        return self.run.worked + time.monotonic() - self._since

    def audit(
        self, kind: audit.Kind, actor: str, subject: str | None, outcome: str | None = None, **more: Any
    ) -> None:
        self.add(audit.event(self.run.key, kind, actor, subject, outcome, **more))

    def add(self, event: AuditEvent) -> None:
        self._unsaved.events.append(event)
        if self.on_audit:
            self.on_audit(event)

    def note_progress(self) -> None:
        self.run.takeovers = 0
        if self.on_progress:
            self.on_progress()

    def keep(self, event: Event) -> None:
        self._unsaved.lines.append(event_rows.line(event))

    def become(self, status: Status, step: int | None = None) -> None:
        if status != self.run.status:
            check_transition(self.run.id, self.run.status, status)
            self.run.status = status
            self.audit("status", audit.SYSTEM, status.value, step=step)

    def with_next_write(self, work: Callable[..., object], *args: Any) -> None:
        """Every write carries it until one is committed, so none gets ahead of it. It may be done twice."""
        self._owed.append(lambda tx: work(tx, *args))

    async def write(self, work: Callable[..., T], *args: Any) -> T:
        riding, self._unsaved, owed = self._unsaved, _Unsaved(), self._owed.copy()
        try:
            grants, result = await self.database.write(
                self._fenced, self.run.status, riding, owed, work, args
            )
        except HandrailError:
            later = self._unsaved
            later.events[:0], later.lines[:0] = riding.events, riding.lines
            raise
        self._owed = [each for each in self._owed if each not in owed]
        if grants != self._grants:  # its user may have come back with fewer permissions
            self._grants, identity = grants, self.run.identity
            self.run.identity = replace(identity, permissions=identity.permissions & set(unpack(grants)[0]))
        return cast(T, result)

    async def renew(self) -> None:
        await self.write(lambda tx: None)

    async def leave_trail(self, outcome: dict[str, Any]) -> None:
        """What an owner did and spent before it lost the run still belongs on record."""
        left, self._unsaved = self._unsaved, _Unsaved()
        events = [event for event in left.events if event.kind != "status"]
        await self.database.write(_append_if_kept, self.run, events, left.lines, outcome)

    def _fenced(
        self,
        tx: Transaction,
        status: Status,
        riding: _Unsaved,
        owed: list[Work],
        work: Callable[..., T],
        args: tuple[Any, ...],
    ) -> tuple[bytes, T]:
        run, now = self.run, time.time()
        renewed = tx.execute(
            f"""UPDATE runs SET status = ?, lease_until = ?, updated_at = ?, worked = ?, takeovers = ?, {_USAGE}
            WHERE key = ? AND epoch = ? RETURNING grants""",
            [
                str(status), now + self.seconds, now, self.worked, run.takeovers, *vars(run.usage).values(),
                run.key, run.epoch,
            ],
        ).fetchall()  # fmt: skip
        if not renewed:
            raise LeaseLostError(f"run {run.id} was cancelled, or taken over by another process")
        audit.append(tx, run.key, riding.events)
        event_rows.append(tx, run.key, riding.lines)
        for earlier in owed:
            earlier(tx)
        return renewed[0][0], work(tx, *args)


def _append_if_kept(
    tx: Transaction,
    run: RunRecord,
    events: list[AuditEvent],
    lines: list[event_rows.Line],
    outcome: dict[str, Any],
) -> None:
    now = runs.get(tx, runs.lock(tx, run.key))
    audit.append(tx, run.key, events)
    event_rows.append(tx, run.key, lines)
    if now.status == Status.CANCELLED and now.epoch == run.epoch + 1:  # no later owner has counted on
        tx.execute(f"UPDATE runs SET {_USAGE} WHERE key = ?", [*vars(run.usage).values(), run.key])
        if outcome["results"]:
            runs.save_outcome(tx, run.key, now.outcome | outcome)


def claim(tx: Transaction, key: str, force: bool = False, is_asked: bool = True) -> RunRecord | None:
    """Become the owner, unless the run has ended or another owner's lease still holds.

    Unless a person `is_asked` for it, a failed run stays so, and one that keeps losing its owner is parked.
    """
    run, now = runs.get(tx, runs.lock(tx, key)), time.time()
    has_failed = run.status == Status.FAILED_RETRYABLE
    if run.direct and run.status not in FINAL and not is_asked:  # no other process can carry it on
        lifecycle.ask_about_doubts(tx, key, "no result came within its timeout")
    if run.status in FINAL or run.direct or (has_failed and not is_asked):
        tx.execute("UPDATE runs SET due_at = NULL WHERE key = ?", [key])
        return None
    if run.lease_until > now and not force:
        tx.execute("UPDATE runs SET due_at = lease_until WHERE key = ?", [key])
        return None
    takeovers = 0 if is_asked else run.takeovers + bool(run.lease_until)
    if takeovers > MAX_TAKEOVERS:
        lifecycle.ask_about_doubts(tx, key, "the process stopped while it was running")
        release(tx, run, Status.FAILED_RETRYABLE, run.outcome | {"error": _PARKED})
        return None
    claimed = replace(
        run, epoch=run.epoch + 1, status=Status.PLANNING, resumptions=run.resumptions + has_failed,
        takeovers=takeovers,
    )  # fmt: skip
    until = now + lease_seconds()
    tx.execute(
        """UPDATE runs SET epoch = ?, lease_until = ?, due_at = ?, status = ?, resumptions = ?, takeovers = ?
        WHERE key = ?""",
        [claimed.epoch, until, until, str(claimed.status), claimed.resumptions, takeovers, key],
    )
    if run.outcome.get("error"):
        runs.save_outcome(tx, key, run.outcome | {"error": None})
    audit.record(
        tx, key, "status", audit.SYSTEM, claimed.status.value, "taken over" if run.lease_until else None
    )
    return claimed


def release(
    tx: Transaction, run: RunRecord, status: Status, outcome: dict[str, Any], due_in: float = 0
) -> list[Request]:
    """Record where the run stopped and let go of it. Returns the requests that are left open."""
    check_transition(run.id, run.status, status)
    runs.save_outcome(tx, run.key, outcome)
    if status in FINAL:
        lifecycle.wind_up(tx, run.key)
    pending = [] if status == Status.COMPLETED else requests.pending(tx, run.key)
    expiries = [request.expires_at for request in pending if request.expires_at]
    due_at = {Status.RECEIVED: time.time() + due_in, Status.WAITING_HUMAN: min(expiries, default=None)}.get(
        status
    )
    # The new epoch keeps a straggler of this owner, such as a heartbeat, from taking the lease back.
    tx.execute(
        "UPDATE runs SET status = ?, lease_until = 0, due_at = ?, takeovers = 0, epoch = epoch + 1 WHERE key = ?",
        [str(status), due_at, run.key],
    )
    audit.record(tx, run.key, "status", audit.SYSTEM, status.value, payload=outcome.get("output"))
    return pending


def release_to_wait(
    tx: Transaction, run: RunRecord, awaited: set[str], outcome: dict[str, Any]
) -> list[Request] | None:
    """Like `release`, but keep the run and return None if an awaited request has just been answered."""
    if not awaited <= {request.id for request in requests.pending(tx, run.key)}:
        return None
    return release(tx, run, Status.WAITING_HUMAN, outcome)


def save_bindings(tx: Transaction, key: str, bindings: bytes) -> None:
    tx.execute("UPDATE runs SET bindings = ? WHERE key = ?", [bindings, key])


def enter_step(tx: Transaction, key: str, step: int) -> RunRecord:
    """For a run that `flow.graph` advances. Going back to an earlier step, or past its end, forks it."""
    run = runs.get(tx, runs.lock(tx, key))
    if run.status == Status.CANCELLED:
        raise LeaseLostError(f"run {run.id} was cancelled")
    if run.status != Status.PLANNING:
        audit.record(tx, key, "status", audit.SYSTEM, Status.PLANNING.value)
    tx.execute(
        """UPDATE runs SET forked = CASE WHEN ? < furthest_step OR ? = 1 THEN 1 ELSE forked END,
            furthest_step = CASE WHEN ? > furthest_step THEN ? ELSE furthest_step END,
            resumptions = resumptions + ?, status = ? WHERE key = ? AND direct = 1""",
        [
            step, int(run.status in FINAL), step, step,
            int(run.status == Status.FAILED_RETRYABLE), str(Status.PLANNING), key,
        ],
    )  # fmt: skip
    return runs.get(tx, key)
