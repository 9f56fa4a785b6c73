"""LangChain's own agent behind Handrail's gate: python agent.py "Order A-1002 never came"."""

import os
import sys
import uuid
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

import handrail

model = ChatOpenAI(model=os.environ.get("HANDRAIL_MODEL", "gpt-4.1"))
ana = handrail.Identity("shop", "ana", {"payment:refund"})
config = {"configurable": {"thread_id": str(uuid.uuid4()), "identity": ana}}

with handrail.gate(Path(__file__).with_name("rules.yaml")) as gate:
    agent = create_agent(
        model, gate.tools, system_prompt="You refund lost parcels.", checkpointer=InMemorySaver()
    )
    state = agent.invoke({"messages": [("user", sys.argv[1])]}, config)
    while "__interrupt__" in state:
        request = state["__interrupt__"][0].value["pending"][0]
        print(f"{request['tool']} {request['args']} needs a person: {request['reason']}")
        gate.decide(request["id"], input(f"{' or '.join(request['decisions'])}? "), by="ben")
        state = agent.invoke(None, config)
    print(state["messages"][-1].text)
