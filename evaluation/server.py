"""Serves a script as an OpenAI-compatible endpoint, on a free loopback port.

`python -m handrail.evaluation.server FILE` prints its URL, and serves a flow's scenario file or a list of
parts until it is stopped.
"""

import asyncio
import json
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from aiohttp import web

from handrail.core.loops import run_sync
from handrail.evaluation.script import ChatRequest, Rejected, Script, reply_to

MAX_REQUEST_BYTES = 100_000_000


class ScriptedServer:
    def __init__(self, script: Script, delay: float = 0, record: bool = True) -> None:
        self.script, self.delay, self.url = script, delay, ""
        self.requests: list[ChatRequest] = []
        self.headers: list[dict[str, str]] = []
        self._record = record
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_post("/v1/chat/completions", self._answer)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)

    def __enter__(self) -> Self:
        run_sync(self._start())
        return self

    def __exit__(self, *exception: object) -> None:
        run_sync(self._runner.cleanup())

    async def _start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _answer(self, http: web.Request) -> web.Response:
        request = await http.json()
        if self._record:
            self.requests.append(request)
            self.headers.append(dict(http.headers))
        try:
            turn = self.script.turn(request)
        except Rejected as rejection:
            turn = {"status": rejection.status, "say": str(rejection)}
        await asyncio.sleep(turn.get("delay", self.delay))
        if "status" in turn or "fail" in turn:
            error = {
                "error": {"message": turn.get("say") or turn.get("fail") or "the script says that this fails"}
            }
            return web.json_response(error, status=turn.get("status", 503), headers={"Retry-After-Ms": "10"})
        reply = reply_to(turn, request)
        ending = reply["choices"][0]
        message = ending.pop("message")
        sent, received = (http.content_length or 0) // 4, len(json.dumps(message)) // 4
        counts = reply["usage"] or {"prompt_tokens": sent, "completion_tokens": received}
        usage = turn.get("usage", counts | {"total_tokens": sum(counts.values())})
        head = {"id": "scripted", "created": 0, "model": request["model"]}
        if not request.get("stream"):
            body = {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": usage}
            return web.json_response(head | body)
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(message)
        ]
        chunks += [{"choices": [ending | {"delta": {}}]}, {"choices": [], "usage": usage}]
        events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        return web.Response(
            text="".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]),
            content_type="text/event-stream",
        )


def _deltas(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {key: value for key, value in message.items() if key not in ("content", "tool_calls")}
    yield from ({"content": word} for word in re.findall(r"\s*\S+|\s+", message.get("content") or ""))
    for index, call in enumerate(message.get("tool_calls") or ()):
        arguments = call["function"]["arguments"]
        middle = len(arguments) // 2
        yield {
            "tool_calls": [
                call | {"index": index, "function": call["function"] | {"arguments": arguments[:middle]}}
            ]
        }
        yield {"tool_calls": [{"index": index, "function": {"arguments": arguments[middle:]}}]}


if __name__ == "__main__":
    with ScriptedServer(Script.load(sys.argv[1]), record=False) as server, suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        threading.Event().wait()
