"""`check --connect`: swap each MCP tool for what its server really offers, so every check applies to it."""

from collections.abc import Iterator

from handrail.compiler.draft import Draft
from handrail.compiler.language.schema import ServerEntry
from handrail.core.environment import require
from handrail.core.errors import ConfigError
from handrail.core.identity import DEFAULT_TENANT
from handrail.core.loops import run_sync
from handrail.core.text import suggest
from handrail.tools.registry import RemoteTool
from handrail.tools.servers import Server
from handrail.tools.tool import Unavailable


def connect_tools(draft: Draft) -> None:
    for entry in draft.flow.mcp:
        if server := draft.services.servers.get(entry.name):
            run_sync(_connect(draft, server, entry))


async def _connect(draft: Draft, server: Server, entry: ServerEntry) -> None:
    registry, tenant = draft.tools.registry, next(iter(server.tenant_headers), DEFAULT_TENANT)
    try:
        require(server.settings(tenant))
        listed = await server.listing(tenant)
    except (ConfigError, Unavailable) as error:
        draft.report.add(
            entry.name, "server-unreachable", str(error), "start the server, or check without --connect"
        )
        return
    finally:
        await server.close()
    for tool, declared_as in list(_remote_tools(draft, server, list(listed))):
        declaration = draft.tools.entries[declared_as]
        if remote := listed.get(tool.remote_name):
            registry.tools[tool.full_name] = server.tool(tool.full_name, remote, tool.rules, tool.description)
        else:
            message = f"the server '{server.name}' has no tool '{tool.remote_name}'"
            draft.report.add(
                declaration.mcp or declaration.name,
                "unknown-tool",
                message,
                suggest(tool.remote_name, listed, "it has"),
            )
            draft.file.lose("tool", declared_as)
    registry.wildcards = [wildcard for wildcard in registry.wildcards if wildcard.server is not server]


def _remote_tools(draft: Draft, server: Server, listed: list[str]) -> Iterator[tuple[RemoteTool, str]]:
    registry = draft.tools.registry
    for name, tool in registry.tools.items():
        if isinstance(tool, RemoteTool) and tool.server is server:
            yield tool, name
    for wildcard in registry.wildcards:
        if wildcard.server is server:
            if not any(name.startswith(wildcard.remote_name[:-1]) for name in listed):
                yield wildcard, wildcard.full_name
            for name in registry.matches(wildcard, listed):
                if isinstance(match := registry.declared(name), RemoteTool):
                    yield match, wildcard.full_name
