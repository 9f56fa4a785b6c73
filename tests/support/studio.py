"""A real `langgraph dev` process, with a client for it."""

import os
import signal
import socket
import subprocess
from contextlib import suppress

import httpx
from langgraph_sdk import get_sync_client

from support.project import wait_until


def dev_server(project, *command):
    with socket.create_server(("127.0.0.1", 0)) as free:  # it does not say which port 0 has become
        port = free.getsockname()[1]
    quiet = {
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    log = project.folder.parent / f"{project.folder.name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--no-browser", "--port", str(port)],
            env=os.environ | quiet,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    project.enter_context(process)
    project.callback(os.killpg, process.pid, signal.SIGKILL)

    def is_up():
        assert process.poll() is None and "startup failed" not in log.read_text(), log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/ok", verify=False).is_success

    wait_until(is_up, 120)
    return get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None), f"http://127.0.0.1:{port}"
