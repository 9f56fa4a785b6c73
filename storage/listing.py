"""Picking runs by who, what and when, in pages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from handrail.core.data import unpack
from handrail.core.errors import StorageError
from handrail.core.identity import Identity, checked_id
from handrail.core.runs import Usage
from handrail.storage.database import Transaction

Position = tuple[float, str]
"""Where a page ended: the time and the key of its last row."""


@dataclass(frozen=True)
class Filter:
    tenant: str | None = None
    user_id: str | None = None
    flow_names: tuple[str, ...] = ()
    thread: str | None = None
    status: str | None = None
    since: float = 0
    ends_thread: bool = False
    """Only the latest run of each thread."""

    def sql(self) -> tuple[str, list[Any]]:
        equal = {"tenant": self.tenant, "user_id": self.user_id, "thread": self.thread, "status": self.status}
        given = {name: checked_id(name, str(value)) for name, value in equal.items() if value is not None}
        tests = [*(f"runs.{name} = ?" for name in given), "runs.created_at >= ?"]
        if self.flow_names:
            tests.append(f"flow_name IN ({', '.join('?' * len(self.flow_names))})")
        if self.ends_thread:
            tests.append("key = (SELECT latest_run FROM threads WHERE tenant = runs.tenant AND id = thread)")
        names = [checked_id("flow", name) for name in self.flow_names]
        return " AND ".join(tests), [*given.values(), self.since, *names]


class RunSummary(NamedTuple):
    """What a list shows of a run. It holds none of its results, and little that can be damaged."""

    key: str
    id: str
    thread: str | None
    flow_name: str
    status: str
    created_at: float
    direct: bool
    identity: Identity
    """Without permissions and claims."""
    preview: str
    usage: Usage


def summaries(tx: Transaction, where: str, parameters: Sequence[Any]) -> list[RunSummary]:
    query = f"""SELECT key, id, thread, flow_name, status, created_at, direct, tenant, user_id, preview,
        model_calls, tool_calls, input_tokens, output_tokens, cost FROM runs WHERE {where}"""
    return [
        RunSummary._make([*row[:7], Identity(*row[7:9]), _preview(row[9]), Usage(*row[10:])])
        for row in tx.execute(query, parameters).fetchall()
    ]


def _preview(stored: bytes | None) -> str:
    try:
        return str(unpack(stored) or "")
    except StorageError:
        return "(damaged)"


def latest(tx: Transaction, which: Filter, limit: int, before: Position | None = None) -> list[RunSummary]:
    where, parameters = which.sql()
    at, key = before or (math.inf, "")
    where += " AND created_at <= ? AND (created_at < ? OR key < ?) ORDER BY created_at DESC, key DESC LIMIT ?"
    return summaries(tx, where, [*parameters, at, at, key, limit])
