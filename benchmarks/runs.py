"""The reference workload on Handrail and on hand-written LangGraph, measured in turns."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from rich.console import Console
from rich.table import Table

HERE = Path(__file__).parent
ROUNDS = 3
WAYS = [
    ({"runs": 600, "at_once": 20, "streams": False}, {"cpu": "CPU ms, 20 at once", "stored": "kB stored"}),
    ({"runs": 200, "at_once": 1, "streams": False}, {"wall": "Wall ms, one at a time"}),
    ({"runs": 300, "at_once": 20, "streams": True}, {"cpu": "CPU ms, streaming, 20 at once"}),
]


def measure(side: str, way: dict[str, object], url: str) -> dict[str, float]:
    environment = os.environ | {
        "OPENAI_BASE_URL": url,
        "OPENAI_API_KEY": "none",
        "LANGSMITH_TRACING": "false",
    }
    command = [sys.executable, HERE / "workload.py", json.dumps(way | {"side": side})]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    table = Table(
        "Per reference run", "LangGraph", "Handrail", "Ratio", caption=f"Medians of {ROUNDS} rounds"
    )
    command = [sys.executable, "-m", "handrail.evaluation.server", HERE / "reference" / "script.yaml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model:
        try:
            url = model.stdout.readline().strip()
            for way, rows in WAYS:
                rounds = [
                    [measure(side, way, url) for side in ("baseline", "handrail")] for _ in range(ROUNDS)
                ]
                for figure, title in rows.items():
                    theirs, ours = (
                        median(result[figure] for result in side) for side in zip(*rounds, strict=True)
                    )
                    table.add_row(title, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}x")
        finally:
            model.terminate()
    Console().print(table)


if __name__ == "__main__":
    main()
