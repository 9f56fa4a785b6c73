"""Commits are shared and skipped only where nothing can be lost, repeated or held up by it."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest
from support.project import call, say, wait_until

import handrail


@pytest.mark.databases
async def test_a_write_is_audited_once_if_the_run_stops_in_the_model_call_after_it(project):
    flow = project.one_agent()
    project.script(
        "clerk", call("payment.refund", order_id="A", amount=199), say() | {"delay": 60}, say(), in_order=True
    )
    running = asyncio.create_task(flow.ainvoke("go", run_id="r"))
    await asyncio.to_thread(wait_until, lambda: len(project.model.requests) == 2)
    running.cancel()
    run = await flow.aresume("r")
    assert (run.output, run.usage.tool_calls, project.paid(), len(project.model.requests)) == (
        "done",
        1,
        [199],
        3,
    )
    assert [event.subject for event in await flow.aaudit("r") if event.kind == "tool"] == ["payment.refund"]


@pytest.mark.databases
@pytest.mark.parametrize("when", ["the model answers", "the write runs"])
def test_no_model_call_follows_a_cancellation(project, when):
    def cancel():
        project.query("UPDATE runs SET status = 'cancelled', epoch = epoch + 1")

    def turn(request):
        if when == "the model answers":
            cancel()
        return call("pay", allowed=when == "the write runs")

    pay = handrail.tool("pay", risk="write_reversible", allow="args.allowed")(lambda allowed: cancel())
    project.script("clerk", turn)
    run = project.one_agent("pay", tools=[pay]).invoke("go")
    assert (run.status, run.usage.model_calls, len(project.model.requests)) == ("cancelled", 1, 1)


def test_a_locked_database_does_not_make_a_healthy_tool_time_out(project):
    @handrail.tool(risk="read_only", timeout="1s", retries=0)
    async def slow():
        await asyncio.sleep(0.5)

    @handrail.tool(risk="read_only")
    async def lock():
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(1.5, other.commit).start()

    with closing(sqlite3.connect(project.db, check_same_thread=False)) as other:
        text = "{flow: f, start: [a, b], step: [{name: a, tool: slow}, {name: b, tool: lock}]}"
        assert project.compile(text, tools=[slow, lock]).invoke("go").status == "completed"
