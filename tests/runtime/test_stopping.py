"""Writes that are under way when their run is cancelled, times out, or has its flow closed."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.bank import Bank
from support.project import call, say, together, wait_until

import handrail
from handrail import ToolError, tool

pytestmark = pytest.mark.databases
either_kind = pytest.mark.parametrize("blocking", [False, True], ids=["async", "blocking"])


class Till:
    """A flow that pays for A and then for B. Each payment lands once `release` is set."""

    def __init__(self, project, blocking=False, declines=False, **rules):
        self.begun, self.paid, self.release = [], [], threading.Event()

        def land(order):
            if declines:
                raise ToolError("declined")
            self.paid.append(order)

        def pay_blocking(order: str):
            self.begun.append(order)
            self.release.wait()
            land(order)

        async def pay(order: str):
            self.begun.append(order)
            while not self.release.is_set():
                await asyncio.sleep(0.01)
            land(order)

        declare = tool("pay", risk="write_irreversible", approval=False, **rules)
        project.script("clerk", together(call("pay", order="A"), call("pay", order="B")), say())
        self.pool = project.enter_context(ThreadPoolExecutor())
        self.flow = project.one_agent("pay", tools=[declare(pay_blocking if blocking else pay)])
        project.callback(self.release.set)

    def in_mid_write(self, work=None, writes=1):
        running = self.pool.submit(work or (lambda: self.flow.invoke("go", run_id="r")))
        wait_until(lambda: len(self.begun) == writes)
        return running

    def release_when_stopping(self, caplog, runs=1):
        def release():
            try:
                wait_until(lambda: caplog.text.count("first waits for a write") >= runs, seconds=10)
            finally:
                self.release.set()

        self.pool.submit(release)


def tool_events(flow, run_id="r"):
    return [(event.subject, event.outcome) for event in flow.audit(run_id) if event.kind == "tool"]


@either_kind
def test_a_write_that_lands_after_a_cancel_is_in_the_audit_trail_and_the_run(project, blocking):
    till = Till(project, blocking)
    running = till.in_mid_write()
    cancelled = till.flow.cancel("r")
    assert [request.kind for request in cancelled.pending] == ["outcome_unknown"]
    assert 'Outcome unknown: pay {"order":"A"}' in cancelled.error
    till.release.set()
    for run in (running.result(), till.flow.get("r")):
        assert (run.status, run.pending, run.usage.tool_calls) == ("cancelled", [], 1)
        assert 'Done after the run had ended: pay {"order":"A"}' in run.error and "unknown" not in run.error
    assert tool_events(till.flow) == [("pay", "ok")] and till.paid == ["A"]


def test_a_write_that_fails_after_a_cancel_is_not_said_to_be_done(project):
    till = Till(project, declines=True)
    running = till.in_mid_write()
    till.flow.cancel("r")
    till.release.set()
    run = running.result()
    assert run.pending == [] and "pay" not in (run.error or "")
    assert tool_events(till.flow) == [("pay", "failed")]


@either_kind
@pytest.mark.parametrize(("then", "writes"), [("resume", 2), ("cancel", 1), ("abort", 1)])
def test_a_write_that_lands_after_its_timeout_is_on_record_once(project, blocking, then, writes):
    till = Till(project, blocking, timeout="200ms")
    (request,) = till.flow.invoke("go", run_id="r").pending
    if then != "resume":
        till.flow.cancel("r") if then == "cancel" else till.flow.decide(request.id, "abort")
    till.release.set()
    assert wait_until(lambda: tool_events(till.flow)) == [("pay", "ok")]
    run = till.flow.resume("r")
    assert (run.pending, run.usage.tool_calls, len(till.paid)) == ([], writes, writes)
    assert tool_events(till.flow) == [("pay", "ok")] * writes
    assert then == "resume" or 'Done after the run had ended: pay {"order":"A"}' in run.error


def test_a_write_that_lands_after_a_person_said_done_is_on_record_once(project):
    till = Till(project, timeout="200ms")
    (request,) = till.flow.invoke("go", run_id="r").pending
    till.flow.cancel("r")
    till.flow.decide(request.id, "done")
    till.release.set()
    wait_until(lambda: till.paid)
    till.flow.close()
    assert tool_events(till.flow) == [("pay", "ok")]


def breaking_flow(project):
    sent = []

    @tool(risk="write_reversible")
    def pay():
        sent.append(1)
        raise ConnectionResetError

    project.script("clerk", call("pay"), say())
    return project.one_agent("pay", tools=[pay]), sent


@pytest.mark.parametrize(("decision", "events"), [("done", [("pay", "ok")]), ("abort", [])])
def test_a_cancelled_runs_unknown_outcome_stays_open_and_takes_no_retry(project, decision, events):
    flow, sent = breaking_flow(project)
    (request,) = flow.invoke("go", run_id="r").pending
    assert flow.cancel("r").pending == flow.cancel("r").pending == [request]
    with pytest.raises(handrail.HandrailError, match="cancelled"):
        flow.decide(request.id, "retry")
    run = flow.decide(request.id, decision)
    assert (run.status, run.pending, sent, tool_events(flow)) == ("cancelled", [], [1], events)
    assert ("Outcome unknown" in run.error) == (decision == "abort")


def test_prune_keeps_a_cancelled_run_until_its_unknown_outcome_is_answered(project):
    flow, _ = breaking_flow(project)
    (request,) = flow.invoke("go", run_id="r").pending
    flow.cancel("r")
    assert project.json("prune", "--older-than", "1ms") == {"runs": 0}
    assert request.id in project.cli("show", "r").stdout
    flow.decide(request.id, "done")
    assert project.json("prune", "--older-than", "1ms") == {"runs": 1}


def test_cancelling_a_run_whose_process_died_in_mid_write_asks_about_that_write(project):
    project.write(
        "tools.py",
        """
        import os
        from handrail import tool

        @tool(risk="write_reversible")
        def pay():
            os._exit(9)
        """,
    )
    flow = project.compile("{flow: f, step: {name: s, tool: pay}}")
    project.cli("run", "flow.yaml", "go", "--run-id", "r", expect=9)
    assert flow.get("r").pending == []
    (request,) = flow.cancel("r").pending
    assert (request.kind, request.tool) == ("outcome_unknown", "pay")
    assert flow.decide(request.id, "done").usage.tool_calls == 1 and tool_events(flow) == [("pay", "ok")]


def test_a_new_message_that_ends_a_failed_run_asks_about_its_write(project):
    till = Till(project, timeout="500ms")
    events = till.flow.stream("go", run_id="r", thread="t")
    next(events)
    wait_until(lambda: till.begun)
    events.close()
    assert till.flow.get("r").status == "failed_retryable"
    project.script("clerk", say())
    assert till.flow.invoke("never mind", thread="t").status == "completed"
    run = till.flow.get("r")
    assert (run.status, [request.kind for request in run.pending]) == ("failed_final", ["outcome_unknown"])


@either_kind
@pytest.mark.parametrize("how", ["invoke", "stream", "own loop"])
def test_close_stops_a_run_and_waits_for_its_write(project, caplog, blocking, how):
    till = Till(project, blocking)
    flow, events = till.flow, till.flow.stream("go", run_id="r")
    ways = {
        "invoke": None,
        "stream": lambda: next(events),
        "own loop": lambda: asyncio.run(flow.ainvoke("go", run_id="r")),
    }
    running = till.in_mid_write(ways[how])
    till.release_when_stopping(caplog)
    flow.close()
    assert till.paid == ["A"] and tool_events(flow) == [("pay", "ok")]
    assert flow.get("r").status == "failed_retryable"
    assert how == "stream" or running.result().status == "failed_retryable"
    run = flow.resume("r")
    assert (run.status, run.usage.tool_calls, till.paid) == ("completed", 2, ["A", "B"])


def test_close_stops_a_batch_with_the_runs_that_have_yet_to_start(project, caplog):
    till = Till(project)
    running = till.in_mid_write(lambda: till.flow.batch(["go"] * 4, concurrency=2), writes=2)
    till.release_when_stopping(caplog, runs=2)
    till.flow.close()
    runs = running.result()
    assert [run.status for run in runs] == ["failed_retryable"] * 4 and till.paid == ["A", "A"]
    assert [till.flow.resume(run.run_id).status for run in runs] == ["completed"] * 4
    assert sorted(till.paid) == ["A"] * 4 + ["B"] * 4


async def test_aclose_stops_a_task_of_its_own_loop(project, caplog):
    till = Till(project)
    running = asyncio.create_task(till.flow.ainvoke("go"))
    await asyncio.to_thread(wait_until, lambda: till.begun)
    till.release_when_stopping(caplog)
    await till.flow.aclose()
    assert till.paid == ["A"] and (await running).status == "failed_retryable"


def test_close_stops_a_run_that_waits_for_its_model(project):
    till = Till(project)
    project.script("clerk", call("pay", order="A") | {"delay": 60})
    running = till.pool.submit(till.flow.invoke, "go")
    wait_until(lambda: project.model.requests)
    till.flow.close()
    assert running.result().status == "failed_retryable" and till.begun == []


@pytest.mark.databases("sqlite")
def test_close_waits_for_an_mcp_write_before_it_stops_the_server(project):
    entry = "{name: bank.pay, mcp: bank/pay, risk: write_reversible}"
    flow = project.one_agent("bank.pay", f"mcp: [{Bank(project, 'stdio').entry()}]\ntool: {entry}")
    project.script("clerk", call("bank.pay", amount=1, linger=3), say())
    events = flow.stream("go", run_id="r")
    next(events)
    wait_until(lambda: project.effects("pay"))
    flow.close()
    assert tool_events(flow) == [("bank.pay", "ok")]
    assert flow.resume("r").status == "completed" and len(project.effects("pay")) == 1
