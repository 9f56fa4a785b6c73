"""What has happened in a run, as plain data: its audit trail, requests and writes."""

from typing import Any

from handrail.core.narrowing import HIDDEN, masked, pick, visible_data
from handrail.core.slots import call_of
from handrail.storage import audit, ledger, requests
from handrail.storage.database import Transaction
from handrail.storage.ledger import Write
from handrail.storage.requests import RequestRecord


def history_of(tx: Transaction, run_key: str, is_narrowed: bool = False) -> dict[str, list[dict[str, Any]]]:
    """`is_narrowed` leaves out what a tool's `fields` hides, for the run's own user."""
    writes = ledger.of_run(tx, run_key)
    return {
        "timeline": [event._asdict() for event in audit.of_run(tx, run_key)],
        "requests": [described_request(tx, each, is_narrowed) for each in requests.of_run(tx, run_key)],
        "writes": [_described_write(each, is_narrowed) for each in writes],
    }


def described_request(tx: Transaction, record: RequestRecord, is_narrowed: bool) -> dict[str, Any]:
    request, value = record.request, record.value
    if is_narrowed:
        request = request.narrowed()
        if record.decision == "done" and (write := ledger.at(tx, record.run_key, call_of(record.slot))):
            value = pick(value, write.fields)
        elif record.decision == "edit" and request.args:
            value = masked(value, [name for name, shown in request.args.items() if shown == HIDDEN])
    return request.as_data() | {"decision": record.decision, "decided_by": record.decided_by, "value": value}


def _described_write(write: Write, is_narrowed: bool) -> dict[str, Any]:
    args, result = (
        write.args,
        write.result and {key: write.result[key] for key in ("success", "data", "error")},
    )
    if is_narrowed:
        args = masked(args, write.hidden)
        result = result and write.result and result | {"data": visible_data(write.result, write.fields)}
    return {"tool": write.version, "args": args, "state": write.state, "result": result}
