"""MCP sessions that stay open and come back. The only module that knows the adapter and the protocol."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

import anyio
from langchain_mcp_adapters.sessions import create_session
from mcp import ClientSession, McpError, types

from handrail.core.data import RESULT_DECODER, from_json, to_json
from handrail.core.environment import expand
from handrail.core.errors import ToolError
from handrail.core.identity import Identity, ToolContext
from handrail.core.loop_resource import LoopResource
from handrail.core.risk import Risk
from handrail.core.text import shorten
from handrail.tools.mcp_settings import ServerSettings
from handrail.tools.tool import Crashed, Rules, Tool, Unavailable
from handrail.tools.validation import SchemaShape

T = TypeVar("T")
WATCH_SECONDS = 1
MAX_PAGES = 1000
# A silent stream is not a dead one. Calls have their own timeouts, and pings find a dead server.
STREAM_SILENCE_SECONDS = 24 * 3600


class _Lost(Exception):
    pass


@dataclass(eq=False)
class _Link:
    """One open session."""

    lost: "asyncio.Future[None]"
    session: ClientSession = field(init=False)
    tools: dict[str, types.Tool] | None = None
    calls_in_flight: int = 0

    def lose(self) -> None:
        if not self.lost.done():
            self.lost.set_result(None)

    async def on_message(self, message: Any) -> None:
        if isinstance(getattr(message, "root", None), types.ToolListChangedNotification):
            self.tools = None

    async def ask(self, request: Awaitable[T]) -> T:
        """A request to a dead HTTP server is never answered, so wait for the loss as well."""
        answer = asyncio.ensure_future(request)
        try:
            await asyncio.wait([answer, cast(Any, self.lost)], return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                return answer.result()
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):
            pass
        except McpError as error:
            # 32600 is how the client reports that a restarted server has forgotten the session.
            if error.error.code not in (types.CONNECTION_CLOSED, 32600):
                raise
        finally:
            answer.cancel()
        self.lose()
        raise _Lost

    async def ping(self) -> None:
        with suppress(McpError):  # a refusal is a sign of life too
            await self.ask(self.session.send_ping())


class Client:
    def __init__(self, server: ServerSettings) -> None:
        self._server = server
        self._links: dict[str | None, LoopResource[_Link]] = {}

    async def close(self) -> None:
        await asyncio.gather(*(kept.close() for kept in self._links.values()))

    async def tools(self, tenant: str, fresh: bool = False) -> dict[str, types.Tool]:
        link = await self._link(tenant, verify=fresh)
        if link.tools is not None and not fresh:
            return link.tools
        try:
            async with asyncio.timeout(self._server.connect_timeout):
                listed = await self._list(link)
        except (TimeoutError, McpError, _Lost) as error:
            raise Unavailable(f"the MCP server '{self._server.name}' did not list its tools") from error
        link.tools = listed
        return listed

    async def _list(self, link: _Link) -> dict[str, types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(MAX_PAGES):
            params = types.PaginatedRequestParams(cursor=cursor) if cursor else None
            page = await link.ask(link.session.list_tools(params=params))
            tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.nextCursor):
                return tools
        raise Unavailable(f"the MCP server '{self._server.name}' lists more than {MAX_PAGES} pages of tools")

    def tool(self, full_name: str, remote: types.Tool, rules: Rules, description: str | None) -> Tool:
        rules = replace(rules, risk=rules.risk or _annotated_risk(remote.annotations))
        return Tool(
            full_name,
            f"mcp {self._server.name}/{remote.name}",
            description or remote.description or "",
            SchemaShape(remote.inputSchema),
            rules,
            partial(self._call, remote, rules),
            returns=None if _wraps_result(remote) else remote.outputSchema,
            reach=self._reach,
        )

    async def _reach(self, identity: Identity) -> None:
        await self._link(identity.tenant, verify=True)

    async def _call(
        self, remote: types.Tool, rules: Rules, args: dict[str, Any], context: ToolContext
    ) -> Any:
        try:
            to_json(args).encode()
        except UnicodeError:  # the client would fail while sending it, which looks like a lost connection
            raise ToolError("It was not run, because its arguments hold half of a character.") from None
        link = await self._link(context.tenant)
        meta = {"idempotency_key": context.idempotency_key}
        if self._server.identity:
            meta |= {"tenant": context.tenant, "user": context.user}
        watch = asyncio.create_task(self._watch(link))
        link.calls_in_flight += 1
        try:
            result = await link.ask(link.session.call_tool(remote.name, args, meta=meta))
        except _Lost:
            raise Crashed(f"the connection to the MCP server '{self._server.name}' was lost") from None
        finally:
            link.calls_in_flight -= 1
            watch.cancel()
        if not result.isError:
            return _data(remote, result)
        message = "\n".join(part.text for part in result.content if part.type == "text") or "the tool failed"
        if rules.writes and not rules.clean_errors:
            raise Crashed(f"the MCP server answered with an error: {shorten(message, 500)}")
        raise ToolError(message)

    async def _watch(self, link: _Link) -> None:
        """Only a failed send tells an HTTP client that its server has died."""
        with suppress(_Lost):
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(link.ping(), WATCH_SECONDS)

    async def _link(self, tenant: str, verify: bool = False) -> _Link:
        """With `verify`, a session that died while idle is replaced now, before anything is sent on it."""
        key = tenant if self._server.tenant_headers else None
        if key is not None and key not in self._server.tenant_headers:
            raise Unavailable(f"the MCP server '{self._server.name}' has no tenant_headers for '{tenant}'")
        if key not in self._links:
            self._links[key] = LoopResource(partial(self._connect, tenant))
        kept = self._links[key]
        try:
            link = await kept.get()
            if link.lost.done() or (verify and not await self._answers(link)):
                await kept.close(only=link)
                link = await kept.get()
        except Exception as error:
            raise Unavailable(
                f"cannot connect to the MCP server '{self._server.name}': {_cause(error)}"
            ) from error
        return link

    async def _answers(self, link: _Link) -> bool:
        try:
            await asyncio.wait_for(link.ping(), self._server.connect_timeout)
        except TimeoutError:
            return link.calls_in_flight > 0  # it is busy, and closing would cut those calls off
        except _Lost:
            return False
        return True

    @asynccontextmanager
    async def _connect(self, tenant: str) -> AsyncIterator[_Link]:
        link = _Link(asyncio.get_running_loop().create_future())
        connection = self._connection(tenant) | {"session_kwargs": {"message_handler": link.on_message}}
        try:
            # anyio's timeout, because the transports clean up properly only under anyio's cancellation.
            with anyio.fail_after(self._server.connect_timeout) as opening:
                async with create_session(cast(Any, connection)) as link.session:
                    await link.session.initialize()
                    opening.deadline = float("inf")
                    try:
                        yield link
                    finally:
                        link.lose()
        finally:
            link.lose()

    def _connection(self, tenant: str) -> dict[str, Any]:
        server = self._server
        if server.transport == "stdio":
            command = expand(server.command)
            return {
                "transport": "stdio",
                "command": sys.executable if command == "python" else command,
                "args": [expand(argument) for argument in server.args],
                "env": {name: expand(value) for name, value in server.env.items()},
                "cwd": server.folder,
            }
        headers = server.headers | server.tenant_headers.get(tenant, {})
        return {
            "transport": server.transport,
            "url": expand(server.url),
            "headers": {name: expand(value) for name, value in headers.items()},
            "sse_read_timeout": STREAM_SILENCE_SECONDS,
        }


def _cause(error: BaseException) -> str:
    """Never the exception's own text, which may hold a URL or a command with a secret in it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer within its connect_timeout"
    if isinstance(error, McpError | anyio.BrokenResourceError):
        return "it closed the connection, or is no MCP server"
    if isinstance(error, FileNotFoundError):
        return "its command was not found"
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"it answered HTTP {status}"
    return "nothing answers at its URL" if type(error).__name__ == "ConnectError" else type(error).__name__


def _annotated_risk(hints: types.ToolAnnotations | None) -> Risk:
    if hints and hints.readOnlyHint:
        return Risk.READ_ONLY
    return Risk.WRITE_REVERSIBLE if hints and hints.destructiveHint is False else Risk.WRITE_IRREVERSIBLE


def _wraps_result(remote: types.Tool) -> bool:
    """The Python SDKs put a result that is not an object into {"result": ...}."""
    schema = remote.outputSchema or {}
    by_sdk = schema.get("x-fastmcp-wrap-result") or str(schema.get("title")).endswith("Output")
    return bool(by_sdk) and list(schema.get("properties", {})) == ["result"]


def _data(remote: types.Tool, result: types.CallToolResult) -> Any:
    parts = [_part(part) for part in result.content]
    if (structured := result.structuredContent) is not None:
        data = structured.get("result") if _wraps_result(remote) else structured
        # The library reads its numbers as floats. The same JSON in the text keeps every digit.
        with suppress(ValueError):
            if (
                len(parts) == 1
                and (text := result.content[0]).type == "text"
                and json.loads(text.text) == data
            ):
                return from_json(text.text, RESULT_DECODER)
        return data
    return parts[0] if len(parts) == 1 else parts or None


def _part(part: types.ContentBlock) -> Any:
    if part.type != "text":
        return part.model_dump(mode="json", exclude_none=True, by_alias=True)
    if part.text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(part.text, RESULT_DECODER)
    return part.text
