"""A run's beginning and end: its thread, its open requests, and the writes that it leaves behind."""

import time
from dataclasses import replace
from typing import Any

from handrail.core.data import digest
from handrail.core.errors import ConflictError
from handrail.core.reasons import Reason, error_fields
from handrail.core.runs import FINAL, Run, Status, check_transition
from handrail.storage import audit, erasure, ledger, requests, runs
from handrail.storage.database import Transaction
from handrail.storage.runs import FlowText, RunRecord


def create(tx: Transaction, run: RunRecord, flow: FlowText) -> RunRecord | None:
    """Insert a run with its lease, if it has one. If the same run was started before, return that instead."""
    if not runs.insert(tx, run, flow):
        existing = _same_run(runs.find(tx, run.id, run.identity.tenant), run)
        return None if existing.key == run.key else existing  # our own, if a commit's answer was lost
    audit.record(tx, run.key, "status", run.identity.user, Status.RECEIVED.value, payload=run.input)
    if run.thread is not None:
        _take_thread(tx, run)
    return None


def create_direct(
    tx: Transaction, run: RunRecord, flow: FlowText, follows: object, went_back_to: str | None
) -> bool:
    """Returns whether it is a fork: its graph has gone back to before a run that wrote.

    A graph's own state names the run that this one `follows`. Inside another graph, which keeps none of that
    state, the checkpoint that it `went_back_to` tells.
    """
    where = "tenant = ? AND thread = ? AND EXISTS (SELECT 1 FROM ledger WHERE run_key = key)"
    thread = [run.identity.tenant, run.thread]
    if run.origin:
        later = runs.select(tx, f"{where} AND origin >= ?", [*thread, went_back_to]) if went_back_to else []
        is_fork = any(
            each.origin and each.origin != run.origin and each.origin.path == run.origin.path
            for each in later
        )
    else:
        since = "COALESCE((SELECT created_at FROM runs WHERE id = ? AND tenant = ?), 0)"
        query = f"SELECT 1 FROM runs WHERE {where} AND created_at > {since} LIMIT 1"
        is_fork = bool(tx.execute(query, [*thread, str(follows), run.identity.tenant]).fetchall())
    create(tx, replace(run, forked=is_fork), flow)
    return is_fork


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
        name = str(run.thread).removeprefix(runs.DIRECT_THREAD if run.direct else "")
        raise ConflictError(f"the thread '{name}' belongs to another user")
    live = f"SELECT key FROM runs WHERE tenant = ? AND thread = ? AND key <> ? AND status NOT IN {runs.ENDED}"
    for (key,) in tx.execute(live, [run.identity.tenant, run.thread, run.key]).fetchall():
        latest = runs.get(tx, runs.lock(tx, key))
        is_twin = run.origin and latest.origin and run.origin.checkpoint == latest.origin.checkpoint
        if is_twin or latest.status in FINAL:
            continue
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
    if run.outcome.get("error_code") == "interrupted":  # its advice on going on no longer holds
        runs.save_outcome(tx, run.key, run.outcome | error_fields(Reason("interrupted")))
    wind_up(tx, run.key)


def cancel(tx: Transaction, run_id: str, tenant: str | None, by: str) -> Run:
    run = runs.get(tx, runs.lock(tx, runs.find(tx, run_id, tenant).key))
    if run.status != Status.CANCELLED:
        close(tx, run, Status.CANCELLED, by)
    return view(tx, run.key)


def wind_up(tx: Transaction, key: str) -> None:
    """For a run that has ended. Only the questions about its writes outlive it."""
    requests.void_under(tx, key, "", "its run has ended")
    ask_about_doubts(tx, key, Reason.other("its run ended while it was under way"))
    erasure.finish(tx, key)


def ask_about_doubts(tx: Transaction, key: str, cause: Reason) -> None:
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
    outcome = run.outcome | error_fields(_error_in(run.outcome))
    if run.status in (Status.CANCELLED, Status.FAILED_FINAL):
        outcome = outcome | error_with_writes(tx, key, run.status, outcome)
    return Run(run.id, run.status, pending=requests.pending(tx, key), usage=run.usage, **outcome)


def _error_in(outcome: dict[str, Any]) -> Reason | None:
    return Reason.stored(outcome, outcome["error"], "error_") if outcome.get("error") else None


def error_with_writes(tx: Transaction, key: str, status: Status, outcome: dict[str, Any]) -> dict[str, Any]:
    """An ended run's error names the writes that are in doubt, and those that finished after its end."""
    late = "run_key = ? AND state = 'done' AND composite = 0 AND ended_at > (SELECT updated_at FROM runs WHERE key = ?)"
    error = _error_in(outcome)
    has_named_them = error and any(each.values.get("in_doubt") for each in error.chain())
    writes = {
        "in_doubt": [] if has_named_them else list(map(str, ledger.in_doubt(tx, key))),
        "late": list(map(str, ledger.select(tx, late, [key, key]))),
    }
    if any(writes.values()):
        cause = error or Reason("cancelled" if status == Status.CANCELLED else "went_past_write")
        error = cause.leading_to("writes_left", **writes)
    return error_fields(error)
