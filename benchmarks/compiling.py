"""How long `handrail check` takes beside importing LangGraph, and how compiling grows with a flow."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.table import Table

import handrail

FLOW = Path(__file__).parent / "reference" / "flow.yaml"
ROUNDS = 7


def in_turns(*works: Callable[[], object]) -> list[float]:
    """Median milliseconds, after one round to warm up."""

    def timed(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * 1000

    rounds = [[timed(work) for work in works] for _ in range(ROUNDS + 1)][1:]
    return [median(times) for times in zip(*rounds, strict=True)]


def chain(folder: str, agents: int) -> Path:
    """Each agent has tools and a template, and routes on, or back to the agent five before it."""
    flow = {
        "flow": "chain",
        "agent": [],
        "route": [],
        "fallback": {"when": "agent_error", "action": "notify.human"},
    }
    flow["tool"] = {"name": "pay", "python": f"{FLOW.with_name('tools.py')}:payment_refund"}
    flow["limits"] = {"max_rounds": agents}
    for n in range(agents):
        system = f"Go on from {{{{ a{n - 1}.result.note }}}}." if n else "Begin."
        flow["agent"].append({"name": f"a{n}", "system": system, "tools": ["pay"]})
        flow["route"].append(
            {"from": f"a{n}", "to": f"a{max(0, n - 5)}", "condition": f'a{n}.result.next == "back"'}
        )
        flow["route"].append({"from": f"a{n}", "to": f"a{n + 1}" if n + 1 < agents else "end"})
    path = Path(folder, f"{agents}.json")
    path.write_text(json.dumps(flow, indent=1))
    return path


def main() -> None:
    commands = [
        [Path(sys.executable).with_name("handrail"), "check", FLOW],
        [sys.executable, "-c", "import langgraph.graph"],
    ]
    check, importing = in_turns(
        *(partial(subprocess.run, command, check=True, capture_output=True) for command in commands)
    )
    start_up = Table("handrail check, ms", "import langgraph.graph, ms", "Share")
    start_up.add_row(f"{check:.0f}", f"{importing:.0f}", f"{check / importing:.2f}")
    growth = Table("Agents", "Check, ms", "per agent", "Check and build the graph, ms", "per agent")
    with tempfile.TemporaryDirectory() as folder:
        for agents in (50, 150, 500):
            path = chain(folder, agents)
            times = in_turns(partial(handrail.check, path), lambda path=path: handrail.compile(path).graph)
            growth.add_row(
                str(agents), *(text for ms in times for text in (f"{ms:.0f}", f"{ms / agents:.2f}"))
            )
    Console().print(start_up, growth)


if __name__ == "__main__":
    main()
