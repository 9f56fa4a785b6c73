"""A run's beginning and end: its thread, its open requests, and the writes that it leaves behind."""

import time
from dataclasses import replace

from handrail.core.data import digest
from handrail.core.errors import ConflictError
from handrail.core.runs import FINAL, INTERRUPTED, Run, Status, check_transition
from handrail.storage import audit, erasure, ledger, requests, runs
from handrail.storage.database import Transaction
from handrail.storage.runs import FlowText, RunRecord

OUTCOME_UNKNOWN = "Outcome unknown"


def create(tx: Transaction, run: RunRecord, flow: FlowText) -> RunRecord | None:
    """Insert a run with its lease, if it has one. If the same run was started before, return that instead."""
    if not runs.insert(tx, run, flow):
        existing = _same_run(runs.find(tx, run.id, run.identity.tenant), run)
        return None if existing.key == run.key else existing  # our own, if a commit's answer was lost
    audit.record(tx, run.key, "status", run.identity.user, Status.RECEIVED.value, payload=run.input)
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
    latest = runs.get(tx, runs.lock(tx, latest_key))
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
        runs.save_outcome(tx, run.key, run.outcome | {"error": INTERRUPTED})
    wind_up(tx, run.key)


def cancel(tx: Transaction, run_id: str, tenant: str | None, by: str) -> Run:
    run = runs.get(tx, runs.lock(tx, runs.find(tx, run_id, tenant).key))
    if run.status != Status.CANCELLED:
        close(tx, run, Status.CANCELLED, by)
    return view(tx, run.key)


def wind_up(tx: Transaction, key: str) -> None:
    """For a run that has ended. Only the questions about its writes outlive it."""
    requests.void_under(tx, key, "", "its run has ended")
    ask_about_doubts(tx, key, "its run ended while it was under way")
    erasure.finish(tx, key)


def ask_about_doubts(tx: Transaction, key: str, cause: str) -> None:
    """Put each write in doubt in the inbox, and record those that a person has said were done."""
    for write in ledger.in_doubt(tx, key):
        asked = ledger.ask_outcome(tx, write, cause, requests.new_id())
        if asked and asked.decision == "done":
            result = {"success": True, "data": asked.value, "error": None}
            event = audit.event(
                key, "tool", write.node, write.version, "ok", payload={"args": write.args, **result}
            )
            ledger.finish(tx, write, result, event)


def view(tx: Transaction, key: str) -> Run:
    run = runs.get(tx, key)
    outcome = run.outcome
    if run.status in (Status.CANCELLED, Status.FAILED_FINAL):
        outcome = outcome | {"error": error_with_writes(tx, key, run.status, outcome.get("error"))}
    return Run(run.id, run.status, pending=requests.pending(tx, key), usage=run.usage, **outcome)


def error_with_writes(tx: Transaction, key: str, status: Status, error: str | None) -> str | None:
    """An ended run's error names the writes that are in doubt, and those that finished after its end."""
    late = "run_key = ? AND state = 'done' AND composite = 0 AND ended_at > (SELECT updated_at FROM runs WHERE key = ?)"
    sections = {
        OUTCOME_UNKNOWN: [] if OUTCOME_UNKNOWN in (error or "") else ledger.in_doubt(tx, key),
        "Done after the run had ended": ledger.select(tx, late, [key, key]),
    }
    sentences = [f"{label}: {', '.join(map(str, writes))}" for label, writes in sections.items() if writes]
    if not sentences:
        return error
    cause = error or (
        "the run was cancelled" if status == Status.CANCELLED else "the run went on past a write"
    )
    return ". ".join([cause.rstrip("."), *sentences]) + "."
