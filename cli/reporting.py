"""How a command ends: its exit status, its errors and its JSON."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Any

import typer

from handrail.core.errors import FlowError, HandrailError, InputError
from handrail.core.runs import Run, Status, no_run
from handrail.core.text import printable

FAILED, WRONG_CALL, WAITING = 1, 2, 3


def exit_status(run: Run) -> int:
    return {Status.COMPLETED: 0, Status.RECEIVED: 0, Status.WAITING_HUMAN: WAITING}.get(run.status, FAILED)


def print_json(value: Any) -> None:
    """Text stays readable, but what a terminal would act on, or the locale cannot hold, is escaped."""
    text = json.dumps(value, ensure_ascii=not sys.stdout.encoding.lower().startswith("utf"))
    print(printable(text, escape=lambda character: f"\\u{ord(character):04x}"))


def lines(text: str) -> str:
    return "\n".join(map(printable, text.replace("\t", "    ").replace("\r\n", "\n").split("\n")))


@contextmanager
def reported(as_json: bool = False) -> Iterator[None]:
    """A user's mistake gets a sentence and an exit status, not a traceback."""
    try:
        yield
    except HandrailError as error:
        print(error if isinstance(error, FlowError) else f"error: {lines(str(error))}", file=sys.stderr)
        if as_json:
            found = (
                {"diagnostics": list(map(asdict, error.diagnostics))} if isinstance(error, FlowError) else {}
            )
            print_json(no_run(str(error)) | found)
        raise typer.Exit(WRONG_CALL if isinstance(error, InputError) else FAILED) from None


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """What a tool or its child process prints must not get into the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


class _OneLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line = f"{record.levelname.lower()}: {record.getMessage().strip()}"
        if record.exc_info and (error := record.exc_info[1]):
            place = "".join(
                f" at {frame.filename}:{frame.lineno}"
                for frame in traceback.extract_tb(error.__traceback__)[-1:]
            )
            line += f": {type(error).__name__}: {error}{place}"
        print(printable(line), file=sys.stderr)


def set_up_logging(level: int = logging.WARNING) -> None:
    if os.environ.get("HANDRAIL_DEBUG"):
        logging.basicConfig()
        logging.getLogger("handrail").setLevel(logging.DEBUG)
    else:
        logging.basicConfig(handlers=[_OneLine()])
        logging.getLogger("handrail").setLevel(level)
        for library in ("mcp", "psycopg"):  # a lost connection is reported in our words
            logging.getLogger(library).setLevel(logging.CRITICAL)
