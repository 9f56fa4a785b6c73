"""Agents that are not Handrail's, as a team would write them."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def chat():
    return ChatOpenAI(model="scripted", api_key="none", use_responses_api=False)


def prebuilt(tools, saver=None, **options):
    return create_agent(
        chat(), tools, system_prompt="clerk", checkpointer=saver or InMemorySaver(), **options
    )


def by_hand(tools, saver=None):
    model = chat().bind_tools(tools)
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    graph.add_node(
        "model", lambda state: {"messages": model.invoke([("system", "clerk"), *state["messages"]])}
    )
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(saver or InMemorySaver())


def tool_graph(tools):
    """It makes the calls of the message that it is given."""
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools)).add_edge(START, "tools")
    return graph.compile(InMemorySaver())
