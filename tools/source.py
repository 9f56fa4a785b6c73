"""A place that has tools of its own, which are only known once it is asked, such as an MCP server."""

from collections.abc import Mapping
from typing import Any, Protocol

from handrail.tools.tool import Rules, Tool


class Source(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_per_tenant(self) -> bool:
        """Whether tenants may be offered different tools."""

    async def listing(self, tenant: str, fresh: bool = False) -> Mapping[str, Any]:
        """Its own description of each tool, by its own name. Raises Unavailable."""

    def tool(self, full_name: str, listed: Any, rules: Rules, description: str | None) -> Tool: ...

    async def close(self) -> None: ...
