"""Handrail and its peers on the same work, measured in turns. Arguments pick rows by a word of their titles."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from job import ANSWER, Job
from stage import REFERENCE_SCRIPT, Cluster, print_table, scripted_model, use_model_at

from handrail.evaluation.script import Part, Script
from handrail.evaluation.server import ScriptedServer

HERE = Path(__file__).parent
ROUNDS = int(os.environ.get("ROUNDS", 3))
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", HERE.parent / ".venv-peers/bin/python")
APART = {"OpenAI Agents SDK": {"side": "openai_agents"}, "pydantic-ai": {"side": "pydantic_agents"}}
BASELINE = {"baseline": {"side": "baseline"}}
TUNED = {"baseline, collecting rarely": {"side": "baseline", "collects_rarely": True}}
ALL_PEERS = BASELINE | {"create_agent": {"side": "create_agent"}} | APART
READING = [{"calls": [{"page.read": {"number": number}}]} for number in range(200)] + [{"say": ANSWER}]


@dataclass
class Row:
    titles: dict[str, str]
    """By figure."""
    job: Job
    peers: dict[str, dict[str, Any]] = field(default_factory=BASELINE.copy)
    script: list[dict[str, Any]] = field(default_factory=REFERENCE_SCRIPT.copy)
    delay: float = 0


ROWS = [
    Row(
        {"cpu": "CPU ms, SQLite, 20 at once", "stored": "kB stored"}, Job("ours", 400, 20), ALL_PEERS | TUNED
    ),
    Row({"cpu": "CPU ms, PostgreSQL, 20 at once"}, Job("ours", 300, 20, database="postgresql:")),
    Row({"wall": "Wall ms, sync invoke, one at a time"}, Job("ours", 150, way="sync")),
    Row({"cpu": "CPU ms, streaming, 20 at once"}, Job("ours", 300, 20, way="stream")),
    Row({"cpu": "CPU ms, with a callback handler, 20 at once"}, Job("ours", 200, 20, callbacks=True)),
    Row({"cpu": "CPU ms, flow.graph, 20 at once"}, Job("ours", 200, 20, way="graph")),
    Row({"cpu": "Server's CPU ms, LangServe, 20 at once"}, Job("ours", 300, 20, way="langserve")),
    Row(
        {"cpu": "CPU ms, 200 steps of 1 kB"},
        Job("ours", 1, warm_up=1, flow="reader.yaml"),
        script=[{"prompt": "", "turns": READING}],
    ),
    Row(
        {"wall": "Wall ms, 5 stdio MCP calls"},
        Job("ours", 100, mcp="kept"),
        {
            "adapter's default": {"side": "baseline", "mcp": "default", "runs": 2, "warm_up": 1},
            "hand-kept session": {"side": "baseline"},
        },
    ),
    Row(
        {"rate": "Runs a second, 1,000 at once, 1 s model", "memory": "Peak MB for those"},
        Job("ours", 1000, 1000, warm_up=0),
        BASELINE | TUNED,
        delay=1,
    ),
]


def measure(job: Job, cluster: Cluster | None = None) -> dict[str, float]:
    python = PEERS_PYTHON if {"side": job.side} in APART.values() else sys.executable
    with tempfile.TemporaryDirectory() as folder:
        job = replace(job, database=cluster.new_database() if job.database else f"{folder}/runs.db")
        environment = os.environ | {"SYNC_TOOLS": "yes" * (job.way == "sync")}
        command = [python, HERE / "measure.py", json.dumps(asdict(job))]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def compare(row: Row, cluster: Cluster) -> list[list[Any]]:
    jobs = [row.job, *(replace(row.job, **changes) for changes in row.peers.values())]
    with scripted_model(row.script, row.delay):
        rounds = [[measure(job, cluster) for job in jobs] for _ in range(ROUNDS)]
    lines = []
    for figure, title in row.titles.items():
        ours, *others = ([result[figure] for result in side] for side in zip(*rounds, strict=True))
        for peer, theirs in zip(row.peers, others, strict=True):
            if any(theirs):
                ratios = [a / b if figure == "rate" else b / a for a, b in zip(ours, theirs, strict=True)]
                spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
                lines.append([title, peer, median(theirs), median(ours), f"{median(ratios):.1f}x", spread])
    return lines


def prompts(name: str, side: str) -> list[Any]:
    """A prefix is stable if every request of an agent begins with its last one, byte for byte, in every run."""
    with ScriptedServer(Script([Part(**part) for part in REFERENCE_SCRIPT])) as model:
        use_model_at(model.url)
        measure(Job(side, 2, warm_up=0))
    first, second = model.requests[: len(model.requests) // 2], model.requests[len(model.requests) // 2 :]
    sent = [(str(each["messages"][0]), json.dumps([each["tools"], *each["messages"]])[:-1]) for each in first]
    is_stable = first == second and all(b.startswith(a) for (x, a), (y, b) in pairwise(sent) if x == y)
    return [name, len(first), sum(len(text) for _, text in sent) // 4, "yes" if is_stable else "no"]


def main(words: list[str]) -> None:
    def is_wanted(title: str) -> bool:
        return not words or any(word.casefold() in title.casefold() for word in words)

    lines = []
    with Cluster() as cluster:
        for row in (row for row in ROWS if any(map(is_wanted, row.titles.values()))):
            print(next(iter(row.titles.values())), file=sys.stderr)
            lines += compare(row, cluster)
    print_table(["Per run", "Peer", "Theirs", "Ours", "Better by", f"In {ROUNDS} rounds"], lines)
    if is_wanted("prompts"):
        sides = {"Handrail": "ours"} | {name: changes["side"] for name, changes in ALL_PEERS.items()}
        headers = ["Per run", "Model calls", "Prompt tokens (bytes / 4)", "Stable prefix"]
        print_table(headers, [prompts(*each) for each in sides.items()])


if __name__ == "__main__":
    main(sys.argv[1:])
