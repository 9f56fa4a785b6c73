"""Reads: together, cached and retried, and never holding up other runs."""

import asyncio
import threading

import pytest
from support.project import call, say, together

from handrail import tool

pytestmark = pytest.mark.databases

REFUND = call("payment.refund", order_id="A", amount=199)


def test_reads_run_together_and_writes_in_order(project):
    both_running, order = threading.Barrier(2, timeout=20), []

    @tool(risk="read_only", retries=0)
    def read(n: int):
        both_running.wait()
        order.append("read")

    @tool(risk="write_reversible")
    async def write(n: int):
        await asyncio.sleep(0.05 / n)
        order.append(n)

    project.script(
        "clerk", together(*(call(name, n=n) for name in ("read", "write", "read") for n in (1, 2))), say()
    )
    assert (
        project.compile(
            "{flow: f, agent: {name: a, system: clerk, tools: [read, write]}}", tools=[read, write]
        )
        .invoke("go")
        .output
    )
    assert order == ["read", "read", 1, 2, "read", "read"]


def test_the_cache_is_per_tenant_and_user_and_a_read_after_a_write_is_fresh(project):
    read = call("order.query", order_id="A")
    flow = project.one_agent(more="tool: {name: order.query, cache: 1h}")
    project.script("clerk", read, read, say())
    for tenant, user in [("a", "u"), ("a", "u"), ("a", "v"), ("b", "u")]:
        flow.invoke("go", tenant=tenant, user=user)
    assert len(project.effects()) == 3
    project.script("clerk", together(read, REFUND, read), say())
    flow.invoke("go", tenant="a", user="u")
    assert [name for name, _ in project.effects()[3:]] == ["payment.refund", "order.query"]


def test_the_cache_runs_out(project):
    project.script(
        "clerk",
        call("order.query", order_id="A") | {"delay": 0.1},
        call("order.query", order_id="A") | {"delay": 0.1},
        say(),
    )
    project.one_agent(more="tool: {name: order.query, cache: 20ms}").invoke("go")
    assert len(project.effects()) == 2


def test_a_broken_read_is_retried_and_its_exception_stays_in_the_log(project, caplog):
    attempts = []

    @tool(risk="read_only", timeout="100ms")
    async def flaky():
        attempts.append(1)
        if len(attempts) == 1:
            await asyncio.sleep(60)
        raise RuntimeError("password=hunter2")

    project.script("clerk", call("flaky"), say())
    assert project.one_agent("flaky", tools=[flaky]).invoke("go").status == "completed"
    assert len(attempts) == 3 and "unexpected RuntimeError" in project.told()[0]
    assert "hunter2" in caplog.text and "hunter2" not in str(project.model.requests)


def test_blocking_tools_never_stall_other_runs(project):
    all_running = threading.Barrier(100, timeout=60)
    block = tool("block", risk="read_only", retries=0, timeout=90)(lambda: all_running.wait())
    flow = project.compile("{flow: f, step: {name: s, tool: block}}", tools=[block])
    assert sorted(run.output for run in flow.batch(["go"] * 100, concurrency=100)) == list(range(100))
