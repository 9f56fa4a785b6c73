"""Each kind of work at a usual size and at ten times that. Growth above 10 is faster than the work."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.testclient import TestClient
from job import REFERENCE, REQUEST
from stage import REFERENCE_SCRIPT, print_table, scripted_model

import handrail
from handrail.storage.runs import new_key

Timings = Iterator[tuple[str, float]]
ROOMY = {"max_rounds": 10_000, "max_steps": 10_000, "max_tokens": 10**9, "deadline": "1h"}


def milliseconds(work: Callable[[], object], tries: int = 1) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1000

    return min(once() for _ in range(tries))


def echo(name: str, **keys: Any) -> Any:
    async def function(number: int, note: str = "") -> dict:
        """Say it back."""
        return {"number": number, "text": os.urandom(500).hex()}

    return handrail.tool(name, **keys)(function)


def written(**keys: Any) -> Path:
    Path("flow.yaml").write_text(json.dumps({"flow": "large", "limits": ROOMY, **keys}))
    return Path("flow.yaml")


def completes(flow: handrail.Flow, given: Any = "go", **start: Any) -> None:
    run = flow.invoke(given, **start)
    assert run.status == "completed", run.error


def agents(size: int) -> Timings:
    """A chain. Each has a template, and routes on, or back to the agent five before it."""
    nodes, routes = [], []
    for n in range(size):
        nodes.append(
            {"name": f"a{n}", "system": f"Go on from {{{{ a{n - 1}.result.next }}}}." if n else "Begin."}
        )
        routes.append(
            {"from": f"a{n}", "to": f"a{max(0, n - 5)}", "condition": f'a{n}.result.next == "back"'}
        )
        routes.append({"from": f"a{n}", "to": f"a{n + 1}" if n + 1 < size else "end"})
    path = written(agent=nodes, route=routes, fallback={"when": "agent_error", "action": "notify.human"})
    yield "agents: check", milliseconds(lambda: handrail.check(path), 3)
    yield "agents: compile, with flow.graph", milliseconds(lambda: handrail.compile(path).graph, 3)
    with (
        scripted_model([{"prompt": "", "turns": [{"result": {"next": "on"}}]}]),
        handrail.compile(path) as flow,
    ):
        yield "agents: a run through all", milliseconds(lambda: completes(flow), 2)


def tools(size: int) -> Timings:
    given = [echo(f"kit.t{n}", risk="write_reversible") for n in range(size)]
    path = written(agent={"name": "a", "tools": "kit.*"})
    yield "tools: check", milliseconds(lambda: handrail.check(path, tools=given), 3)
    turns = [{"calls": [{f"kit.t{n}": {"number": n}}]} for n in range(5)] + [{"say": "done"}]
    with scripted_model([{"prompt": "", "turns": turns}]), handrail.compile(path, tools=given) as flow:
        yield "tools: a run of 5 calls", milliseconds(lambda: completes(flow), 5)


def each(risk: str, size: int) -> tuple[handrail.Flow, dict[str, Any]]:
    step = {"name": "s", "tool": "t", "for_each": "input.items", "args": {"number": "{{ item }}"}}
    path = written(input={"items": "integer[]"}, step=step)
    return handrail.compile(path, tools=[echo("t", risk=risk)]), {"items": list(range(size))}


def items(size: int) -> Timings:
    for what, risk in [("read", "read_only"), ("write", "write_reversible")]:
        flow, given = each(risk, size)
        with flow:
            yield f"for_each items: a {what} each", milliseconds(partial(completes, flow, given))


def approvals(size: int) -> Timings:
    flow, given = each("write_irreversible", size)
    with flow:
        pending = flow.invoke(given).pending
        yield "open approvals: decide one", milliseconds(lambda: flow.decide(pending.pop().id, "approve"), 5)


def steps(size: int) -> Timings:
    turns = [{"calls": [{"t": {"number": n}}]} for n in range(size)] + [{"say": "done"}]
    script = [
        {"prompt": "", "message": "all", "turns": turns, "in_order": True},
        {"prompt": "", "turns": turns[-2:]},
    ]
    path = written(agent={"name": "a", "tools": "t"})
    with scripted_model(script), handrail.compile(path, tools=[echo("t", risk="read_only")]) as flow:
        yield "steps of 1 kB in one run", milliseconds(lambda: completes(flow, "all"))
        yield "runs on one thread", milliseconds(lambda: [completes(flow, thread="t") for _ in range(size)])


def stored(size: int) -> Timings:
    """Copies of real runs, by 100 users in 10 tenants. One in a hundred waits for approval."""
    waiting = [
        part | {"turns": [{"calls": [{"payment.refund": {"order_id": "A1", "amount": 899}}]}]}
        for part in REFERENCE_SCRIPT[1:2]
    ]
    for script, run_id in [(REFERENCE_SCRIPT, "ended"), (waiting + REFERENCE_SCRIPT, "waiting")]:
        with scripted_model(script), handrail.compile(REFERENCE / "flow.yaml") as flow:
            flow.invoke(REQUEST, run_id=run_id)
    _multiply(size)
    app, command = FastAPI(), [sys.executable, "-m", "handrail.cli"]
    boss = handrail.Identity("t0", "u0", frozenset(["runs:manage", "requests:decide"]))
    handrail.mount(app, flow, path="", identify=lambda request: boss)

    def get(path: str) -> None:
        client.get(f"/api/{path}").raise_for_status()

    with TestClient(app) as client:
        for path in ("runs", "runs?status=failed_final", "threads", "requests", "runs/r0/trace", "stats"):
            yield f"stored runs: /api/{path}", milliseconds(partial(get, path), 3)
    for words in ("runs", "runs --user u7", "show r0", "stats", "prune --older-than 1s"):
        yield (
            f"stored runs: handrail {words}",
            milliseconds(partial(subprocess.check_output, [*command, *words.split()])),
        )


def _multiply(size: int) -> None:
    with closing(sqlite3.connect(os.environ["HANDRAIL_DB"])) as db, db:
        keys = dict(db.execute("SELECT id, key FROM runs"))
        db.execute("CREATE TEMP TABLE copies (n, new, old)")
        copies = [(n, new_key(), keys["ended" if n % 1000 >= 10 else "waiting"]) for n in range(size)]
        db.executemany("INSERT INTO copies VALUES (?, ?, ?)", copies)
        changed = {
            "runs": {
                "key": "new",
                "id": "'r' || n",
                "tenant": "'t' || (n % 10)",
                "user_id": "'u' || (n % 100)",
                "thread": "'c' || n",
                "created_at": "created_at - n * 0.01",
            },
            "requests": {"run_key": "new", "id": "'req_' || n"},
            "audit": {"run_key": "new"},
            "ledger": {"run_key": "new"},
            "checkpoints": {"thread_id": "new"},
        }
        for table, values in changed.items():
            columns = [values.get(name, name) for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
            source = f"copies JOIN {table} ON {next(iter(values))} = old"
            db.execute(f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {source}")
        db.execute("INSERT INTO threads SELECT tenant, thread, user_id, key FROM runs WHERE thread NOT NULL")


@contextmanager
def empty_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["HANDRAIL_DB"] = f"{folder}/runs.db"
        yield


def main(names: list[str]) -> None:
    rows = []
    for work, usual in [
        (agents, 50),
        (tools, 20),
        (items, 500),
        (approvals, 30),
        (steps, 100),
        (stored, 10_000),
    ]:
        if not names or work.__name__ in names:
            times = []
            for size in (usual, usual * 10):
                with empty_folder():
                    times.append(dict(work(size)))
            rows += [
                [name, f"{usual:,}", ms, times[1][name], times[1][name] / ms] for name, ms in times[0].items()
            ]
    print_table(["Work", "Usual size", "ms", "At ten times, ms", "Growth"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
