"""The commands for writing and reviewing a flow. None needs a key, a model or LangChain."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from handrail.cli.options import AsJson, Connect, FlowFile, FlowFiles
from handrail.cli.reporting import FAILED, WRONG_CALL, lines, print_json, reported, set_up_logging
from handrail.core.diagnostics import Diagnostic
from handrail.core.errors import ConflictError, InputError
from handrail.core.text import counted, printable

if TYPE_CHECKING:
    from handrail.nodes.plan import Plan


class Format(StrEnum):
    TEXT = "text"
    GITHUB = "github"


def check(
    flows: FlowFiles,
    connect: Connect = False,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    style: Annotated[
        Format, Option("--format", help="github writes annotations for GitHub Actions.")
    ] = Format.TEXT,
    as_json: AsJson = False,
) -> None:
    """Find every mistake in a flow, without running it."""
    from handrail.compiler import passes

    set_up_logging()
    by_flow, unreadable = {}, False
    for flow in flows:
        try:
            with redirect_stdout(sys.stderr):
                by_flow[flow] = passes.check(flow, connect=connect)
        except InputError as error:
            unreadable = True
            by_flow[flow] = [
                Diagnostic(flow, 1, 1, 2, "error", "missing-file", str(error), "name a flow's YAML file", "")
            ]
    found = list(dict.fromkeys(diagnostic for diagnostics in by_flow.values() for diagnostic in diagnostics))
    errors = sum(diagnostic.severity == "error" for diagnostic in found)
    is_ok = not (errors or (strict and found))
    if as_json:
        print_json({"ok": is_ok, "diagnostics": list(map(asdict, found))})
    elif style is Format.GITHUB:
        print("".join(f"{_annotation(diagnostic)}\n" for diagnostic in found), end="")
    else:
        print("".join(f"{diagnostic}\n\n" for diagnostic in found), end="")
        print(
            "".join(f"{printable(flow)}: ok\n" for flow, diagnostics in by_flow.items() if not diagnostics),
            end="",
        )
        counts = [(errors, "error"), (len(found) - errors, "warning")]
        if found:
            print(", ".join(counted(count, what) for count, what in counts if count))
    raise typer.Exit(0 if is_ok else WRONG_CALL if unreadable else FAILED)


def _annotation(diagnostic: Diagnostic) -> str:
    def data(text: str) -> str:
        return printable(text).replace("%", "%25")

    file = data(diagnostic.path).replace(":", "%3A").replace(",", "%2C")
    place = f"line={diagnostic.line},col={diagnostic.column},endColumn={diagnostic.end_column}"
    message = f"{data(diagnostic.message)}%0A{data(diagnostic.hint)}"
    return f"::{diagnostic.severity} file={file},{place},title={diagnostic.code}::{message}"


def _plan(flow: str, connect: bool = False, as_json: bool = False) -> "Plan":
    from handrail.compiler.passes import compile_plan

    set_up_logging()
    with reported(as_json), redirect_stdout(sys.stderr):
        return compile_plan(flow, connect=connect).plan


def tools(flow: FlowFile, connect: Connect = False, as_json: AsJson = False) -> None:
    """List a flow's tools, each with its source, risk and rules."""
    from handrail.cli.display import print_table
    from handrail.compiler.explain import describe_tools

    described = describe_tools(_plan(flow, connect, as_json))
    if as_json:
        print_json({"tools": described})
        return
    print_table(
        ["tool", "source", "risk", "used by", "rules"],
        (
            [t["name"], t["source"], t["risk"], "\n".join(t["used_by"]) or "-", _rule_lines(t["rules"])]
            for t in described
        ),
    )


def _rule_lines(rules: dict[str, object], indent: str = "") -> str:
    shown = {
        name: ", ".join(value) if isinstance(value, list) else "yes" if value is True else value
        for name, value in rules.items()
    }
    return "\n".join(f"{indent}{name}: {value}" for name, value in shown.items())


def graph(flow: FlowFile) -> None:
    """Draw a flow in Mermaid, with conditions on the edges."""
    from handrail.compiler.mermaid import mermaid

    print(mermaid(_plan(flow)))


def explain(flow: FlowFile, connect: Connect = False, as_json: AsJson = False) -> None:
    """Say who can reach which write, under what rules, and how many model calls a run can make."""
    from handrail.compiler.explain import explain_flow

    facts = explain_flow(_plan(flow, connect, as_json))
    if as_json:
        print_json(facts)
        return
    text = [f"{facts['flow']}{': ' * bool(facts['description'])}{facts['description']}"]
    for node in facts["nodes"]:
        text += [
            "",
            f"{node['kind']} {node['name']}",
            *(f"  reached {way}" for way in node["reached"] or ["never"]),
        ]
        text += [f"  reads {', '.join(node['reads'])}"] if node["reads"] else []
        for write in node["writes"]:
            through = f", through {' > '.join(write['through'])}" if write["through"] else ""
            text += [
                f"  can call {write['name']} ({write['risk']}{through})",
                _rule_lines(write["rules"], "    "),
            ]
        text += ["  cannot write"] if node["kind"] != "review" and not node["writes"] else []
    if not facts["nodes"]:
        print(lines(f"{text[0]}\n\nIt has no nodes. `handrail tools` lists its tools and their rules."))
        return
    text += ["", "limits", _rule_lines(facts["limits"], "  "), "", *facts["model_calls"]["notes"]]
    print(lines("\n".join(text)))


def schema() -> None:
    """Print the language's JSON Schema, for completion in editors."""
    from handrail.compiler.language.schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def init(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="Default: the current folder.")] = Path(),
) -> None:
    """Write a small working project."""
    from handrail.compiler.language.schema import json_schema

    contents = {
        file.name: file.read_text("utf-8")
        for file in files("handrail.cli").joinpath("starter").iterdir()
        if file.is_file()
    }
    contents["flow.schema.json"] = json.dumps(json_schema(), indent=2) + "\n"
    with reported():
        if taken := sorted(name for name in contents if (folder / name).exists()):
            raise ConflictError(f"{folder.absolute()} already has {', '.join(taken)}; nothing was written")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in contents.items():
                (folder / name).write_text(content, "utf-8")
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    print(lines(f"Wrote {', '.join(sorted(contents))} in {folder.absolute()}. README.md says how to run it."))
