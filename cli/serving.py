"""The commands that serve flows: `serve` and `mcp`."""

import asyncio
import logging
import os
import secrets
import sys
import threading
import webbrowser
from typing import TYPE_CHECKING, Annotated

from typer import Option

from handrail.cli.options import (
    Claims,
    Db,
    FlowFile,
    FlowFiles,
    Permissions,
    Tenant,
    User,
    compiled_flow,
    identity_of,
)
from handrail.cli.reporting import reported, set_up_logging
from handrail.core.errors import InputError, needs_extra
from handrail.server.limits import MAX_BODY_BYTES, MAX_RUNS

if TYPE_CHECKING:
    from handrail.runtime.flow import Flow
    from handrail.server.tokens import Tokens

LOOPBACK = "127.0.0.1"
Host = Annotated[str, Option("--host", metavar="HOST", help="The address to listen on.")]
Port = Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 takes a free port.")]
Keys = Annotated[
    str | None, Option("--keys", metavar="FILE", help="Tokens and whose they are. Default: HANDRAIL_KEYS.")
]
MaxBody = Annotated[int, Option(min=1, metavar="BYTES", help="A larger body gets 413.")]


def serve(
    flows: FlowFiles,
    host: Host = LOOPBACK,
    port: Port = 8000,
    keys: Keys = None,
    max_body: MaxBody = MAX_BODY_BYTES,
    max_runs: Annotated[int, Option(min=1, metavar="N", help="Runs at once. More get 429.")] = MAX_RUNS,
    per_tenant: Annotated[
        int | None,
        Option(min=1, metavar="N", help="One tenant's runs at once. Default: most of what the others leave."),
    ] = None,
    browse: Annotated[bool, Option("--open", help="Open the console in a browser.")] = False,
    db: Db = None,
) -> None:
    """Serve flows over HTTP: LangServe endpoints, the task API and the console."""
    with reported():
        ready = _ready(flows, db)
        with needs_extra("server", "`serve`"):
            from handrail.server.app import create_app
            from handrail.server.app_state import AppState
            from handrail.server.listening import listen
        tokens, made = _tokens(ready, keys)

        def announce(url: str, is_exposed: bool) -> None:
            link = f"{url}/?token={made}" if made else f"{url}/"
            _announce(
                f"Console: {link}",
                is_exposed,
                *(f"LangServe: {url}/{flow.name}/playground/" for flow in ready),
            )
            if browse:
                threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()  # it may block

        listen(create_app(AppState(ready, max_runs, per_tenant), tokens, max_body), host, port, announce)


def mcp(
    flow: FlowFile,
    http: Annotated[bool, Option("--http", help="Serve streamable HTTP at /mcp, in place of stdio.")] = False,
    host: Host = LOOPBACK,
    port: Port = 8001,
    keys: Keys = None,
    tenant: Tenant = None,
    user: User = None,
    permission: Permissions = None,
    claim: Claims = None,
    db: Db = None,
) -> None:
    """Offer a flow's tools, and the flow itself, as an MCP server."""
    with reported():
        if http and (tenant or user or permission or claim):
            raise InputError("over HTTP, tokens say who is calling; give tenants and permissions in --keys")
        if keys and not http:
            raise InputError("--keys is for --http; on stdio, name the user with --user and --permission")
        if not http:
            # Standard output is the protocol's. What a tool or its child process prints must not get in.
            protocol = os.fdopen(os.dup(1), "w", encoding="utf-8")
            os.dup2(2, 1)
        (ready,) = _ready([flow], db)
        with needs_extra("server", "`mcp`"):
            from handrail.server import mcp as server
            from handrail.server.listening import listen
            from handrail.server.middleware import by_token
        if not http:
            asyncio.run(server.serve_stdio(ready, identity_of(tenant, user, permission, claim), protocol))
            return
        tokens, made = _tokens([ready], keys)

        def announce(url: str, is_exposed: bool) -> None:
            _announce(f"MCP: {url}/mcp", is_exposed, *([f"Token: {made}"] if made else []))

        listen(server.http_app(ready, by_token(tokens), MAX_BODY_BYTES), host, port, announce)


def _ready(paths: list[str], db: str | None) -> list["Flow"]:
    set_up_logging(logging.INFO)
    compiled = list(map(compiled_flow, paths))
    from handrail.runtime.flow import Flow

    flows = [Flow(each, db) for each in compiled]
    flows[0].services.database.read_now(lambda tx: None)  # so that a wrong URL is named before serving
    return flows


def _tokens(flows: list["Flow"], keys: str | None) -> tuple["Tokens", str | None]:
    """With the operator's token, if none was set and one had to be made."""
    from handrail.server.access import operator_of
    from handrail.server.tokens import Tokens, fingerprint

    operator = operator_of(flow.services.deployed for flow in flows)
    if tokens := Tokens.from_environment(operator, keys):
        return tokens, None
    made = secrets.token_urlsafe(24)
    return Tokens({fingerprint(made): operator}), made


def _announce(first: str, is_exposed: bool, *more: str) -> None:
    if is_exposed:
        print("warning: other machines can reach this server, which has no TLS of its own", file=sys.stderr)
    print(first, *more, sep="\n", flush=True)
