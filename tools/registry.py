"""One flow's logical tool names, over functions, MCP servers, composite flows and built-ins."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from handrail.core.data import digest
from handrail.core.identity import Identity
from handrail.core.text import suggest
from handrail.tools.source import Source
from handrail.tools.tool import Rules, Tool, Unavailable, logical_name

Bindings = dict[str, str]
"""For one run: the full name that each versioned or wildcard-matched name stands for."""


@dataclass(frozen=True, eq=False)
class RemoteTool:
    """A tool on an MCP server, or with a `*` at the end of both names, all that match."""

    full_name: str
    server: Source
    remote_name: str
    rules: Rules
    description: str | None = None

    @property
    def source(self) -> str:
        return f"mcp {self.server.name}/{self.remote_name}"


@dataclass
class Registry:
    tools: dict[str, Tool | RemoteTool] = field(default_factory=dict)
    """By full name."""
    wildcards: list[RemoteTool] = field(default_factory=list)
    defaults: dict[str, str] = field(default_factory=dict)
    """The default version of each tool that has versions."""
    rollouts: defaultdict[str, list[tuple[str, float]]] = field(default_factory=lambda: defaultdict(list))
    _built: dict[tuple[str, str], tuple[Any, Tool]] = field(default_factory=dict)

    def entries(self) -> list[Tool | RemoteTool]:
        return [*self.tools.values(), *self.wildcards]

    def declared(self, full_name: str) -> Tool | RemoteTool | None:
        """What the flow says of a name, without asking any server."""
        full_name = self.defaults.get(full_name, full_name)
        if full_name in self.tools:
            return self.tools[full_name]
        if (entry := self.wildcard_for(full_name)) is None:
            return None
        remote_name = entry.remote_name[:-1] + full_name[len(entry.full_name) - 1 :]
        return RemoteTool(full_name, entry.server, remote_name, entry.rules)

    def wildcard_for(self, name: str) -> RemoteTool | None:
        matches = [
            entry
            for entry in self.wildcards
            if name and "@" not in name and name.startswith(entry.full_name[:-1])
        ]
        return max(matches, key=lambda match: len(match.full_name), default=None)

    def entry_name(self, tool: Tool | RemoteTool) -> str:
        """The name in the flow of the entry that a tool comes from: its own, or its wildcard's."""
        wildcard = None if tool.full_name in self.tools else self.wildcard_for(tool.full_name)
        return (wildcard or tool).full_name

    def names(self, bindings: Bindings | None = None) -> list[str]:
        return list(dict.fromkeys([*map(logical_name, self.tools), *(bindings or {})]))

    def expand(self, patterns: Iterable[str], bindings: Bindings | None = None) -> list[str]:
        found: list[str] = []
        for pattern in patterns:
            found += (
                [n for n in self.names(bindings) if fnmatchcase(n, pattern)] if "*" in pattern else [pattern]
            )
        # A named version stands in for the logical name that a pattern also matched.
        pinned = {logical_name(name) for name in found if "@" in name}
        return [name for name in dict.fromkeys(found) if name not in pinned]

    def reachable(self, pattern: str) -> list[Tool | RemoteTool]:
        """Every entry that a name or pattern may stand for in some run."""
        if "*" in pattern:
            stem = pattern.partition("*")[0]
            stems = [(entry, entry.full_name[:-1]) for entry in self.wildcards]
            named = [tool for name, tool in self.tools.items() if fnmatchcase(logical_name(name), pattern)]
            return [*named, *(entry for entry, own in stems if own.startswith(stem) or stem.startswith(own))]
        rolled_out = [self.tools[version] for version, _ in self.rollouts.get(pattern, ())]
        return [entry, *rolled_out] if (entry := self.declared(pattern)) else []

    async def bind(self, identity: Identity) -> Bindings:
        """Raises Unavailable if a server with a wildcard cannot be asked."""
        bindings = self.versions_for(identity)
        for entry in self.wildcards:
            listed = await entry.server.listing(identity.tenant, fresh=True)
            bindings = {name: name for name in self.matches(entry, listed)} | bindings
        return bindings

    def matches(self, wildcard: RemoteTool, remote_names: Iterable[str]) -> list[str]:
        # A tool that has an entry of its own must not get in again, under a wildcard's looser rules.
        taken = {tool.source for tool in self.tools.values()}
        stem, prefix = wildcard.remote_name[:-1], wildcard.full_name[:-1]
        return [
            prefix + name.removeprefix(stem)
            for name in remote_names
            if name.startswith(stem) and "@" not in name and f"mcp {wildcard.server.name}/{name}" not in taken
        ]

    def versions_for(self, identity: Identity) -> Bindings:
        return {name: self._version_for(name, identity) for name in self.defaults}

    def _version_for(self, name: str, identity: Identity) -> str:
        percentile = int(digest(identity.tenant, identity.user, name), 16) % 10_000 / 100
        for version, share in self.rollouts.get(name, ()):
            percentile -= share
            if percentile < 0:
                return version
        return self.defaults[name]

    async def find(self, name: str, tenant: str, bindings: Bindings | None = None) -> Tool:
        full_name = (bindings or {}).get(name, name)
        entry = self.declared(full_name)
        if entry is None:
            raise Unavailable(f"the tool {full_name} is no longer declared")
        if isinstance(entry, Tool):
            return entry
        listed = await entry.server.listing(tenant)
        if entry.remote_name not in listed:
            listed = await entry.server.listing(tenant, fresh=True)
        if (remote := listed.get(entry.remote_name)) is None:
            hint = suggest(entry.remote_name, listed, "it has")
            raise Unavailable(
                f"the MCP server '{entry.server.name}' has no tool '{entry.remote_name}'; {hint}"
            )
        key = entry.full_name, tenant if entry.server.is_per_tenant else ""
        if key not in self._built or self._built[key][0] is not remote:
            tool = entry.server.tool(entry.full_name, remote, entry.rules, entry.description)
            self._built[key] = remote, tool
        return self._built[key][1]
