"""Whether a step late in a long run, or a run late in a long thread, costs what an early one does."""

import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import yaml
from rich.console import Console
from rich.table import Table

import handrail

STEPS = 1000
SPANS = [(1, 50), (151, 200), (351, 400), (951, 1000)]
FLOW = {
    "flow": "long",
    "agent": {"name": "reader", "model": "scripted", "system": "Read.", "tools": "page"},
    "limits": {"max_steps": STEPS + 2, "max_tokens": 10**9},
}
moments: list[float] = []


@handrail.tool(risk="read_only")
async def page(number: int) -> str:
    moments.append(time.process_time())
    return os.urandom(500).hex()


def costs() -> list[str]:
    steps = [(later - earlier) * 1000 for earlier, later in pairwise(moments)]
    moments.clear()
    return [f"{median(steps[first - 1 : last]):.1f}" for first, last in SPANS]


def main(folder: Path) -> None:
    turns = [{"calls": [{"page": {"number": number}}]} for number in range(STEPS + 1)] + [{"say": "done"}]
    script = [
        {"prompt": "", "message": "all", "turns": turns, "in_order": True},
        {"prompt": "", "turns": turns[-2:]},
    ]
    (folder / "script.yaml").write_text(yaml.safe_dump(script))
    (folder / "flow.yaml").write_text(yaml.safe_dump(FLOW))
    table = Table("Median CPU ms", *(f"{first} to {last}" for first, last in SPANS))
    command = [sys.executable, "-m", "handrail.evaluation.server", folder / "script.yaml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model:
        try:
            os.environ["OPENAI_BASE_URL"] = model.stdout.readline().strip()
            with handrail.compile(folder / "flow.yaml", db=folder / "runs.db", tools=[page]) as flow:
                assert flow.invoke("Read all pages.").status == "completed"
                table.add_row("Step of one run", *costs())
                for _ in range(STEPS + 1):
                    assert flow.invoke("Read one page.", thread="long").status == "completed"
                table.add_row("Run of one thread", *costs())
        finally:
            model.terminate()
    Console().print(table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
