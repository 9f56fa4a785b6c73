"""Open requests across runs: to list for people, and to announce by webhook."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from handrail.storage import requests
from handrail.storage.database import Transaction
from handrail.storage.listing import Filter, Position, RunSummary, summaries
from handrail.storage.requests import RequestRecord
from handrail.storage.runs import RunRecord

SOONEST_RETRY = 15
LATEST_RETRY = 600


class Item(NamedTuple):
    record: RequestRecord
    run: RunSummary | RunRecord


def item(tx: Transaction, request_id: str, tenant: str | None) -> Item:
    return _items(tx, [requests.get(tx, request_id, tenant)])[0]


def _of_runs(which: Filter) -> tuple[str, list[object]]:
    where, parameters = which.sql()
    return f"decision IS NULL AND EXISTS (SELECT 1 FROM runs WHERE key = run_key AND {where})", parameters


def _items(tx: Transaction, records: Sequence[RequestRecord]) -> list[Item]:
    keys = list({record.run_key for record in records})
    found = summaries(tx, f"key IN ({', '.join('?' * len(keys))})", keys) if keys else []
    by_key = {run.key: run for run in found}
    return [Item(record, by_key[record.run_key]) for record in records if record.run_key in by_key]


def waiting(tx: Transaction, which: Filter, after: Position | None, limit: int) -> list[Item]:
    """Oldest first."""
    where, parameters = _of_runs(which)
    where += " AND (created_at, id) > (?, ?) ORDER BY created_at, id LIMIT ?"
    return _items(tx, requests.for_a_list(tx, where, [*parameters, *(after or (0.0, "")), limit]))


def count(tx: Transaction, which: Filter) -> int:
    where, parameters = _of_runs(which)
    return int(tx.execute(f"SELECT COUNT(*) FROM requests WHERE {where}", parameters).fetchone()[0])


def to_announce(tx: Transaction, which: Filter, limit: int) -> list[Item]:
    where, parameters = _of_runs(which)
    where += " AND announce_at <= ? ORDER BY announce_at LIMIT ?"
    return _items(tx, requests.for_a_list(tx, where, [*parameters, time.time(), limit]))


def begin_announcing(tx: Transaction, record: RequestRecord) -> bool:
    """Book the next try, which comes later as the request ages. False if another server has."""
    now = time.time()
    again_at = now + min(max(now - record.created_at, SOONEST_RETRY), LATEST_RETRY)
    booking = "UPDATE requests SET announce_at = ? WHERE id = ? AND announce_at <= ?"
    return bool(tx.execute(booking, [again_at, record.id, now]).rowcount)


def mark_announced(tx: Transaction, request_id: str) -> None:
    tx.execute("UPDATE requests SET announce_at = NULL WHERE id = ?", [request_id])
