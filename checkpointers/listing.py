"""Picking runs by who, what and when, in pages."""

import math
from dataclasses import dataclass
from typing import Any

from handrail.checkpointers import runs
from handrail.checkpointers.database import Transaction
from handrail.checkpointers.runs import RunRecord
from handrail.core.identity import checked_id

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


def latest(tx: Transaction, which: Filter, limit: int, before: Position | None = None) -> list[RunRecord]:
    where, parameters = which.sql()
    at, key = before or (math.inf, "")
    where += " AND created_at <= ? AND (created_at < ? OR key < ?) ORDER BY created_at DESC, key DESC LIMIT ?"
    return runs.select(tx, where, [*parameters, at, at, key, limit])
