"""Figures per flow and per tool version, from runs and the audit trail."""

import math
from collections import Counter, defaultdict
from typing import Any

from handrail.storage.database import Transaction
from handrail.storage.listing import Filter


def per_flow(tx: Transaction, which: Filter) -> list[dict[str, Any]]:
    where, parameters = which.sql()
    rows = tx.execute(
        f"""SELECT flow_name, COUNT(*),
            COUNT(*) FILTER (WHERE status = 'completed'),
            COUNT(*) FILTER (WHERE status IN ('failed_retryable', 'failed_final')),
            COUNT(*) FILTER (WHERE EXISTS (SELECT 1 FROM requests WHERE run_key = key)),
            SUM(model_calls + tool_calls), SUM(input_tokens + output_tokens), SUM(cost)
        FROM runs WHERE {where} GROUP BY flow_name ORDER BY flow_name""",
        parameters,
    ).fetchall()
    return [
        {
            "flow": flow,
            "runs": runs,
            "completed": completed,
            "failed": failed,
            "needed_person": needed_person,
            "mean_steps": round(steps / runs, 1),
            "tokens": int(tokens),
            "cost": round(cost, 6),
        }
        for flow, runs, completed, failed, needed_person, steps, tokens, cost in rows
    ]


def per_tool(tx: Transaction, which: Filter) -> list[dict[str, Any]]:
    where, parameters = which.sql()
    outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    durations: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for tool, outcome, milliseconds, count in tx.execute(
        f"""SELECT subject, audit.outcome, CAST(ROUND(seconds * 1000) AS BIGINT), COUNT(*)
        FROM runs JOIN audit ON run_key = key WHERE kind IN ('tool', 'refusal') AND {where} GROUP BY 1, 2, 3""",
        parameters,
    ).fetchall():
        outcomes[tool][outcome] += count
        if milliseconds is not None:
            durations[tool][milliseconds] += count
    return [
        {
            "tool": tool,
            "calls": counts.total(),
            "failures": counts["failed"],
            "bad_arguments": counts["bad_arguments"],
            "refusals": counts["refused"] + counts["rejected"],
            "p50_ms": _percentile(durations[tool], 0.5),
            "p95_ms": _percentile(durations[tool], 0.95),
        }
        for tool, counts in sorted(outcomes.items())
    ]


def over_time(tx: Transaction, which: Filter, until: float, buckets: int) -> list[dict[str, Any]]:
    """Tool calls and failures, by when their runs began."""
    (where, parameters), width = which.sql(), (until - which.since) / buckets
    # ROUND, because PostgreSQL's CAST rounds and SQLite's truncates.
    rows = tx.execute(
        f"""SELECT CAST(ROUND((created_at - ?) / ? + 0.5) AS BIGINT), COUNT(*),
            COUNT(*) FILTER (WHERE audit.outcome = 'failed')
        FROM runs JOIN audit ON run_key = key WHERE kind IN ('tool', 'refusal') AND {where} GROUP BY 1""",
        [which.since, width, *parameters],
    ).fetchall()
    series = [{"at": which.since + index * width, "calls": 0, "failures": 0} for index in range(buckets)]
    for number, calls, failures in rows:
        bucket = series[min(max(number, 1), buckets) - 1]
        bucket["calls"] += calls
        bucket["failures"] += failures
    return series


def _percentile(counts: Counter[int], share: float) -> int | None:
    rank = math.ceil(counts.total() * share)
    for value in sorted(counts):
        rank -= counts[value]
        if rank <= 0:
            return value
    return None
