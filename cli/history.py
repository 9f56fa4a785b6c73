"""The commands that need only the database: `show`, `runs` and `cancel`."""

from contextlib import closing
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Option

from handrail.checkpointers import ledger, requests
from handrail.checkpointers import runs as run_rows
from handrail.checkpointers.database import Transaction, open_database
from handrail.cli.options import AsJson, Db, RunId, Tenant
from handrail.cli.reporting import print_json, reported
from handrail.core.identity import checked_id
from handrail.core.runs import Run, Status

_WRITE_STATES = {"started": "outcome not known", "repeat": "not repeated"}


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _summary(record: run_rows.RunRecord) -> dict[str, Any]:
    return {
        "run_id": record.id,
        "status": record.status,
        "flow": record.flow_name,
        "tenant": record.identity.tenant,
        "user": record.identity.user,
        "thread": record.thread,
        "started": _time(record.created_at),
    }


def _details(tx: Transaction, run_id: str, tenant: str | None) -> tuple[Run, dict[str, Any]]:
    record = run_rows.find(tx, run_id, tenant)
    writes = [
        {"tool": w.version, "args": w.args, "state": w.state, "result": w.result}
        for w in ledger.of_run(tx, record.key)
    ]
    decisions = [
        {
            "id": r.id,
            "kind": r.request.kind,
            "tool": r.request.tool,
            "decision": r.decision,
            "by": r.decided_by,
            "value": r.value,
        }
        for r in requests.of_run(tx, record.key)
        if r.decision
    ]
    return run_rows.view(tx, record.key), _summary(record) | {
        "input": record.input,
        "writes": writes,
        "decisions": decisions,
    }


def show(run_id: RunId, tenant: Tenant = None, db: Db = None, as_json: AsJson = False) -> None:
    """Show a run: its results, writes, decisions and open requests."""
    with reported(as_json), closing(open_database(db, create=False)) as database:
        run, details = database.read_now(_details, checked_id("run id", run_id), tenant)
    if as_json:
        print_json(run.as_data() | details)
        return
    from handrail.cli.display import brief, console, print_next_steps, print_table, usage_line

    facts = {
        name: details[name]
        for name in ("status", "flow", "tenant", "user", "thread", "started")
        if details[name]
    }
    facts |= {"usage": usage_line(run), "input": brief(details["input"], 500)}
    facts |= {"output": brief(run.output, 2000)} if run.status == Status.COMPLETED else {}
    print_table(["run", run.run_id], [*facts.items(), *([("error", run.error)] if run.error else [])])
    sections: list[tuple[list[str], list[Any]]] = [
        (["node", "result"], [(node, brief(result, 300)) for node, result in run.results.items()]),
        (
            ["write", "state", "arguments"],
            [
                (w["tool"], _WRITE_STATES.get(w["state"], w["state"]), brief(w["args"], 300))
                for w in details["writes"]
            ],
        ),
        (
            ["request", "kind", "decision", "by", "value"],
            [
                (
                    d["id"],
                    d["kind"],
                    d["decision"],
                    d["by"] or "",
                    "" if d["value"] is None else brief(d["value"]),
                )
                for d in details["decisions"]
            ],
        ),
    ]
    for headers, rows in sections:
        if rows:
            print()
            print_table(headers, rows)
    if run.pending:
        print()
    print_next_steps(run, db, console())


def runs(
    status: Annotated[Status | None, Option(metavar="STATUS", help="Only runs with this status.")] = None,
    limit: Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="How many to list.")] = 20,
    tenant: Tenant = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    with reported(as_json), closing(open_database(db, create=False)) as database:
        found = [_summary(record) for record in database.read_now(run_rows.latest, tenant, status, limit)]
    if as_json:
        print_json({"runs": found})
    elif found:
        from handrail.cli.display import print_table

        columns = ["run_id", "status", "flow", "tenant", "user", "started"]
        print_table(["run", *columns[1:]], ([row[column] for column in columns] for row in found))
    else:
        print("No runs.")


def cancel(run_id: RunId, tenant: Tenant = None, db: Db = None, as_json: AsJson = False) -> None:
    """End a run. It starts no further write, and its open requests are void."""
    with reported(as_json), closing(open_database(db, create=False)) as database:
        run = database.write_now(run_rows.cancel, checked_id("run id", run_id), tenant)
    if as_json:
        print_json(run.as_data())
    else:
        print(f"{run.run_id} cancelled")
