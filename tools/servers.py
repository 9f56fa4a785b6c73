"""What a flow says about an MCP server. Connecting is left to `mcp_client`, which is slow to import."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handrail.tools.mcp_client import Client


@dataclass(frozen=True, eq=False)
class Server:
    """Texts still hold their `${VAR}`s."""

    name: str
    folder: Path
    transport: str
    connect_timeout: float
    identity: bool = False
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    tenant_headers: dict[str, dict[str, str]] = field(default_factory=dict)
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)

    def settings(self, tenant: str) -> list[str]:
        headers = self.headers | self.tenant_headers.get(tenant, {})
        return [self.url, self.command, *self.args, *self.env.values(), *headers.values()]

    @cached_property
    def client(self) -> "Client":
        from handrail.tools.mcp_client import Client

        return Client(self)

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.close()
