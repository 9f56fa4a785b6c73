"""The commands that advance a run: `run`, `decide` and `resume`."""

import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from handrail.cli.options import (
    AsJson,
    Db,
    FlowFile,
    MovedFlow,
    NoInput,
    Permissions,
    RunId,
    Tenant,
    json_or_text,
    json_value,
)
from handrail.cli.reporting import reported
from handrail.core.errors import FlowError, InputError, cannot_go_on
from handrail.core.identity import DEFAULT_TENANT, checked_id

if TYPE_CHECKING:
    from handrail.checkpointers.runs import RunRecord
    from handrail.compiler.passes import Compiled


def run(
    flow: FlowFile,
    message: Annotated[
        str,
        Argument(
            metavar="INPUT", help="A message, or JSON if the flow declares input. - reads standard input."
        ),
    ],
    run_id: Annotated[
        str | None, Option(metavar="ID", help="Your own id. Starting it again returns the same run.")
    ] = None,
    thread: Annotated[
        str | None, Option(metavar="ID", help="The conversation that this run belongs to.")
    ] = None,
    tenant: Tenant = None,
    user: Annotated[str | None, Option("--user", metavar="USER", help="Whom the run acts for.")] = None,
    permission: Permissions = None,
    claim: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A claim, as text or JSON. Repeatable.")
    ] = None,
    db: Db = None,
    as_json: AsJson = False,
    no_input: NoInput = False,
) -> None:
    """Run a flow until it ends or needs a person."""
    from handrail.compiler.passes import compile_plan

    with reported(as_json):
        with redirect_stdout(sys.stderr):
            compiled = compile_plan(flow)
        for warning in compiled.warnings:
            print(warning, file=sys.stderr)
        text = sys.stdin.read().removesuffix("\n") if message == "-" else message
        given = json_value(text, "this flow declares its input, so INPUT") if compiled.plan.input else text
        who: dict[str, Any] = {
            "tenant": tenant,
            "user": user,
            "permissions": permission or (),
            "claims": dict(map(_claim, claim or ())),
        }
        from handrail.cli.session import Session

        Session(db, as_json, no_input, tenant or DEFAULT_TENANT, user, permission).drive(
            compiled,
            lambda ready, progress: ready.invoke(
                given, run_id=run_id, thread=thread, on_event=progress, **who
            ),
        )


def decide(
    request_id: Annotated[str, Argument(metavar="REQUEST_ID")],
    decision: Annotated[
        str, Argument(metavar="DECISION", help="approve, edit, reject, done, retry, abort or answer.")
    ],
    value: Annotated[
        str | None, Option(metavar="JSON", help="Changed arguments, a reason, an answer or a result.")
    ] = None,
    by: Annotated[str | None, Option(metavar="NAME", help="Who decides. Default: your login name.")] = None,
    permission: Permissions = None,
    tenant: Tenant = None,
    flow: MovedFlow = None,
    db: Db = None,
    as_json: AsJson = False,
    no_input: NoInput = False,
) -> None:
    """Answer a request, then carry its run on."""
    from handrail.checkpointers import requests, runs

    with reported(as_json):
        checked_id("request id", request_id)
        compiled = _flow_of(lambda tx: runs.get(tx, requests.get(tx, request_id, tenant).run_key), db, flow)
        given = None if value is None else json_or_text(value, "--value")
        from handrail.cli.session import Session

        session = Session(db, as_json, no_input, tenant, by, permission)
        session.drive(
            compiled, lambda ready, progress: session.decide(ready, progress, request_id, decision, given)
        )


def resume(
    run_id: RunId,
    force: Annotated[bool, Option("--force", help="Take over from a lease that has not run out.")] = False,
    tenant: Tenant = None,
    flow: MovedFlow = None,
    db: Db = None,
    as_json: AsJson = False,
    no_input: NoInput = False,
) -> None:
    """Go on with a run after a crash or a retryable failure."""
    from handrail.checkpointers import runs

    with reported(as_json):
        compiled = _flow_of(lambda tx: runs.find(tx, checked_id("run id", run_id), tenant), db, flow)
        from handrail.cli.session import Session

        Session(db, as_json, no_input, tenant).drive(
            compiled,
            lambda ready, progress: ready.resume(run_id, force=force, tenant=tenant, on_event=progress),
        )


def _claim(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InputError(f"write --claim NAME=VALUE, not '{text}'")
    return name, json_or_text(value, f"the claim '{name}'")


def _flow_of(find: Callable[[Any], "RunRecord"], db: str | None, moved_to: str | None) -> "Compiled":
    """The run's flow as it is deployed now, whose tool rules apply. If the file is gone, as it was stored."""
    from handrail.checkpointers import runs
    from handrail.checkpointers.database import open_database
    from handrail.compiler.passes import compile_plan

    with closing(open_database(db, create=False)) as database:
        record = database.read_now(find)
        text = database.read_now(runs.flow_text, record.flow_digest)
    try:
        with redirect_stdout(sys.stderr):
            if moved_to or Path(text.path).is_file():
                return compile_plan(moved_to or text.path)
            return compile_plan(text.path, stored=text.texts)
    except FlowError as error:
        raise cannot_go_on(record.id, error) from None
