"""Options that several commands share, and how their values are read."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from handrail.cli.reporting import reported
from handrail.core.data import from_json
from handrail.core.errors import ConfigError, FlowError, InputError, cannot_go_on
from handrail.core.identity import ANONYMOUS, Identity, checked_id
from handrail.storage.database import Database
from handrail.storage.location import open_database

if TYPE_CHECKING:
    from handrail.compiler.passes import Compiled
    from handrail.storage.runs import FlowText, RunRecord

FlowFile = Annotated[str, Argument(metavar="FLOW", help="The flow's YAML file.")]
FlowFiles = Annotated[list[str], Argument(metavar="FLOW...", help="The flows' YAML files.")]
RunId = Annotated[str, Argument(metavar="RUN_ID")]
Db = Annotated[
    str | None,
    Option(
        "--db",
        metavar="URL",
        help="sqlite:///PATH or postgresql://... Default: HANDRAIL_DB, or the flow's own.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Tenant = Annotated[str | None, Option("--tenant", metavar="TENANT", help="Act within this tenant.")]
Permissions = Annotated[
    list[str] | None,
    Option("--permission", metavar="PERMISSION", help="A permission that you hold. Repeatable."),
]
NoInput = Annotated[
    bool, Option("--no-input", help="Do not ask at the terminal; exit 3 if a person is needed.")
]
MovedFlow = Annotated[
    str | None, Option("--flow", metavar="FILE", help="Where the run's flow is now, if it has moved.")
]
Connect = Annotated[bool, Option("--connect", help="Also ask the flow's MCP servers for their tools.")]


By = Annotated[str | None, Option("--by", metavar="NAME", help="Who you are. Default: your login name.")]
User = Annotated[str | None, Option("--user", metavar="USER", help="Act for, or look at, this user.")]
Claims = Annotated[
    list[str] | None, Option("--claim", metavar="NAME=VALUE", help="A claim, as text or JSON. Repeatable.")
]
Thread = Annotated[str | None, Option("--thread", metavar="ID", help="The conversation to add to.")]
FlowName = Annotated[str | None, Option("--flow", metavar="NAME", help="Only this flow's runs.")]
Since = Annotated[
    str | None, Option("--since", metavar="DURATION", help="Only runs begun in the last 24h, say.")
]


@contextmanager
def database_at(url: str | None, as_json: bool) -> Iterator[Database]:
    with reported(as_json), closing(open_database(url, create=False)) as database:
        yield database


def own_name(given: str | None) -> str:
    with suppress(OSError, KeyError):  # a container's user may have no name
        return checked_id("name", getpass.getuser() if given is None else given)
    return ANONYMOUS


def json_value(text: str, what: str) -> Any:
    try:
        return from_json(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise InputError(f"{what} must be JSON: {error}") from None


def json_or_text(text: str, what: str) -> Any:
    if not text.lstrip().startswith(("{", "[")):
        try:
            return from_json(text)
        except ValueError:
            return text
    return json_value(text, f"{what} begins like JSON, so it")


def identity_of(
    tenant: str | None, user: str | None, permissions: list[str] | None, claims: list[str] | None
) -> Identity:
    return Identity.of(tenant, user, permissions or (), dict(map(_claim, claims or ())))


def _claim(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InputError(f"write --claim NAME=VALUE, not '{text}'")
    return name, json_or_text(value, f"the claim '{name}'")


def compiled_flow(flow: str) -> "Compiled":
    from handrail.compiler.passes import compile_plan

    with redirect_stdout(sys.stderr):
        compiled = compile_plan(flow)
    for warning in compiled.warnings:
        print(warning, file=sys.stderr)
    return compiled


def deployed_flow(record: "RunRecord", text: "FlowText", moved_to: str | None) -> "Compiled":
    """A run's flow as it is now, whose rules bind the run."""
    from handrail.compiler.passes import compile_plan

    if not (moved_to or Path(text.path).is_file()):
        raise ConfigError(
            f"the flow of run {record.id} is no longer at {text.path}, so its rules are not known; "
            "say where it is now with --flow"
        )
    with _compiling_for(record):
        return compile_plan(moved_to or text.path)


def stored_flow(record: "RunRecord", text: "FlowText") -> "Compiled":
    """A run's flow as it began with it."""
    from handrail.compiler.passes import compile_plan, compile_stored

    deployed = None
    with _compiling_for(record):
        with suppress(FlowError):  # it only has the settings that were not stored
            deployed = compile_plan(text.path)
        return compile_stored(text, deployed)


@contextmanager
def _compiling_for(record: "RunRecord") -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except FlowError as error:
        raise cannot_go_on(record.id, error) from None


def write_file(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
