"""One owner advances a run. Each of its writes first proves, in the same transaction, that it still does."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from handrail.checkpointers import requests, runs
from handrail.checkpointers.database import Database, Transaction
from handrail.checkpointers.runs import LEASE_SECONDS, RunRecord
from handrail.core.data import pack
from handrail.core.errors import LeaseLostError
from handrail.core.runs import FINAL, Request, Status

T = TypeVar("T")


class Lease:
    """The owner changes `run.status` and `run.usage` in memory, and they ride along with its next write."""

    def __init__(self, database: Database, run: RunRecord) -> None:
        self.database, self.run = database, run
        self._since = time.monotonic()

    @property
    def worked(self) -> float:
        """Seconds that the run has spent under an owner, which leaves out waiting for people."""
        return self.run.worked + time.monotonic() - self._since

    async def write(self, work: Callable[..., T], *args: Any) -> T:
        return await self.database.write(self._fenced, work, args)

    def _fenced(self, tx: Transaction, work: Callable[..., T], args: tuple[Any, ...]) -> T:
        self.renew(tx)
        return work(tx, *args)

    def renew(self, tx: Transaction) -> None:
        run, usage, now = self.run, self.run.usage, time.time()
        renewed = tx.execute(
            """UPDATE runs SET status = ?, lease_until = ?, updated_at = ?, worked = ?, model_calls = ?,
                tool_calls = ?, input_tokens = ?, output_tokens = ?, cost = ? WHERE key = ? AND epoch = ?""",
            [
                str(run.status), now + LEASE_SECONDS, now, self.worked, usage.model_calls,
                usage.tool_calls, usage.input_tokens, usage.output_tokens, usage.cost, run.key, run.epoch,
            ],
        )  # fmt: skip
        if not renewed.rowcount:
            raise LeaseLostError(f"run {run.id} was cancelled, or taken over by another process")


def claim(tx: Transaction, key: str, force: bool) -> RunRecord | None:
    """Become the owner, unless the run has ended or another owner's lease still holds."""
    run = runs.get(tx, key)
    if run.status in FINAL or (run.lease_until > time.time() and not force):
        return None
    resumptions = run.resumptions + (run.status == Status.FAILED_RETRYABLE)
    claimed = tx.execute(
        """UPDATE runs SET epoch = epoch + 1, lease_until = ?, status = ?, resumptions = ?, outcome = ?
        WHERE key = ? AND epoch = ?""",
        [
            time.time() + LEASE_SECONDS, str(Status.PLANNING), resumptions,
            pack(run.outcome | {"error": None}), key, run.epoch,
        ],
    )  # fmt: skip
    if not claimed.rowcount:
        return None
    return replace(run, epoch=run.epoch + 1, status=Status.PLANNING, resumptions=resumptions)


def release(tx: Transaction, key: str, status: Status, outcome: dict[str, Any]) -> list[Request]:
    """Record where the run stopped and let go of it. Returns the requests that are left open."""
    # The new epoch keeps a straggler of this owner, such as a heartbeat, from taking the lease back.
    tx.execute(
        "UPDATE runs SET status = ?, outcome = ?, lease_until = 0, epoch = epoch + 1 WHERE key = ?",
        [str(status), pack(outcome), key],
    )
    if status in FINAL:
        requests.void_all(tx, key)
        return []
    return requests.pending(tx, key)


def release_to_wait(
    tx: Transaction, key: str, awaited: set[str], outcome: dict[str, Any]
) -> list[Request] | None:
    """Like `release`, but keep the run and return None if an awaited request has just been answered."""
    if not awaited <= {request.id for request in requests.pending(tx, key)}:
        return None
    return release(tx, key, Status.WAITING_HUMAN, outcome)


def save_bindings(tx: Transaction, key: str, bindings: bytes) -> None:
    tx.execute("UPDATE runs SET bindings = ? WHERE key = ?", [bindings, key])


def enter_step(tx: Transaction, key: str, step: int) -> RunRecord:
    """For a run that `flow.graph` advances. Going back to an earlier step, or past its end, forks it."""
    run = runs.get(tx, key)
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
