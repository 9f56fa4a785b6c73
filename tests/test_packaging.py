import ast
import graphlib
import json
import os
import re
import shutil
import site
import subprocess
import sys

import pytest
from support.project import ROOT, require_program

import handrail

LAYERS = [
    *("api", "cli", "server", "evaluation", "runtime", "compiler", "nodes"),
    *("checkpointers", "tools", "models", "storage", "core"),
]


def imports():
    """By module, the modules of Handrail that it imports anywhere, also inside a function or for types."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for folder in LAYERS
        for file in (ROOT / folder).rglob("*.py")
        if "starter" not in file.parts
    }
    found = {}
    for module, file in files.items():
        names = []
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
        own = [name.removeprefix("handrail.") for name in names if name.startswith("handrail.")]
        found[module] = {name if name in files else name.rpartition(".")[0] for name in own}
    return found


def test_a_folder_imports_only_from_those_below_it_and_no_files_in_a_circle():
    def layer(module):
        return LAYERS.index(module.partition(".")[0])

    found = imports()
    assert "storage.ledger" in found["tools.gate"]
    assert [(file, other) for file in found for other in found[file] if layer(other) < layer(file)] == []
    graphlib.TopologicalSorter(found).prepare()


@pytest.mark.parametrize("folder", ["tools", "models"])
def test_tools_and_models_know_no_graph(folder):
    sources = [file.read_text("utf-8") for file in (ROOT / folder).glob("*.py")]
    assert sources and not any(re.search(r"(from|import) langgraph", source) for source in sources)


def test_every_public_name_loads_and_is_known_to_type_checkers():
    source = (ROOT / "api" / "__init__.py").read_text()
    assert all(getattr(handrail, name) and f"import {name} as {name}" in source for name in handrail.__all__)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_elsewhere_it_runs_beside_a_users_own_modules(project, tmp_path_factory, origin):
    work = tmp_path_factory.mktemp("install")
    source, environment = work / "source", work / "environment"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))

    def run(*command, **options):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout

    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", work, source)
        requirement = next(work.glob("*.whl"))
    else:
        require_program("git")
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "all"],
        ):
            run("git", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    # Dependencies are borrowed by path, which skips the .pth file of the editable install.
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    python = environment / "bin" / "python"
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(
        "\n".join(site.getsitepackages())
    )
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        requirement,
    )
    shutil.rmtree(source)

    project.example("refund")
    for name in ("nodes", "core", "compiler", "runtime"):
        project.write(f"{name}.py", "raise SystemExit('this module belongs to the user')")
    own_folder_first = os.environ | {"PYTHONPATH": str(project.folder)}
    assert str(environment) in run(python, "-c", "import handrail.nodes as n; print(n.__file__)")
    command = environment / "bin" / "handrail"
    outcome = json.loads(
        run(
            command,
            "run",
            "flow.yaml",
            "A-1001",
            "--permission",
            "payment:refund",
            "--json",
            env=own_folder_first,
        )
    )
    assert (outcome["status"], outcome["results"]["cashier"]) == ("completed", {"paid": True})
    run(command, "init", "new")
    assert run(command, "check", "new/flow.yaml") == "new/flow.yaml: ok\n"
