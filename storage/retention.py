"""Removing runs: the old ones, or one user's. Business keys stay, so nothing is paid again."""

import time
from typing import NamedTuple

from handrail.storage import checkpoints, erasure, runs
from handrail.storage.database import Database, Transaction
from handrail.storage.runs import DIRECT_THREAD, ENDED

BATCH = 200


class Erased(NamedTuple):
    runs: int
    memories: int
    live_runs: int
    """Other users' runs that still act on the person's name or comment, and lose it when they end."""


def prune(database: Database, before: float, tenant: str | None) -> int:
    """A thread goes whole or not at all, since a later run relies on the writes of earlier ones."""
    where = f"""status IN {ENDED} AND updated_at < ? AND created_at < ? AND tenant = COALESCE(?, tenant)
        AND NOT EXISTS (SELECT 1 FROM requests WHERE run_key = key AND decision IS NULL)
        AND NOT EXISTS (
            SELECT 1 FROM threads JOIN runs latest ON latest.key = threads.latest_run
            WHERE threads.tenant = runs.tenant AND threads.id = runs.thread
                AND (latest.updated_at >= ? OR latest.status NOT IN {ENDED}))"""
    expired = "DELETE FROM memory WHERE expires_at <= ? AND tenant = COALESCE(?, tenant)"
    database.write_now(lambda tx: tx.execute(expired, [time.time(), tenant]).rowcount)
    return _delete_runs(database, where, [before, before, tenant, before])


def erase(database: Database, tenant: str, user: str) -> Erased:
    """A live run of the user's own stops at its next write, as if cancelled."""
    run_count = _delete_runs(database, "tenant = ? AND user_id = ?", [tenant, user])
    others = database.read_now(erasure.runs_with, tenant, user)
    live_runs = sum(not database.write_now(erasure.erase_from, key, user) for key in others)
    memories = database.write_now(_forget, tenant, user)
    database.purge()
    return Erased(run_count, memories, live_runs)


def _forget(tx: Transaction, tenant: str, user: str) -> int:
    return tx.execute("DELETE FROM memory WHERE tenant = ? AND user_id = ?", [tenant, user]).rowcount


def _delete_runs(database: Database, where: str, parameters: list[object]) -> int:
    """In short transactions, so that running flows are not held up."""
    query = f"SELECT key, tenant, thread, direct FROM runs WHERE {where} ORDER BY created_at"
    found = database.read_now(lambda tx: tx.execute(query, parameters).fetchall())
    for start in range(0, len(found), BATCH):
        database.write_now(_delete, found[start : start + BATCH])
    return len(found)


def _delete(tx: Transaction, found: list[tuple[str, str, str | None, int]]) -> None:
    for key, tenant, thread, is_direct in found:
        runs.lock(tx, key)
        for table in ("audit", "events", "requests", "ledger", "calls", "run_data"):
            tx.execute(f"DELETE FROM {table} WHERE run_key = ?", [key])
        checkpoints.delete_run(tx, key)
        gone = tx.execute(
            "DELETE FROM threads WHERE tenant = ? AND id = ? AND latest_run = ?", [tenant, thread, key]
        )
        if gone.rowcount and is_direct and thread:
            checkpoints.delete_thread(tx, thread.removeprefix(DIRECT_THREAD))
        tx.execute("DELETE FROM runs WHERE key = ?", [key])
