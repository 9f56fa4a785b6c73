"""SIGKILL around every commit and effect of the refund flow, and at random. `make crash-test` runs it all."""

import json
import os
import socket
import subprocess
import sys

import pytest
from support.project import SUPPORT

IS_FULL = bool(os.environ.get("HANDRAIL_FULL_CRASH_TEST"))
SERVE_CARRIER = """
import carrier_server, socket, sys, uvicorn
carrier_server.server.settings.stateless_http = True
config = uvicorn.Config(carrier_server.server.streamable_http_app(), log_level="critical")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""


def share_one_carrier(project):
    """Starting the MCP server anew would take most of each trial, and most of its random moments."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SERVE_CARRIER, str(listener.fileno())]
        server = project.enter_context(
            subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL)
        )
        project.callback(server.kill)
        url = f'url: "http://127.0.0.1:{listener.getsockname()[1]}/mcp"'
    project.write(
        "flow.yaml",
        (project.folder / "flow.yaml").read_text().replace("command: python, args: [carrier_server.py]", url),
    )


@pytest.mark.timeout(3000 if IS_FULL else 300)
@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize(("order", "seed"), [("A-1001", 1), ("A-1002", 2)])
def test_no_write_is_made_twice_or_lost(project, order, seed, idempotent):
    project.example("refund")
    share_one_carrier(project)
    extent = (
        {"first": 0, "every": 1, "random": 100}
        if IS_FULL
        else {"first": seed + 2 * idempotent, "every": 4, "random": 4}
    )
    options = json.dumps({"order": order, "idempotent": idempotent, "seed": seed, **extent})
    output = subprocess.check_output([sys.executable, SUPPORT / "crash_trials.py", options])
    trials = [json.loads(line) for line in output.splitlines()]
    for trial in trials:
        assert trial["status"] == "completed", trial
        assert trial["effects"] == ["payment.refund", "customer.notify", "ticket.close"], trial
        assert set(trial["asked"]) <= ({"approval"} if idempotent else {"approval", "outcome_unknown"}), trial
    killed, asked = (
        sum(trial["was_killed"] for trial in trials),
        sum("outcome_unknown" in trial["asked"] for trial in trials),
    )
    print(f"{order}, idempotent={idempotent}: {len(trials)} trials, {killed} killed, {asked} asked a person")
    assert killed >= len(trials) * 0.7 and (idempotent or asked)
