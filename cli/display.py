"""Runs, requests and tables at a terminal. Text from users, models and tools is shown only as text."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from handrail.cli.reporting import lines
from handrail.core.runs import FINAL, Request, Run, Status
from handrail.core.text import counted, printable, shorten

UNWRAPPED = 10_000
_STYLES = {Status.COMPLETED: "green", Status.WAITING_HUMAN: "yellow"}


def console(stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else UNWRAPPED
    )


def brief(value: Any, limit: int = 100) -> str:
    return printable(
        shorten(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), limit)
    )


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text(lines(str(cell))) for cell in row))
    out = console()
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def status_text(status: Status) -> Text:
    return Text(status, style=f"bold {_STYLES.get(status, 'red')}")


def describe_request(request: Request) -> Text:
    """The arguments are never shortened: a person must see all that they approve."""
    text = Text.assemble(
        (f"{request.kind.replace('_', ' ')} at {request.node}", "bold yellow"),
        f": {lines(request.reason.removeprefix(f'{request.node}: '))}",
    )
    if request.tool and request.kind != "question":
        text.append(
            f"\n  {printable(request.tool)} {printable(json.dumps(request.args, ensure_ascii=False))}"
        )
    if request.approvers:
        needs = "an answer needs" if request.kind == "fallback" else "needs"
        text.append(f"\n  {needs} the permission {printable(' and '.join(request.approvers))}")
    return text


def print_next_steps(run: Run, db: str | None, out: Console) -> None:
    # A PostgreSQL URL may hold a password.
    suffix = f" --db {'URL' if db.startswith('postgres') else shlex.quote(db)}" if db else ""
    for request in run.pending:
        out.print(describe_request(request), soft_wrap=True)
        choices = (each for each in request.decisions if not (each == "retry" and run.status in FINAL))
        out.print(f"  handrail decide {request.id} {'|'.join(choices)}{suffix}", soft_wrap=True)
    if run.status == Status.FAILED_RETRYABLE or (run.status == Status.WAITING_HUMAN and not run.pending):
        out.print(f"  handrail resume {shlex.quote(run.run_id)}{suffix}", soft_wrap=True)


def usage_line(run: Run) -> str:
    usage = run.usage
    cost = f", cost {usage.cost:.4g}" if usage.cost else ""
    counts = {"model call": usage.model_calls, "tool call": usage.tool_calls, "token": usage.tokens}
    return ", ".join(counted(count, noun) for noun, count in counts.items()) + cost


def print_run(run: Run, db: str | None) -> None:
    """Only the output goes to standard output."""
    err = console(stderr=True)
    err.print(
        Text.assemble(f"{run.run_id} ", status_text(run.status), (f" ({usage_line(run)})", "dim")),
        soft_wrap=True,
    )
    if run.error:
        err.print(f"error: {lines(run.error)}", soft_wrap=True)
    print_next_steps(run, db, err)
    if run.status == Status.COMPLETED:
        print(
            lines(
                run.output
                if isinstance(run.output, str)
                else json.dumps(run.output, ensure_ascii=False, indent=2)
            )
        )
