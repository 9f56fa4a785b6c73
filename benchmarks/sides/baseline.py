"""Hand-written LangGraph: MessagesState, ChatOpenAI, ToolNode and the stock savers, with durability="sync"."""

import json
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from job import HAND_OVERS, MCP_SERVER, REQUEST, Job
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode


def new_thread() -> dict[str, Any]:
    return {"configurable": {"thread_id": uuid.uuid4().hex}}


@asynccontextmanager
async def opened(job: Job):
    async with compiled(job) as graph:

        async def run() -> str:
            arguments = {"messages": [("user", REQUEST)]}, new_thread() | job.config()
            if job.way == "sync":
                return graph.invoke(*arguments, durability="sync")["messages"][-1].content
            if job.way == "stream":
                parts = graph.astream(*arguments, stream_mode=["messages", "updates"], durability="sync")
                return [part async for part in parts][-1][1]["auditor"]["messages"][-1].content
            return (await graph.ainvoke(*arguments, durability="sync"))["messages"][-1].content

        yield run


@asynccontextmanager
async def compiled(job: Job):
    async with AsyncExitStack() as stack:
        agents, graph = (
            job.agents(await _mcp_tools(job, stack) if job.mcp else None),
            StateGraph(MessagesState),
        )
        model, successors = ChatOpenAI(model="scripted"), [*(name for name, *_ in agents[1:]), END]
        for (name, system, tools), successor in zip(agents, successors, strict=True):
            graph.add_node(name, _agent(model.bind_tools(tools), SystemMessage(system), job.way == "sync"))
            graph.add_node(f"{name}_tools", ToolNode(tools)).add_edge(f"{name}_tools", name)
            route = _route(name, successor, job.way == "sync")
            graph.add_conditional_edges(name, route, list({f"{name}_tools", successor, END}))
        yield graph.add_edge(START, agents[0][0]).compile(await saver(job, stack))


async def saver(job: Job, stack: AsyncExitStack) -> Any:
    """As durable as Handrail: each commit is synced."""
    if job.database.startswith("postgresql:"):
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        made = await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(job.database))
        await made.setup()
    elif job.way == "sync":
        made = stack.enter_context(SqliteSaver.from_conn_string(job.database))
        made.setup()
        made.conn.execute("PRAGMA synchronous = FULL")
    else:
        made = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(job.database))
        await made.setup()
        await made.conn.execute("PRAGMA synchronous = FULL")
    return made


async def _mcp_tools(job: Job, stack: AsyncExitStack) -> dict[str, Any]:
    from langchain_mcp_adapters.client import MultiServerMCPClient
    from langchain_mcp_adapters.tools import load_mcp_tools

    client = MultiServerMCPClient({"shop": {"transport": "stdio", **MCP_SERVER}})
    if job.mcp == "default":
        return {tool.name: tool for tool in await client.get_tools()}
    return {
        tool.name: tool
        for tool in await load_mcp_tools(await stack.enter_async_context(client.session("shop")))
    }


def _agent(model: Any, system: SystemMessage, is_sync: bool) -> Callable[..., Any]:
    def seen(messages: list[Any]) -> list[Any]:
        """Like a Handrail agent, it sees the request, earlier answers and only its own tool traffic."""
        answers = [
            i for i, each in enumerate(messages) if isinstance(each, AIMessage) and not each.tool_calls
        ]
        earlier = [HumanMessage(messages[i].content) for i in answers]
        return [system, messages[0], *earlier, *messages[max(answers, default=0) + 1 :]]

    async def think(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await model.ainvoke(seen(state["messages"]))]}

    return (lambda state: {"messages": [model.invoke(seen(state["messages"]))]}) if is_sync else think


def _route(name: str, successor: str, is_sync: bool) -> Callable[..., Any]:
    def route(state: MessagesState) -> str:
        last = state["messages"][-1]
        if last.tool_calls:
            return f"{name}_tools"
        return (
            successor
            if name in HAND_OVERS and json.loads(last.content)["status"] == HAND_OVERS[name]
            else END
        )

    async def without_a_thread(state: MessagesState) -> str:
        return route(state)

    return route if is_sync else without_a_thread
