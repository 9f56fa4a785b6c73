"""LangChain's `create_agent`, one per agent, on the baseline's saver."""

from contextlib import AsyncExitStack, asynccontextmanager

from job import Job
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from sides import baseline


@asynccontextmanager
async def opened(job: Job):
    async with AsyncExitStack() as stack:
        model, saver = ChatOpenAI(model="scripted"), await baseline.saver(job, stack)
        agents = {
            name: create_agent(model, tools, system_prompt=system, checkpointer=saver)
            for name, system, tools in job.agents()
        }

        async def ask(name: str, task: str) -> str:
            state = await agents[name].ainvoke(
                {"messages": [("user", task)]}, baseline.new_thread(), durability="sync"
            )
            return state["messages"][-1].content

        yield job.in_turn(ask)
