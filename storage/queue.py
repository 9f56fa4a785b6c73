"""Runs that a worker should pick up: submitted, left by a dead owner, or no longer waiting for anything."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from handrail.storage import runs
from handrail.storage.database import Transaction
from handrail.storage.runs import RunRecord


class Due(NamedTuple):
    key: str
    tenant: str
    due_at: float


def find(tx: Transaction, flow_name: str, limit: int) -> list[Due]:
    now = time.time()
    # An owner does not move `due_at` with each write. It is moved here, if its lease turns out to hold.
    tx.execute(
        """UPDATE runs SET due_at = lease_until WHERE key IN (
            SELECT key FROM runs WHERE flow_name = ? AND due_at <= ? AND lease_until > ? FOR UPDATE SKIP LOCKED)""",
        [flow_name, now, now],
    )
    return unowned(tx, flow_name, limit)


def unowned(tx: Transaction, flow_name: str, limit: int, but_tenants: Sequence[str] = ()) -> list[Due]:
    now, others = time.time(), " AND tenant <> ?" * len(but_tenants)
    query = f"""SELECT key, tenant, due_at FROM runs WHERE flow_name = ? AND due_at <= ? AND lease_until <= ?
        {others} ORDER BY due_at LIMIT ?"""
    return [Due(*row) for row in tx.execute(query, [flow_name, now, now, *but_tenants, limit]).fetchall()]


def waiting_on_thread(tx: Transaction, new: RunRecord) -> RunRecord | None:
    """The run that holds a new run's thread, if it is the same user's and its wait is over."""
    query = """SELECT key FROM runs WHERE tenant = ? AND thread = ? AND user_id = ? AND flow_name = ?
        AND status = 'waiting_human' AND due_at <= ?"""
    who = new.identity
    row = tx.execute(query, [who.tenant, new.thread, who.user, new.flow_name, time.time()]).fetchone()
    return runs.get(tx, row[0]) if row else None


def mark_queued(tx: Transaction, queued: list[Due]) -> None:
    for run in queued:
        tx.execute("UPDATE runs SET due_at = NULL WHERE key = ? AND due_at = ?", [run.key, run.due_at])


def wake(tx: Transaction, key: str, in_seconds: float = 0) -> bool:
    """Have a worker look at a run. False if an owner's lease holds."""
    now, update = time.time(), "UPDATE runs SET due_at = ? WHERE key = ? AND lease_until <= ?"
    return bool(tx.execute(update, [now + in_seconds, key, now]).rowcount)


def check_on(tx: Transaction, key: str, in_seconds: float) -> None:
    """Have a worker look at a run that its own caller advances, in case that caller dies during a write."""
    at = time.time() + in_seconds
    tx.execute("UPDATE runs SET due_at = ? WHERE key = ? AND COALESCE(due_at, 0) < ?", [at, key, at])


def queue(tx: Transaction, key: str) -> None:
    """Leave a run that has had its answer to whichever server or worker has room."""
    waiting = "key = ? AND direct = 0 AND status = 'waiting_human'"
    tx.execute(f"UPDATE runs SET status = 'received', due_at = ? WHERE {waiting}", [time.time(), key])


def takeovers_if_claimed(tx: Transaction, key: str) -> int:
    query = "SELECT takeovers + 1 FROM runs WHERE key = ? AND lease_until > 0"
    return next((count for (count,) in tx.execute(query, [key]).fetchall()), 0)
