"""Advancing a run for the person at the terminal, and asking them on the spot when it waits."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import typer
from rich.prompt import Prompt

from handrail.cli.display import console, describe_request, print_next_steps, print_run
from handrail.cli.options import json_or_text, own_name
from handrail.cli.progress import Progress
from handrail.cli.reporting import exit_status, lines, output_to_stderr, print_json, set_up_logging
from handrail.compiler.passes import Compiled
from handrail.core.errors import ConflictError, InputError, PermissionDeniedError
from handrail.core.loops import run_sync
from handrail.core.runs import Request, Run, Status
from handrail.runtime import operations
from handrail.runtime.executor import Observer
from handrail.runtime.flow import Flow
from handrail.storage.location import database_of_folder

_VALUE_PROMPTS = {
    "edit": "Arguments to change, as JSON",
    "answer": "Answer",
    "reject": "Reason (optional)",
    "done": "Result (optional)",
}


@dataclass
class Terminal:
    db: str | None
    as_json: bool
    no_input: bool
    tenant: str | None
    name: str | None = None
    permissions: list[str] | None = None
    found_in: str | None = None
    """The database that the run was found in."""

    def drive(self, compiled: Compiled, begin: Callable[[Flow, Progress], Run]) -> NoReturn:
        can_ask = sys.stdin.isatty() and sys.stderr.isatty() and not (self.as_json or self.no_input)
        with self._open(compiled) as flow:
            run = self._see_through(flow, begin, can_ask)
        if self.as_json:
            print_json(run.as_data())
        else:
            print_run(run, self.db)
        raise typer.Exit(exit_status(run))

    def chat(self, compiled: Compiled, start: dict[str, Any]) -> None:
        err = console(stderr=True)
        with suppress(ImportError):
            import readline  # noqa: F401  # importing it gives `input` line editing
        err.print(f"On the thread {start['thread']}; --thread comes back to it.", style="dim")
        with self._open(compiled) as flow, suppress(EOFError):
            while True:
                if message := err.input("> ").strip():
                    begin = partial(_send, message, start)
                    run = self._see_through(flow, begin, can_ask=sys.stdin.isatty())
                    print_run(run, self.db)
                    sys.stdout.flush()
                    if (
                        run.status == Status.WAITING_HUMAN
                    ):  # the thread takes nothing more until it is answered
                        raise typer.Exit(exit_status(run))

    def _open(self, compiled: Compiled) -> Flow:
        set_up_logging()
        # As on Ctrl-C: a write under way is waited for, and the run is left ready to resume.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        flow = Flow(compiled, self.found_in or self.db)
        if not (self.db or os.environ.get("HANDRAIL_DB")):
            used = Path(flow.services.database.name)
            if used.resolve() != database_of_folder(Path.cwd()).resolve():
                self.db = str(used)  # for the next steps, since other commands here would look elsewhere
        return flow

    def _see_through(self, flow: Flow, begin: Callable[[Flow, Progress], Run], can_ask: bool) -> Run:
        with output_to_stderr():
            try:
                with Progress() as progress:
                    run = begin(flow, progress)
                while run.pending and can_ask and (answered := self._ask(flow, run)):
                    run = answered
            except KeyboardInterrupt:
                print("\nStopped.", file=sys.stderr)
                if progress.run_id:
                    print_next_steps(
                        Run(progress.run_id, Status.FAILED_RETRYABLE), self.db, console(stderr=True)
                    )
                raise
        return run

    def decide(self, flow: Flow, progress: Progress, request_id: str, decision: str, value: Any) -> Run:
        # A login name goes on record, but is not enough where a flow wants to be told who decides.
        decider = operations.trusted_decider(own_name(self.name), self.permissions or ())
        decider, observer = (
            replace(decider, is_named=bool(self.name) and decider.is_named),
            Observer(None, progress),
        )
        return run_sync(
            operations.decide(flow.services, request_id, decision, value, decider, None, observer)
        )

    def _ask(self, flow: Flow, waiting: Run) -> Run | None:
        """None if the person leaves it for later."""
        request, err = waiting.pending[0], console(stderr=True)
        err.print(describe_request(request), soft_wrap=True)
        while choice := _choose(request):
            decision, typed = choice
            try:
                with Progress() as progress:
                    return self.decide(
                        flow, progress, request.id, decision, json_or_text(typed, "that") if typed else None
                    )
            except (InputError, PermissionDeniedError, ConflictError) as error:
                err.print(f"error: {lines(str(error))}", soft_wrap=True)
                if isinstance(error, ConflictError):
                    return flow.get(waiting.run_id, tenant=self.tenant)
        return None


def _send(message: str, start: dict[str, Any], flow: Flow, progress: Progress) -> Run:
    return flow.invoke(message, on_event=progress, **start)


def _choose(request: Request) -> tuple[str, str] | None:
    err = console(stderr=True)
    with suppress(EOFError):
        decision = "answer"
        if request.kind != "question":
            decision = Prompt.ask(
                "Your decision", choices=[*request.decisions, "later"], default="later", console=err
            )
        value = err.input(f"{_VALUE_PROMPTS[decision]}: ").strip() if decision in _VALUE_PROMPTS else ""
        if decision != "later" and (value or request.kind != "question"):
            return decision, value
    return None
