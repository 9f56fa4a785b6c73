"""An MCP server as a source of tools. Connecting is left to `mcp_client`, which is slow to import."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from handrail.tools.mcp_settings import ServerSettings
from handrail.tools.tool import Rules, Tool

if TYPE_CHECKING:
    from handrail.tools.mcp_client import Client


class Server(ServerSettings):
    @property
    def is_per_tenant(self) -> bool:
        return bool(self.tenant_headers)

    async def listing(self, tenant: str, fresh: bool = False) -> Mapping[str, Any]:
        return await self._client.tools(tenant, fresh)

    def tool(self, full_name: str, listed: Any, rules: Rules, description: str | None) -> Tool:
        return self._client.tool(full_name, listed, rules, description)

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.close()

    @cached_property
    def _client(self) -> "Client":
        from handrail.tools.mcp_client import Client

        return Client(self)
