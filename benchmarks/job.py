"""What one measurement asks of a side. It needs nothing but YAML, so the peers' environment can import it."""

import json
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

REFERENCE = Path(__file__).parent / "reference"
REQUEST = "The kettle leaks. I would like my money back for order A1."
ANSWER = "The refund is paid and the ticket is closed."
HAND_OVERS = {"triage": "need_refund", "cashier": "refunded"}
"""The status on which an agent hands over to the next."""
MCP_SERVER = {"command": sys.executable, "args": [str(REFERENCE / "mcp_server.py")]}
sys.path.insert(0, str(REFERENCE))


@dataclass(frozen=True)
class Job:
    side: str
    runs: int
    at_once: int = 1
    warm_up: int = 20
    way: str = "async"
    """Or sync, stream, graph or langserve."""
    flow: str = "flow.yaml"
    mcp: str = ""
    """The tools are on a stdio server: with the adapter's `default` use, or a `kept` session."""
    callbacks: bool = False
    collects_rarely: bool = False
    """A peer gets the thresholds that Handrail gives the garbage collector."""
    database: str = ""
    """A SQLite file, or a PostgreSQL URL."""

    @property
    def text(self) -> dict[str, Any]:
        return yaml.safe_load((REFERENCE / self.flow).read_bytes())

    def config(self) -> dict[str, Any]:
        from langchain_core.callbacks import UsageMetadataCallbackHandler

        return {"callbacks": [UsageMetadataCallbackHandler()]} if self.callbacks else {}

    def agents(self, offered: dict[str, Any] | None = None) -> list[tuple[str, str, list[Any]]]:
        """Each one's name, prompt and tools."""
        import tools

        offered = offered or vars(tools)
        return [
            (agent["name"], agent["system"], [offered[name.replace(".", "_")] for name in agent["tools"]])
            for agent in self.text["agent"]
        ]

    def in_turn(self, ask: Callable[[str, str], Awaitable[str]]) -> Callable[[], Awaitable[str]]:
        """The flow's routes, in code, for a peer that runs one agent at a time."""
        names = [agent["name"] for agent in self.text["agent"]]

        async def run() -> str:
            said = [REQUEST]
            for name in names:
                said.append(await ask(name, "\n\n".join(said)))
                if name in HAND_OVERS and json.loads(said[-1])["status"] != HAND_OVERS[name]:
                    break
            return said[-1]

        return run
