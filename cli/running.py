"""The commands that advance runs: `run`, `chat`, `worker`, `decide` and `resume`."""

import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from handrail.cli.options import (
    AsJson,
    By,
    Claims,
    Db,
    FlowFile,
    MovedFlow,
    NoInput,
    Permissions,
    RunId,
    Tenant,
    Thread,
    User,
    compiled_flow,
    deployed_flow,
    identity_of,
    json_or_text,
    json_value,
)
from handrail.cli.reporting import reported, set_up_logging
from handrail.core.errors import ConflictError, InputError, NotFoundError
from handrail.core.identity import DEFAULT_TENANT, checked_id
from handrail.core.text import listing

if TYPE_CHECKING:
    from handrail.compiler.passes import Compiled
    from handrail.storage.runs import RunRecord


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
    thread: Thread = None,
    tenant: Tenant = None,
    user: User = None,
    permission: Permissions = None,
    claim: Claims = None,
    submit: Annotated[bool, Option("--submit", help="Leave it to a worker, and return at once.")] = False,
    db: Db = None,
    as_json: AsJson = False,
    no_input: NoInput = False,
) -> None:
    """Run a flow until it ends or needs a person."""
    with reported(as_json):
        compiled = compiled_flow(flow)
        text = sys.stdin.read().removesuffix("\n") if message == "-" else message
        given = text
        if shape := compiled.plan.input:
            given = json_value(
                text, f"this flow takes {listing(shape.schema.get('properties', ()))}, so INPUT"
            )
        start: dict[str, Any] = vars(identity_of(tenant, user, permission, claim)) | {
            "run_id": run_id,
            "thread": thread,
        }
        from handrail.cli.terminal import Terminal

        Terminal(db, as_json, no_input, tenant or DEFAULT_TENANT, user, permission).drive(
            compiled,
            lambda ready, progress: (
                ready.submit(given, **start) if submit else ready.invoke(given, on_event=progress, **start)
            ),
        )


def chat(
    flow: FlowFile,
    thread: Thread = None,
    tenant: Tenant = None,
    user: User = None,
    permission: Permissions = None,
    claim: Claims = None,
    db: Db = None,
) -> None:
    """Hold a conversation: each line is a run on one thread. Ctrl-D ends it."""
    with reported():
        compiled = compiled_flow(flow)
        if compiled.plan.input:
            raise InputError("chat is for flows that take text; this one declares `input`, so use `run`")
        start = vars(identity_of(tenant, user, permission, claim)) | {
            "thread": thread or f"chat_{secrets.token_hex(6)}"
        }
        from handrail.cli.terminal import Terminal

        Terminal(db, False, False, tenant or DEFAULT_TENANT, user, permission).chat(compiled, start)


def worker(
    flow: FlowFile,
    concurrency: Annotated[int, Option(min=1, metavar="N", help="Runs at once in each worker.")] = 20,
    per_tenant: Annotated[
        int | None, Option(min=1, metavar="N", help="One tenant's runs at once, over all workers.")
    ] = None,
    grace: Annotated[
        int, Option(min=0, metavar="SECONDS", help="How long runs may go on after SIGTERM.")
    ] = 20,
    db: Db = None,
) -> None:
    """Advance a flow's submitted runs, and take over those of dead processes."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    set_up_logging(logging.INFO)
    with reported():
        compiled = compiled_flow(flow)
        from handrail.runtime.flow import Flow

        with Flow(compiled, db) as ready:
            ready.work(stopping, concurrency=concurrency, per_tenant=per_tenant, grace=grace)


def decide(
    request_id: Annotated[str, Argument(metavar="REQUEST_ID")],
    decision: Annotated[
        str, Argument(metavar="DECISION", help="approve, edit, reject, done, retry, abort or answer.")
    ],
    value: Annotated[
        str | None, Option(metavar="JSON", help="Changed arguments, a reason, an answer or a result.")
    ] = None,
    by: By = None,
    permission: Permissions = None,
    tenant: Tenant = None,
    flow: MovedFlow = None,
    db: Db = None,
    as_json: AsJson = False,
    no_input: NoInput = False,
) -> None:
    """Answer a request, then carry its run on."""
    with reported(as_json):
        checked_id("request id", request_id)
        compiled, found_in = _flow_of(lambda tx: _run_that_asks(tx, request_id, tenant), db, flow)
        given = None if value is None else json_or_text(value, "--value")
        from handrail.cli.terminal import Terminal

        terminal = Terminal(db, as_json, no_input, tenant, by, permission, found_in)
        terminal.drive(
            compiled, lambda ready, progress: terminal.decide(ready, progress, request_id, decision, given)
        )


def _run_that_asks(tx: Any, request_id: str, tenant: str | None) -> "RunRecord":
    from handrail.storage import requests, runs

    try:
        return runs.get(tx, requests.get(tx, request_id, tenant).run_key)
    except NotFoundError:
        with suppress(NotFoundError, ConflictError):
            pending = requests.pending(tx, runs.find(tx, request_id, tenant).key)
            raise InputError(
                f"'{request_id}' is a run, not a request; its open requests: {listing(each.id for each in pending)}"
            ) from None
        raise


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
    from handrail.storage import runs

    with reported(as_json):
        compiled, found_in = _flow_of(
            lambda tx: runs.find(tx, checked_id("run id", run_id), tenant), db, flow
        )
        from handrail.cli.terminal import Terminal

        Terminal(db, as_json, no_input, tenant, found_in=found_in).drive(
            compiled,
            lambda ready, progress: ready.resume(run_id, force=force, tenant=tenant, on_event=progress),
        )


def _flow_of(
    find: Callable[[Any], "RunRecord"], db: str | None, moved_to: str | None
) -> tuple["Compiled", str]:
    """The run's flow as it is deployed now, and the URL of the database that the run is in."""
    from handrail.storage import runs
    from handrail.storage.location import open_database

    with closing(open_database(db, create=False)) as database:
        record = database.read_now(find)
        text = database.read_now(runs.flow_text, record.flow_digest)
    return deployed_flow(record, text, moved_to), db or os.environ.get("HANDRAIL_DB") or database.name
