"""One owner advances a run. Each of its writes first proves, in the same transaction, that it still does."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar, cast

from handrail.core.data import unpack
from handrail.core.errors import HandrailError, LeaseLostError
from handrail.core.events import Event
from handrail.core.reasons import Reason, error_fields
from handrail.core.runs import FINAL, Request, Status, Usage, check_transition
from handrail.storage import audit, ledger, lifecycle, requests, runs
from handrail.storage import events as event_rows
from handrail.storage.audit import AuditEvent
from handrail.storage.database import Database, Transaction
from handrail.storage.deferred import Deferred, Owed, carry_out
from handrail.storage.runs import RunRecord, lease_seconds

T = TypeVar("T")
DEFERRED_SECONDS = 0.25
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

    def __init__(self, database: Database, run: RunRecord, deferred: Deferred | None = None) -> None:
        self.database, self.run, self.seconds = database, run, lease_seconds()
        self._since, self._unsaved = time.monotonic(), _Unsaved()
        self.deferred = Deferred() if deferred is None else deferred
        self.is_lost = False
        """The run has turned out to be cancelled or taken over."""
        self.step = 0
        """Of a graph that can be sent back to an earlier one."""
        self._facts = self._saved_facts = 0
        self._timer: asyncio.TimerHandle | None = None
        self._saving: asyncio.Task[None] | None = None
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
        self._facts += event.kind not in ("status", "route")
        if self.on_audit:
            self.on_audit(event)

    def note_progress(self) -> None:
        self.run.takeovers = 0
        if self.on_progress:
            self.on_progress()

    def keep(self, event: Event) -> None:
        self._unsaved.lines.append(event_rows.line(event))
        self._facts += 1

    def become(self, status: Status, step: int | None = None) -> None:
        if status != self.run.status:
            check_transition(self.run.id, self.run.status, status)
            self.run.status = status
            self.audit("status", audit.SYSTEM, status.value, step=step)

    @contextmanager
    def saving_soon(self) -> Iterator[None]:
        """Meanwhile, what is deferred waits only briefly for a write to go with."""

        async def save() -> None:
            with suppress(HandrailError):  # the owner's next write meets the same error
                await self.save()

        def time_is_up() -> None:
            self._timer, self._saving = None, asyncio.create_task(save())

        def start_timer() -> None:
            self._timer = self._timer or asyncio.get_running_loop().call_later(DEFERRED_SECONDS, time_is_up)

        self.deferred.on_added = start_timer
        try:
            yield
        finally:
            self.deferred.on_added = None
            self._stop_timer()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def save(self) -> None:
        if self.deferred or self._facts > self._saved_facts:
            await self.renew()

    async def save_facts(self) -> None:
        """Before a call: what has been paid for or shown is never lost, and a cancellation is noticed."""
        if self._facts > self._saved_facts or self.is_lost:
            await self.renew()

    async def read(self, work: Callable[..., T], *args: Any) -> T:
        """For what may itself have been deferred."""
        return await (self.write if self.deferred else self.database.read)(work, *args)

    async def write(self, work: Callable[..., T], *args: Any) -> T:
        riding, self._unsaved, owed, facts = self._unsaved, _Unsaved(), self.deferred.send(), self._facts
        self._stop_timer()
        try:
            grants, result = await self.database.write(
                self._fenced, self.run.status, riding, owed, work, args
            )
        except HandrailError as error:
            self.is_lost |= isinstance(error, LeaseLostError)
            later = self._unsaved
            later.events[:0], later.lines[:0] = riding.events, riding.lines
            raise
        self.deferred.settle(owed)
        self._saved_facts = max(self._saved_facts, facts)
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
        owed: list[Owed],
        work: Callable[..., T],
        args: tuple[Any, ...],
    ) -> tuple[bytes, T]:
        run, now = self.run, time.time()
        renewed = tx.execute(
            f"""UPDATE runs SET status = ?, lease_until = ?, updated_at = ?, worked = ?, takeovers = ?, {_USAGE},
                furthest_step = CASE WHEN ? > furthest_step THEN ? ELSE furthest_step END
            WHERE key = ? AND epoch = ? RETURNING grants""",
            [
                str(status), now + self.seconds, now, self.worked, run.takeovers, *vars(run.usage).values(),
                self.step, self.step, run.key, run.epoch,
            ],
        ).fetchall()  # fmt: skip
        if not renewed:
            raise LeaseLostError(f"run {run.id} was cancelled, or taken over by another process")
        audit.append(tx, run.key, riding.events)
        event_rows.append(tx, run.key, riding.lines)
        carry_out(tx, owed)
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
        if outcome.get("results"):
            runs.save_outcome(tx, run.key, now.outcome | outcome)


def claim(tx: Transaction, key: str, force: bool = False, is_asked: bool = True) -> RunRecord | None:
    """Become the owner, unless the run has ended or another owner's lease still holds.

    Unless a person `is_asked` for it, a failed run stays so, and one that keeps losing its owner is parked.
    """
    run, now = runs.get(tx, runs.lock(tx, key)), time.time()
    has_failed = run.status == Status.FAILED_RETRYABLE
    if run.direct and run.status not in FINAL and not is_asked:  # no other process can carry it on
        lifecycle.ask_about_doubts(tx, key, Reason.other("no result came within its timeout"))
    if run.status in FINAL or run.direct or (has_failed and not is_asked):
        tx.execute("UPDATE runs SET due_at = NULL WHERE key = ?", [key])
        return None
    if run.lease_until > now and not force:
        tx.execute("UPDATE runs SET due_at = lease_until WHERE key = ?", [key])
        return None
    takeovers = 0 if is_asked else run.takeovers + bool(run.lease_until)
    if takeovers > MAX_TAKEOVERS:
        lifecycle.ask_about_doubts(tx, key, Reason("process_stopped"))
        release(tx, run, Status.FAILED_RETRYABLE, run.outcome | error_fields(Reason.other(_PARKED)))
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
        runs.save_outcome(tx, key, run.outcome | error_fields(None))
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


class WriteUnderWay(Exception):
    pass


def require_no_write_under_way(tx: Transaction, key: str) -> None:
    """A live owner will report its result. To ask a person about it meanwhile would invite a second try."""
    if runs.get(tx, runs.lock(tx, key)).lease_until > time.time() and ledger.in_doubt(tx, key):
        raise WriteUnderWay


def take_up(tx: Transaction, key: str, step: int) -> RunRecord:
    """For a run that `flow.graph` advances. Going back to an earlier step, or past its end, forks it.

    Its caller holds the thread, so any earlier owner has died or must give way.
    """
    require_no_write_under_way(tx, key)
    has_ended = runs.get(tx, key).status in FINAL
    tx.execute(
        "UPDATE runs SET forked = CASE WHEN ? < furthest_step OR ? = 1 THEN 1 ELSE forked END WHERE key = ?",
        [step, int(has_ended), key],
    )
    return reopen(tx, key)


def reopen(tx: Transaction, key: str) -> RunRecord:
    """For a run that its own caller advances, whatever state that has left it in."""
    run = runs.get(tx, runs.lock(tx, key))
    if run.status == Status.CANCELLED:
        raise LeaseLostError(f"run {run.id} was cancelled")
    if run.status != Status.PLANNING:
        audit.record(tx, key, "status", audit.SYSTEM, Status.PLANNING.value)
    if run.outcome.get("error"):
        runs.save_outcome(tx, key, run.outcome | error_fields(None))
    resumptions = run.resumptions + (run.status == Status.FAILED_RETRYABLE)
    tx.execute(
        "UPDATE runs SET resumptions = ?, status = ?, epoch = epoch + 1 WHERE key = ?",
        [resumptions, str(Status.PLANNING), key],
    )
    return replace(run, epoch=run.epoch + 1, resumptions=resumptions, status=Status.PLANNING)
