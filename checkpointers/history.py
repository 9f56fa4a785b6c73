"""What has happened in a run, as plain data: its audit trail, requests and writes."""

from typing import Any

from handrail.checkpointers import audit, ledger, requests
from handrail.checkpointers.database import Transaction


def history_of(tx: Transaction, run_key: str) -> dict[str, list[dict[str, Any]]]:
    return {
        "timeline": [event._asdict() for event in audit.of_run(tx, run_key)],
        "requests": [
            each.request.as_data()
            | {"decision": each.decision, "decided_by": each.decided_by, "value": each.value}
            for each in requests.of_run(tx, run_key)
        ],
        "writes": [
            {"tool": each.version, "args": each.args, "state": each.state, "result": each.result}
            for each in ledger.of_run(tx, run_key)
        ],
    }
