"""Writes that time out, break or are interrupted."""

import asyncio
import threading
import time

import pytest
from support.project import call, say, wait_until

import handrail
from handrail import ToolContext, tool

pytestmark = pytest.mark.databases


class Bank:
    """A write that has its effect and then misbehaves, once."""

    def __init__(self, project, how, blocking=False, **rules):
        self.keys, self.release = [], threading.Event()
        project.callback(self.release.set)

        def effect(ctx):
            self.keys.append(ctx.idempotency_key)
            if how == "raises" and len(self.keys) == 1:
                raise ConnectionResetError
            return how == "hangs" and len(self.keys) == 1

        def pay_blocking(order_id: str, ctx: ToolContext):
            if effect(ctx):
                self.release.wait()
            return "receipt"

        async def pay(order_id: str, ctx: ToolContext):
            hangs = effect(ctx)
            while hangs and not self.release.is_set():
                await asyncio.sleep(0.01)
            return "receipt"

        declare = tool("pay", risk="write_irreversible", approval=False, timeout="200ms", **rules)
        self.flow = project.one_agent("pay", tools=[declare(pay_blocking if blocking else pay)])
        project.script("clerk", call("pay", order_id="A"), say())


@pytest.mark.parametrize("how", ["raises", "hangs"])
def test_a_write_with_an_unknown_outcome_is_not_retried_and_a_person_says_done(project, how):
    bank = Bank(project, how)
    (request,) = bank.flow.invoke("go").pending
    assert (request.kind, request.tool, request.args) == ("outcome_unknown", "pay", {"order_id": "A"})
    assert bank.flow.decide(request.id, "done", {"receipt": 7}).status == "completed"
    assert len(bank.keys) == 1 and '"receipt":7' in project.told()[0]


def test_a_persons_retry_sends_the_same_key(project):
    bank = Bank(project, "raises")
    assert bank.flow.decide(bank.flow.invoke("go").pending[0].id, "retry").status == "completed"
    assert len(bank.keys) == 2 and len(set(bank.keys)) == 1


@pytest.mark.parametrize("ending", ["abort", "cancel"])
def test_abort_and_cancel_keep_the_business_key(project, ending):
    bank = Bank(project, "raises", once_per="order_id")
    run = bank.flow.invoke("go")
    run = bank.flow.cancel(run.run_id) if ending == "cancel" else bank.flow.decide(run.pending[0].id, "abort")
    assert run.status in ("failed_final", "cancelled")
    bank.flow.invoke("again")
    assert len(bank.keys) == 1 and "no known outcome" in project.told()[0]


@pytest.mark.parametrize("how", ["raises", "hangs"])
def test_an_idempotent_write_is_retried_with_the_same_key_and_no_person(project, how):
    bank = Bank(project, how, idempotent=True)
    assert [bank.flow.invoke("go").status for _ in range(2)] == ["completed"] * 2
    assert bank.keys[0] == bank.keys[1] != bank.keys[2]


def test_an_idempotent_write_that_keeps_failing_goes_to_a_person(project):
    attempts = []
    pay = tool("pay", risk="write_reversible", idempotent=True)(lambda: attempts.append(1) or 1 / 0)
    project.script("clerk", call("pay"), say())
    flow = project.one_agent("pay", tools=[pay])
    run = flow.invoke("go")
    assert flow.resume(run.run_id).pending == run.pending and len(attempts) == 3


@pytest.mark.parametrize("blocking", [False, True])
def test_a_late_result_is_recorded_and_closes_the_request(project, blocking):
    bank = Bank(project, "hangs", blocking)
    # A thread outlives the event loop that started it.
    run = asyncio.run(bank.flow.ainvoke("go")) if blocking else bank.flow.invoke("go")
    bank.release.set()
    wait_until(lambda: not bank.flow.get(run.run_id).pending)
    with pytest.raises(
        handrail.ConflictError, match="has reported its result; the run went on and is now completed"
    ):
        bank.flow.decide(run.pending[0].id, "retry")
    assert len(bank.keys) == 1 and "receipt" in project.told()[0]


@pytest.mark.parametrize("blocking", [False, True])
def test_no_retry_starts_while_the_attempt_is_still_running(project, blocking):
    bank = Bank(project, "hangs", blocking)
    request = bank.flow.invoke("go").pending[0]
    threading.Timer(0.5, bank.release.set).start()
    assert bank.flow.decide(request.id, "retry").status == "completed" and len(bank.keys) == 1


async def test_a_caller_that_gives_up_in_mid_write_loses_nothing(project):
    started, paid = asyncio.Event(), []

    @tool(risk="write_reversible")
    async def pay():
        started.set()
        await asyncio.sleep(0.2)
        paid.append(1)

    project.script("clerk", call("pay"), say())
    flow = project.one_agent("pay", tools=[pay])
    running = asyncio.create_task(flow.ainvoke("go", run_id="r"))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    assert ((await flow.aresume("r")).status, paid) == ("completed", [1])


def test_a_clean_failure_of_an_automatic_retry_leaves_the_outcome_unknown(project):
    attempts = []

    @tool(risk="write_reversible", idempotent=True, once_per="order_id")
    def pay(order_id: str):
        attempts.append(order_id)
        raise ConnectionResetError if len(attempts) == 1 else handrail.ToolError("nothing was sent")

    project.script("clerk", call("pay", order_id="A"), say())
    run = project.one_agent("pay", tools=[pay]).invoke("go")
    assert [request.kind for request in run.pending] == ["outcome_unknown"] and len(attempts) == 3
    assert "a later one failed with: nothing was sent" in run.pending[0].reason
    assert project.query("SELECT state FROM ledger") == [("started",)]
    assert project.query("SELECT key FROM business_keys")


def test_declaring_a_tool_idempotent_does_not_cover_a_write_sent_before(project):
    bank = Bank(project, "raises")
    run = bank.flow.invoke("go")
    project.query("DELETE FROM requests")  # as if the process had died before asking
    later = Bank(project, "answers", idempotent=True)
    assert later.flow.resume(run.run_id).pending[0].kind == "outcome_unknown" and later.keys == []


@pytest.mark.parametrize(
    "nodes",
    [
        'step: [{name: each, tool: pay, for_each: input.n, concurrency: 2, args: {n: "{{ item }}"}}]',
        "start: [a, b], step: [{name: a, tool: pay, args: {n: 1}}, {name: b, tool: pay, args: {n: 2}}]",
    ],
)
def test_a_failure_beside_an_unknown_outcome_waits_for_it_to_be_settled(project, nodes):
    sent = []

    @tool(risk="write_reversible")
    async def pay(n: int):
        sent.append(n)
        await asyncio.sleep(0.1 * (n == 1))
        raise ConnectionResetError() if n == 1 else handrail.ToolError("declined")

    flow = project.compile(f'{{flow: f, input: {{n: "any[]"}}, {nodes}}}', tools=[pay])
    run = flow.decide(flow.invoke({"n": [1, 2, 3]}).pending[0].id, "done")
    assert run.status == "failed_final" and "declined" in run.error and sorted(sent) == [1, 2]
    assert project.query("SELECT state FROM ledger ORDER BY 1") == [("done",), ("failed",)]
    assert 'Outcome unknown: pay {"n":1}' in flow.decide(flow.invoke({"n": [1]}).pending[0].id, "abort").error


@pytest.mark.parametrize("then", ["cancel", "resume"])
def test_a_write_that_ends_after_an_interruption_is_on_record_once(project, then):
    begun = threading.Event()

    @tool(risk="write_reversible")
    async def pay():
        begun.set()
        await asyncio.sleep(0.3)

    project.script("clerk", call("pay"), say())
    flow = project.one_agent("pay", tools=[pay])
    events = flow.stream("go", run_id="r")
    next(events)
    assert begun.wait(30)
    events.close()
    run = getattr(flow, then)("r")
    assert run.error == ("the run was interrupted" if then == "cancel" else None)
    assert run.usage.tool_calls == 1
    assert [(event.subject, event.outcome) for event in flow.audit("r") if event.kind == "tool"] == [
        ("pay", "ok")
    ]


def test_close_waits_a_little_for_a_write_that_is_past_its_timeout(project):
    landed = []

    @handrail.tool("late", risk="write_reversible", timeout="50ms")
    def late():
        time.sleep(0.7)
        landed.append(True)

    flow = project.compile("flow: f\nstep: {name: s, tool: late}", tools=[late])
    assert flow.invoke("go").status == "waiting_human"
    flow.close()
    assert landed
