"""Scenario files are named after their flow: flow.test.yaml and flow.eval.yaml are for flow.yaml."""

import re
from pathlib import Path

TESTS = ".test"
CASES = ".eval"


def beside(flow: Path, kind: str) -> Path:
    return flow.with_stem(flow.stem + kind)


def flow_of(path: Path) -> Path | None:
    """The flow that a file tests. Other tools name files so too, hence the look inside."""
    if path.suffix not in (".yaml", ".yml") or not path.stem.endswith(TESTS):
        return None
    flow = path.with_name(path.stem.removesuffix(TESTS) + path.suffix)
    return (
        flow
        if flow.is_file() and re.search(rb"\bflow\W?\s*:", flow.read_bytes().replace(b"\0", b""))
        else None
    )
