"""The commands that look at runs: `show`, `runs` and `stats`. They need only the database."""

from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Option

from handrail.cli.options import AsJson, Db, FlowName, RunId, Since, Tenant, User, database_at
from handrail.cli.reporting import print_json
from handrail.core.durations import time_ago
from handrail.core.identity import checked_id
from handrail.core.runs import Run, Status
from handrail.storage import lifecycle, statistics
from handrail.storage import runs as run_rows
from handrail.storage.database import Transaction
from handrail.storage.history import history_of
from handrail.storage.listing import Filter, RunSummary, latest


def as_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _summary(record: run_rows.RunRecord | RunSummary) -> dict[str, Any]:
    return {
        "run_id": record.id,
        "status": record.status,
        "flow": record.flow_name,
        "tenant": record.identity.tenant,
        "user": record.identity.user,
        "thread": record.thread,
        "started": as_time(record.created_at),
    }


def _details(tx: Transaction, run_id: str, tenant: str | None) -> tuple[Run, dict[str, Any]]:
    record = run_rows.find(tx, run_id, tenant)
    history = history_of(tx, record.key)
    decisions = [
        {name: each[name] for name in ("id", "kind", "tool", "decision", "value")}
        | {"by": each["decided_by"]}
        for each in history["requests"]
        if each["decision"]
    ]
    more = {
        "input": record.input,
        "writes": history["writes"],
        "decisions": decisions,
        "events": history["timeline"],
    }
    return lifecycle.view(tx, record.key), _summary(record) | more


def show(run_id: RunId, tenant: Tenant = None, db: Db = None, as_json: AsJson = False) -> None:
    """Show a run: its timeline, results, writes and open requests."""
    with database_at(db, as_json) as database:
        run, details = database.read_now(_details, checked_id("run id", run_id), tenant)
    if as_json:
        print_json(run.as_data() | details)
    else:
        from handrail.cli.timeline import print_details

        print_details(run, details, db)


def runs(
    status: Annotated[
        Status | None, Option("--status", metavar="STATUS", help="Only runs with this status.")
    ] = None,
    flow: FlowName = None,
    user: User = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Only this thread's.")] = None,
    since: Since = None,
    limit: Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="How many to list.")] = 20,
    tenant: Tenant = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    with database_at(db, as_json) as database:
        which = Filter(tenant, user, (flow,) if flow else (), thread, status, time_ago(since))
        found = [_summary(record) for record in database.read_now(latest, which, limit)]
    if as_json:
        print_json({"runs": found})
    else:
        print_records(found, "No runs.")


def stats(
    flow: FlowName = None, since: Since = None, tenant: Tenant = None, db: Db = None, as_json: AsJson = False
) -> None:
    """Figures per flow, and per tool and version."""
    with database_at(db, as_json) as database:
        which = Filter(tenant, flow_names=(flow,) if flow else (), since=time_ago(since))
        flows, tools = (
            database.read_now(figures, which) for figures in (statistics.per_flow, statistics.per_tool)
        )
    if as_json:
        print_json({"flows": flows, "tools": tools})
    else:
        print_records(flows, "No runs.")
        print()
        print_records(tools, "No tool calls.")


def print_records(records: list[dict[str, Any]], if_none: str) -> None:
    from handrail.cli.display import brief, print_table

    if records:
        rows = (
            ["-" if value is None else brief(value, 300) for value in record.values()] for record in records
        )
        print_table([name.replace("_", " ") for name in records[0]], rows)
    else:
        print(if_none)
