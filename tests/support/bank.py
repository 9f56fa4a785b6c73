"""Starts `mcp_server.py` on any transport, and starts it again on the same port after a kill."""

import json
import socket
import subprocess
import sys

from support.project import SUPPORT

SERVER = SUPPORT / "mcp_server.py"


class Bank:
    def __init__(self, project, transport):
        self._project, self._transport, self._port = project, transport, 0
        self.start()

    def start(self):
        if self._transport != "stdio":
            with socket.create_server(("127.0.0.1", self._port)) as listener:
                self._port, fd = listener.getsockname()[1], listener.fileno()
                self.process = subprocess.Popen(
                    [sys.executable, SERVER, self._transport, str(fd)], pass_fds=[fd]
                )
            self._project.enter_context(self.process)
            self._project.callback(self.process.kill)

    def entry(self, name="bank", **keys):
        if self._transport == "stdio":
            return json.dumps({"name": name, "command": "python", "args": [str(SERVER), "stdio"], **keys})
        path = "sse" if self._transport == "sse" else "mcp"
        return json.dumps({"name": name, "url": f"http://127.0.0.1:{self._port}/{path}", **keys})
