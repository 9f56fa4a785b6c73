"""Each diagnostic has a bad file and its expected output. UPDATE_EXPECTED=1 rewrites the latter."""

import os
from pathlib import Path
from typing import get_args

import pytest

import handrail
from handrail.compiler.report import Code

FOLDER = Path(__file__).parent / "diagnostics"
FILES = sorted(FOLDER.glob("*.yaml")) + sorted(FOLDER.glob("*/flow.yaml"))


def code_of(path):
    return (path.stem if path.parent == FOLDER else path.parent.name).partition(".")[0]


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(FOLDER)))
def test_a_bad_file_gets_its_diagnostics_and_no_others(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    found = handrail.check(path.name, connect=code_of(path) == "server-unreachable")
    output = "".join(f"{diagnostic}\n" for diagnostic in found)
    if os.environ.get("UPDATE_EXPECTED"):
        path.with_suffix(".txt").write_text(output, "utf-8")
    assert output == path.with_suffix(".txt").read_text("utf-8")
    assert code_of(path) == "several" or {diagnostic.code for diagnostic in found} == {code_of(path)}


def test_every_code_has_a_bad_file():
    assert {code_of(path) for path in FILES} == {*get_args(Code), "several"}
