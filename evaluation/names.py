"""Scenario files are named after their flow: flow.test.yaml and flow.eval.yaml are for flow.yaml."""

import re
from pathlib import Path

TESTS = ".test"
CASES = ".eval"
_SUFFIXES = (".yaml", ".yml")


def beside(flow: Path, kind: str) -> Path:
    return _in_either_spelling(flow.with_stem(flow.stem + kind))


def flow_for(tests: Path) -> Path:
    return _in_either_spelling(tests.with_name(tests.stem.removesuffix(TESTS) + tests.suffix))


def _in_either_spelling(path: Path) -> Path:
    return next(filter(Path.is_file, [path, *map(path.with_suffix, _SUFFIXES)]), path)


def holds_scenarios(path: Path) -> bool:
    """Other tools name their files so too, hence the look inside."""
    if path.suffix not in _SUFFIXES or not path.stem.endswith(TESTS):
        return False
    return _has_key(flow_for(path), b"flow") or (_has_key(path, b"scenarios") and _has_key(path, b"input"))


def _has_key(path: Path, key: bytes) -> bool:
    return path.is_file() and bool(re.search(rb"\b%s\W?\s*:" % key, path.read_bytes().replace(b"\0", b"")))
