"""A model endpoint that sends exactly the bytes that it is given, one reply per request."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


class Raw(NamedTuple):
    body: Any
    """Text is a stream of events. Anything else goes as JSON."""
    status: int = 200
    headers: tuple = ()
    then: str = "end"
    """Or `drop` the connection, or `stall`."""


def stream(*deltas, finish="stop", done=True, **more):
    chunks = [{"choices": [{"index": 0, "delta": delta}], **more} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}] if finish else []
    return "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks) + "data: [DONE]\r\n\r\n" * done


def whole(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


class RawModel(ThreadingHTTPServer):
    """The last reply repeats."""

    def __init__(self, project, *replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.play(*replies)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        project.enter_context(self)
        project.callback(self.shutdown)

    def play(self, *replies):
        self.replies, self.requests = [each if isinstance(each, Raw) else Raw(each) for each in replies], []


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        model.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        reply = model.replies[min(len(model.requests), len(model.replies)) - 1]
        is_stream = isinstance(reply.body, str)
        body = (reply.body if is_stream else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        kind = "text/event-stream" if is_stream else "application/json"
        for header in [
            ("Content-Type", kind),
            ("Content-Length", len(body) + (reply.then != "end")),
            *reply.headers,
        ]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
        time.sleep(5 * (reply.then == "stall"))

    def log_message(self, *arguments):
        pass
