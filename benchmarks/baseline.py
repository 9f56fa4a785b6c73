"""The reference flow in hand-written LangGraph: ChatOpenAI, ToolNode and the stock SQLite saver."""

import json
from pathlib import Path
from typing import Any

import yaml
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from reference import tools

FLOW = Path(__file__).parent / "reference" / "flow.yaml"
HAND_OVERS = {"triage": ("need_refund", "cashier"), "cashier": ("refunded", "auditor")}


def build() -> StateGraph:
    graph, model = StateGraph(MessagesState), ChatOpenAI(model="scripted")
    for agent in yaml.safe_load(FLOW.read_bytes())["agent"]:
        _add_agent(graph, model, agent)
    return graph.add_edge(START, "triage")


def _add_agent(graph: StateGraph, model: ChatOpenAI, agent: dict[str, Any]) -> None:
    name, own = agent["name"], [getattr(tools, tool.replace(".", "_")) for tool in agent["tools"]]
    bound, system = model.bind_tools(own), SystemMessage(agent["system"])
    status, successor = HAND_OVERS.get(name, (None, END))

    async def think(state: MessagesState) -> dict[str, Any]:
        # Like a Handrail agent, it sees the request, earlier answers and only its own tool traffic.
        messages = state["messages"]
        answers = [
            i
            for i, message in enumerate(messages)
            if isinstance(message, AIMessage) and not message.tool_calls
        ]
        seen = [
            messages[0],
            *(HumanMessage(messages[i].content) for i in answers),
            *messages[max(answers, default=0) + 1 :],
        ]
        return {"messages": [await bound.ainvoke([system, *seen])]}

    async def route(state: MessagesState) -> str:
        last = state["messages"][-1]
        if last.tool_calls:
            return f"{name}_tools"
        return successor if status and json.loads(last.content)["status"] == status else END

    graph.add_node(name, think).add_node(f"{name}_tools", ToolNode(own))
    graph.add_conditional_edges(name, route, list({f"{name}_tools", successor, END}))
    graph.add_edge(f"{name}_tools", name)
