"""What a flow says about an MCP server."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, eq=False)
class ServerSettings:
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
