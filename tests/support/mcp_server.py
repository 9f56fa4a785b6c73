"""A real MCP server: `mcp_server.py stdio`, or `mcp_server.py sse|http FD` on a listening socket."""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import types
from mcp.server.fastmcp import Context, FastMCP, Image
from pydantic import BaseModel

PAGE = 3
server = FastMCP("bank", log_level="CRITICAL")
READ = types.ToolAnnotations(readOnlyHint=True)


def record(name, /, **args):
    with Path("effects.jsonl").open("a") as effects:
        effects.write(json.dumps([name, args]) + "\n")


class Address(BaseModel):
    city: str
    floor: int = 0


@server.tool(annotations=READ)
def whoami(ctx: Context) -> dict[str, object]:
    request = ctx.request_context
    return {
        "pid": os.getpid(),
        "meta": request.meta.model_dump(exclude_none=True),
        "key": request.request.headers.get("x-key") if request.request else None,
        "env": {name: value for name, value in os.environ.items() if name.startswith("BANK_")},
    }


@server.tool()
async def pay(amount: float, ctx: Context, linger: float = 0) -> dict[str, float]:
    record("pay", amount=amount, pid=os.getpid(), key=ctx.request_context.meta.idempotency_key)
    if amount == 13:
        raise ValueError("card declined")
    await asyncio.sleep(linger)
    return {"paid": amount}


@server.tool(annotations=types.ToolAnnotations(destructiveHint=False))
def ship(to: Address, config: str = "", runtime: str = "") -> str:
    return f"{to.city}/{to.floor}/{config}/{runtime}"


@server.tool(annotations=READ, structured_output=False)
def json_text() -> str:
    return '{"fee": 7}'


@server.tool(annotations=READ, structured_output=False)
def picture():
    return ["a receipt", Image(data=b"\x89PNG" * 100, format="png")]


@server.tool(annotations=READ)
def broken() -> str:
    raise ValueError("no such account")


@server.tool(annotations=READ)
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown", annotations=READ)
    await ctx.session.send_tool_list_changed()
    return "grew"


@server._mcp_server.list_tools()
async def in_pages(request: types.ListToolsRequest) -> types.ListToolsResult:
    tools = await server.list_tools()
    if request is None:  # the SDK filling its own cache
        return types.ListToolsResult(tools=tools)
    first = int(request.params.cursor) if request.params and request.params.cursor else 0
    return types.ListToolsResult(
        tools=tools[first : first + PAGE], nextCursor=str(first + PAGE) if first + PAGE < len(tools) else None
    )


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        server.run()
    else:
        app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run(
            [socket.socket(fileno=int(sys.argv[2]))]
        )
