"""A flow as an MCP server: its tools through the gate, and the flow itself as one more."""

import asyncio
import json
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from io import TextIOWrapper
from typing import IO, Any, cast

import anyio
from mcp import types
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from handrail.core.data import RESULT_DECODER, TooManyDigits, digest, encodable, from_json, plain, to_json
from handrail.core.errors import BusyError, HandrailError, InputError
from handrail.core.identity import Identity
from handrail.core.risk import Risk
from handrail.core.runs import Request
from handrail.core.shares import Shares
from handrail.core.text import listing
from handrail.nodes.toolbox import wire_names_of
from handrail.runtime.flow import Flow
from handrail.runtime.tool_session import MCP_NODE, ToolSession
from handrail.server.limits import MAX_RUNS
from handrail.server.middleware import AuthMiddleware, Identify, caller
from handrail.server.responses import explain, response_for
from handrail.tools.call import Outcome
from handrail.tools.schemas import as_parameters
from handrail.tools.tool import Tool, failed


@dataclass
class _Seat:
    """One of a tenant's share of the sessions. The request that opens a session hands it on to that."""

    give_back: Callable[[], None]
    is_taken: bool = False


_seat: ContextVar[_Seat | None] = ContextVar("seat", default=None)


def _server(flow: Flow, local_user: Identity | None) -> Server[Any, Any]:
    @asynccontextmanager
    async def session(server: Any) -> AsyncIterator[list[ToolSession]]:
        """Empty until the first request, which says who is calling."""
        opened: list[ToolSession] = []
        if seat := _seat.get():
            seat.is_taken = True
        try:
            yield opened
        finally:
            if seat:
                seat.give_back()
            with anyio.CancelScope(shield=True):
                for each in opened:
                    await each.close()

    server: Server[Any, Any] = Server(
        flow.name, version("handrail"), flow.description or None, lifespan=session
    )

    async def offered() -> tuple[ToolSession, dict[Tool, str]]:
        context = server.request_context
        if not (opened := context.lifespan_context):
            opened.append(
                ToolSession(flow.services, local_user or cast(Any, context.request).scope["identity"])
            )
        return opened[0], wire_names_of(await opened[0].tools())

    async def list_tools(request: types.ListToolsRequest) -> types.ServerResult:
        tools = [_described(tool, name) for tool, name in (await offered())[1].items()]
        return types.ServerResult(types.ListToolsResult(tools=tools))

    async def call_tool(request: types.CallToolRequest) -> types.ServerResult:
        (session, names), wanted = await offered(), request.params.name
        tool = next((tool for tool, name in names.items() if wanted in (name, tool.name)), None)
        try:
            if tool is None:
                raise InputError(
                    f"You have no tool named {wanted[:100]!r}; your tools are: {listing(names.values())}."
                )
            # Shielded, so that a write is recorded even if the client stops waiting for it.
            outcome = await asyncio.shield(session.call(tool, _arguments(request)))
        except HandrailError as error:
            outcome = Outcome(failed(explain(error)[1]), None, "failed")
        return types.ServerResult(_waiting(outcome) if isinstance(outcome, list) else _finished(outcome))

    # Not the SDK's decorators, which keep one list of tools for all users.
    server.request_handlers |= {types.ListToolsRequest: list_tools, types.CallToolRequest: call_tool}
    return server


def _arguments(request: types.CallToolRequest) -> Any:
    try:
        return plain(request.params.arguments or {}, exact=True)
    except ValueError as error:
        raise InputError(f"The arguments cannot be read: {error}.") from None


def _described(tool: Tool, name: str) -> types.Tool:
    rules = tool.rules
    hints = types.ToolAnnotations(
        readOnlyHint=not rules.writes,
        destructiveHint=rules.risk is Risk.WRITE_IRREVERSIBLE,
        idempotentHint=not rules.writes or not rules.repeatable,
    )
    schema = as_parameters(tool.arguments.schema)
    return types.Tool(
        name=name, title=tool.name, description=tool.description, inputSchema=schema, annotations=hints
    )


def _finished(outcome: Outcome) -> types.CallToolResult:
    """The client is a model's, so it gets only what `fields`, `summarize` and `max_chars` let a model see."""
    return _result(outcome.text, is_error=not outcome.result["success"])


def _waiting(pending: list[Request]) -> types.CallToolResult:
    needs = "; ".join(f"{each.kind.replace('_', ' ')} request {each.id}: {each.reason}" for each in pending)
    state = (
        "It did not run"
        if all(each.kind == "approval" and each.node == MCP_NODE for each in pending)
        else "It has stopped"
    )
    error = f"{state}, because it needs a person ({needs}). Once they have decided, make the same call again."
    return _result(to_json(failed(error) | {"pending": [each.as_data() for each in pending]}), is_error=True)


def _result(text: str, is_error: bool) -> types.CallToolResult:
    text, whole = encodable(text), None
    with suppress(ValueError):  # it was cut to max_chars
        whole = json.loads(text)
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)], structuredContent=whole, isError=is_error
    )


async def _without_rounding(lines: AsyncIterable[str]) -> AsyncIterator[str]:
    """The library would read a long number as a float. As text it reaches a Decimal whole, or is refused."""
    async for line in lines:
        try:
            from_json(line)
        except TooManyDigits:
            with suppress(ValueError):
                line = json.dumps(from_json(line, RESULT_DECODER))
        except ValueError:
            pass  # the library answers that
        yield line


async def serve_stdio(flow: Flow, identity: Identity, output: IO[str]) -> None:
    server = _server(flow, identity)
    lines = cast(Any, _without_rounding(anyio.wrap_file(TextIOWrapper(sys.stdin.buffer, "utf-8", "replace"))))
    async with flow, stdio_server(lines, anyio.wrap_file(output)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Endpoint:
    def __init__(self, sessions: StreamableHTTPSessionManager) -> None:
        self._sessions, self._shares = sessions, Shares(MAX_RUNS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The SDK keeps a session to the `user` who opened it. With other permissions, that is another."""
        identity = caller.get()
        owner = AuthenticatedUser(AccessToken(token="", client_id=digest(identity.as_data()), scopes=[]))
        scope = {**scope, "user": owner, "identity": identity}
        if "mcp-session-id" in Headers(scope=scope):
            return await self._sessions.handle_request(scope, receive, send)
        if self._shares.room(identity.tenant) < 1:
            busy = BusyError(
                f"your tenant has {self._shares.limit(identity.tenant)} sessions open; close one first"
            )
            return await response_for(busy)(scope, receive, send)
        self._shares.take(identity.tenant)
        earlier = _seat.set(seat := _Seat(cache(lambda: self._shares.give_back(identity.tenant))))
        try:
            return await self._sessions.handle_request(scope, receive, send)
        finally:
            _seat.reset(earlier)
            if not seat.is_taken:
                seat.give_back()


def http_app(flow: Flow, identify: Identify, max_body: int) -> Starlette:
    sessions = StreamableHTTPSessionManager(_server(flow, None), max_sessions=MAX_RUNS)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with flow, sessions.run():
            yield

    app = Starlette(routes=[Route("/mcp", _Endpoint(sessions))], lifespan=lifespan)
    app.add_middleware(AuthMiddleware, identify, max_body)
    return app
