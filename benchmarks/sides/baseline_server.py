"""The baseline under LangServe's `add_routes`. It prints its URL."""

import asyncio
import socket
import sys

import uvicorn
import uvloop
from fastapi import FastAPI
from job import Job
from langserve import add_routes
from pydantic import BaseModel
from sides import baseline


class Messages(BaseModel):
    messages: list


async def main(database: str) -> None:
    async with baseline.compiled(Job("baseline", 0, database=database)) as graph:
        app, bound = FastAPI(), socket.create_server(("127.0.0.1", 0), backlog=2048)
        add_routes(
            app,
            graph.bind(durability="sync"),
            path="/reference",
            input_type=Messages,
            output_type=Messages,
            per_req_config_modifier=lambda config, request: config | baseline.new_thread(),
        )
        print(f"http://127.0.0.1:{bound.getsockname()[1]}", flush=True)
        await uvicorn.Server(uvicorn.Config(app, log_level="error")).serve([bound])


with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:  # as uvicorn.run, and so Handrail, does
    runner.run(main(sys.argv[1]))
