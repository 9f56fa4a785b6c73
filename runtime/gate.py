"""`handrail.gate`: a flow file's tools and rules, for an agent that lives in someone else's LangGraph graph."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime

from handrail.compiler.passes import FlowPath
from handrail.core.errors import ConfigError
from handrail.core.identity import Identity
from handrail.core.loops import run_sync
from handrail.nodes.toolbox import wire_names_of
from handrail.runtime import outside
from handrail.runtime.base import Location, Models, Runtime
from handrail.runtime.gate_calls import GateCalls
from handrail.tools.schemas import as_parameters

_RUNTIME = "handrail_runtime"
_NOT_IN_A_GRAPH = "a gate's tools are run by create_agent or a ToolNode, which show them the conversation"


def gate(path: FlowPath, *, tools: Sequence[Any] = (), db: Location = None, models: Models = None) -> "Gate":
    """Check a flow file, which needs no node, and put its tools behind its rules. Raises FlowError."""
    return Gate.from_file(path, db, tools, models)


class Gate(Runtime):
    """One object serves any number of agents, threads and event loops."""

    @cached_property
    def tools(self) -> list[BaseTool]:
        """LangChain tools. Each call passes the gate as the `identity` in its config."""
        offered = run_sync(outside.all_tools(self.services.deployed, Identity()))
        names = wire_names_of(offered)
        calls = GateCalls(self.services, {name: tool for tool, name in names.items()})
        return [
            _GateTool(
                name=name, description=tool.description, args_schema=as_parameters(tool.arguments.schema),
                func=_asks_for_runtime, calls=calls,
            )
            for tool, name in names.items()
        ]  # fmt: skip


def _asks_for_runtime(handrail_runtime: ToolRuntime[Any, Any] | None = None, **args: Any) -> Any:
    """A ToolNode reads from this signature what to inject."""
    raise ConfigError(_NOT_IN_A_GRAPH)


class _GateTool(StructuredTool):
    """It leaves out LangChain's `run`, since the gate validates the call and tells the callbacks itself."""

    calls: GateCalls

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self.ainvoke(input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        args = input.get("args") if isinstance(input, dict) else None
        if not (isinstance(args, dict) and isinstance(runtime := args.get(_RUNTIME), ToolRuntime)):
            raise ConfigError(_NOT_IN_A_GRAPH)
        args = {name: value for name, value in args.items() if name != _RUNTIME}
        return await self.calls.answer(self.name, args, input["id"], runtime.state, config or runtime.config)
