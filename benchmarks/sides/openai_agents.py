"""The OpenAI Agents SDK, with no persistence and its tracing off."""

from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from job import Job
from openai import AsyncOpenAI


@asynccontextmanager
async def opened(job: Job):
    set_tracing_disabled(True)
    async with AsyncOpenAI() as client:
        model = OpenAIChatCompletionsModel("scripted", client)
        agents = {
            name: Agent(name, instructions=system, tools=list(map(function_tool, tools)), model=model)
            for name, system, tools in job.agents()
        }

        async def ask(name: str, task: str) -> str:
            return (await Runner.run(agents[name], task)).final_output

        yield job.in_turn(ask)
