"""What the benchmarks share: the scripted model in another process, a private PostgreSQL, and tables."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from job import REFERENCE
from rich import box
from rich.console import Console
from rich.table import Table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.postgres import Cluster as Cluster

REFERENCE_SCRIPT = yaml.safe_load((REFERENCE / "script.yaml").read_bytes())


@contextmanager
def scripted_model(parts: list[dict[str, Any]], delay: float = 0) -> Iterator[None]:
    """Sets the environment for it. Its CPU is not counted."""
    slowed = [part | {"turns": [turn | {"delay": delay} for turn in part["turns"]]} for part in parts]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as script:
        yaml.dump(slowed, script, yaml.CSafeDumper)
        script.flush()
        command = [sys.executable, "-m", "handrail.evaluation.server", script.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model:
            try:
                use_model_at(model.stdout.readline().strip())
                yield
            finally:
                model.terminate()


def use_model_at(url: str) -> None:
    os.environ.update(
        OPENAI_BASE_URL=url, OPENAI_API_KEY="none", HANDRAIL_MODEL="scripted", LANGSMITH_TRACING="false"
    )


def print_table(headers: list[str], rows: list[list[Any]]) -> None:
    table = Table(*headers, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(_shown(cell) for cell in row))
    Console(width=200, markup=False, highlight=False).print(table)


def _shown(cell: Any) -> str:
    return (
        f"{cell:,.{0 if cell >= 100 else 1 if cell >= 1 else 2}f}" if isinstance(cell, float) else str(cell)
    )
