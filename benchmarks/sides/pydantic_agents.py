"""pydantic-ai, with no persistence."""

from contextlib import asynccontextmanager

from job import Job
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel


@asynccontextmanager
async def opened(job: Job):
    model = OpenAIChatModel("scripted")
    agents = {name: Agent(model, instructions=system, tools=tools) for name, system, tools in job.agents()}

    async def ask(name: str, task: str) -> str:
        return (await agents[name].run(task)).output

    yield job.in_turn(ask)
