"""The `studio` command, which sets up `langgraph dev` and becomes it."""

import json
import os
import socket
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from handrail.cli.options import (
    Claims,
    Db,
    FlowFiles,
    Permissions,
    Tenant,
    User,
    compiled_flow,
    identity_of,
)
from handrail.cli.reporting import reported
from handrail.cli.serving import LOOPBACK, Port
from handrail.core.errors import InputError, needs_extra

STUDIO_ORIGIN = "https://smith.langchain.com"


def studio(
    flows: FlowFiles,
    port: Port = 2024,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print Studio's address.")] = False,
    tenant: Tenant = None,
    user: User = None,
    permission: Permissions = None,
    claim: Claims = None,
    db: Db = None,
) -> None:
    """Debug flows in LangGraph Studio. Runs act as the user that you name here."""
    with reported():
        identity, plans = identity_of(tenant, user, permission, claim), list(map(compiled_flow, flows))
        with needs_extra("studio", "`studio`"):
            import_module("langgraph_api")
        if len({each.plan.name for each in plans}) < len(plans):
            raise InputError("two of the flows have the same name")
        folder = Path(".handrail", "studio").absolute()
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(exist_ok=True)
        who = vars(identity) | {"permissions": sorted(identity.permissions)}
        graphs = [
            f"graph_{n} = handrail.studio_graph({each.text.path!r}, **{who!r})\n"
            for n, each in enumerate(plans)
        ]
        (folder / "graphs.py").write_text("import handrail\n\n" + "".join(graphs), "utf-8")
        settings: dict[str, Any] = {
            "dependencies": ["."],
            "graphs": {
                each.plan.name: {
                    "path": f"{folder / 'graphs.py'}:graph_{n}",
                    "description": each.plan.description,
                }
                for n, each in enumerate(plans)
            },
            # The server has no sign-in, and by default lets any web page call it.
            "http": {
                "cors": {
                    "allow_origins": [STUDIO_ORIGIN],
                    "allow_methods": ["*"],
                    "allow_headers": ["*"],
                    "allow_credentials": True,
                }
            },
        }
        (folder / "langgraph.json").write_text(json.dumps(settings, indent=2), "utf-8")
    if not port:  # given 0, it would not say which port it took
        with socket.create_server((LOOPBACK, 0)) as free:
            port = free.getsockname()[1]
    options = [
        "--config",
        str(folder / "langgraph.json"),
        "--port",
        str(port),
        *["--no-browser"] * no_browser,
    ]
    environment = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", **os.environ, **({"HANDRAIL_DB": db} if db else {})}
    os.execve(sys.executable, [sys.executable, "-m", "langgraph_cli", "dev", *options], environment)
