"""One run at a terminal: its facts, what happened in order, and what it produced."""

from typing import Any

from handrail.cli.display import brief, console, print_next_steps, print_table, usage_line
from handrail.core.runs import Run, Status

_WRITE_STATES = {"started": "outcome not known", "repeat": "not repeated"}
_ROUTINE = (Status.PLANNING, Status.TOOL_PENDING, Status.TOOL_RUNNING, Status.OBSERVING)
_SENTENCES = {
    "status": "{subject}",
    "model": "{actor} asks {subject}: {outcome}",
    "tool": "{actor} calls {subject}: {outcome}",
    "refusal": "{actor} may not call {subject}: {outcome}",
    "route": "{actor} hands over to {subject}",
    "fallback": "{actor} fails with {outcome}, then: {subject}",
    "request": "{actor} needs a person: {outcome} {subject}",
    "decision": "{subject}: {outcome}, by {actor}",
}


def _row(event: dict[str, Any], began: float) -> tuple[str, str, str]:
    sentence = _SENTENCES[event["kind"]].format_map(event)
    if event["kind"] == "status":
        sentence += f" ({event['outcome']})" if event["outcome"] else ""
        sentence += f", by {event['actor']}" if event["subject"] == Status.CANCELLED else ""
    sentence += f" {brief(event['kept'], 300)}" if event["kept"] else ""
    return (
        f"+{event['at'] - began:.2f}s",
        "" if event["seconds"] is None else f"{event['seconds'] * 1000:.0f} ms",
        sentence,
    )


def print_details(run: Run, details: dict[str, Any], db: str | None) -> None:
    facts = {
        name: details[name]
        for name in ("status", "flow", "tenant", "user", "thread", "started")
        if details[name]
    }
    facts |= {"usage": usage_line(run), "input": brief(details["input"], 500)}
    facts |= {"output": brief(run.output, 2000)} if run.status == Status.COMPLETED else {}
    facts |= {"error": run.error} if run.error else {}
    print_table(["run", run.run_id], facts.items())
    events = [
        e for e in details["events"] if e["kind"] != "status" or e["subject"] not in _ROUTINE or e["outcome"]
    ]
    sections: dict[tuple[str, ...], list[Any]] = {
        ("time", "took", "event"): [_row(event, events[0]["at"]) for event in events],
        ("node", "result"): [(node, brief(result, 300)) for node, result in run.results.items()],
        ("write", "state", "arguments"): [
            (w["tool"], _WRITE_STATES.get(w["state"], w["state"]), brief(w["args"], 300))
            for w in details["writes"]
        ],
    }
    for headers, rows in sections.items():
        if rows:
            print()
            print_table(headers, rows)
    if run.pending:
        print()
    print_next_steps(run, db, console())
