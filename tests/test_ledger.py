"""Never twice."""

import asyncio
import threading
import time
from datetime import datetime

import pytest
from pydantic import BaseModel, Field, SecretStr
from support.project import call, say, together, wait_until

import handrail
from handrail import ToolContext, tool

pytestmark = pytest.mark.databases

REFUND = call("payment.refund", order_id="A", amount=199)
ONCE = "tool: {name: payment.refund, once_per: [order_id]}"


def test_equal_writes_in_a_turn_in_a_later_turn_and_from_another_agent_pay_once(project):
    respelled = {"calls": [{"payment.refund": '{"currency": "EUR", "amount": "199.0", "order_id": "A"}'}]}
    project.script("first", together(REFUND, REFUND), respelled, say())
    project.script("second", REFUND, say())
    run = project.compile("""
        flow: f
        agent: [{name: a, system: first, tools: payment.refund}, {name: b, system: second, tools: payment.refund}]
        route: {from: a, to: b}
    """).invoke("go")
    assert (run.status, run.usage.tool_calls, project.paid()) == ("completed", 4, [199])
    assert "already been made" in project.told()[0] and "R-A" in project.told()[0]


def test_in_the_threads_next_run_the_same_write_waits_for_a_person(project):
    project.script("clerk", REFUND, say())
    flow = project.one_agent()
    flow.invoke("refund", thread="t")
    (request,) = flow.invoke("did it go through?", thread="t").pending
    assert "earlier run of this thread" in request.reason and project.paid() == [199]
    flow.decide(request.id, "approve")
    assert project.paid() == [199, 199]


def test_a_repeatable_write_runs_each_time(project):
    project.script("clerk", together(REFUND, REFUND), say())
    flow = project.one_agent(more="tool: {name: payment.refund, repeatable: true}")
    assert [flow.invoke("go", thread="t").status for _ in range(2)] == ["completed"] * 2 and len(
        project.paid()
    ) == 4


def test_a_reversible_write_runs_again_only_if_another_write_came_between(project):
    project.script("clerk", together(*(call("flag.set", on=on) for on in (True, True, False, True))), say())
    project.one_agent("flag.set").invoke("go")
    assert [args["on"] for args in project.effects("flag.set")] == [True, False, True]


def test_a_clean_failure_goes_to_the_model_and_frees_the_business_key(project):
    project.script("clerk", call("payment.refund", order_id="A", amount=13), REFUND, say())
    assert project.one_agent(more=ONCE).invoke("go").status == "completed"
    assert "The bank declined." in project.told()[0] and project.paid() == [199]


def test_once_per_holds_across_runs_per_tenant_and_tells_other_users_little(project):
    flow = project.one_agent(more=ONCE)
    project.script("clerk", REFUND, say())
    flow.invoke("go", tenant="acme", user="ana")
    project.script("clerk", call("payment.refund", order_id="A", amount=600), say())
    assert flow.invoke("go", tenant="acme", user="ana").pending == [] and "199" in project.told()[0]
    flow.invoke("go", tenant="acme", user="eve")
    assert "already taken" in project.told()[0] and "199" not in project.told()[0]
    assert flow.invoke("go", tenant="other").pending and project.paid() == [199]


def test_runs_racing_on_one_business_key_pay_once(project):
    project.script("clerk", REFUND, say())
    assert {run.status for run in project.one_agent(more=ONCE).batch(["go"] * 20)} == {"completed"}
    assert project.paid() == [199]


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


def test_a_run_cancelled_while_the_model_thinks_makes_no_further_call(project):
    flow = project.one_agent()

    def cancel_meanwhile(request):
        project.cli("cancel", "r")
        return together(call("order.query", order_id="A"), REFUND)

    project.script("clerk", cancel_meanwhile)
    assert flow.invoke("go", run_id="r").status == "cancelled" and project.effects() == []


def test_blocking_tools_never_stall_other_runs(project):
    all_running = threading.Barrier(100, timeout=60)
    block = tool("block", risk="read_only", retries=0, timeout=90)(lambda: all_running.wait())
    flow = project.compile("{flow: f, step: {name: s, tool: block}}", tools=[block])
    assert sorted(run.output for run in flow.batch(["go"] * 100, concurrency=100)) == list(range(100))


UNDOING = """
    flow: f
    tool:
      - {name: payment.refund, undo: payment.recall, once_per: order_id}
    agent: {name: clerk, system: clerk, tools: [payment.refund, flag.set]}
    fallback: {when: agent_error, action: undo}
"""


def test_undo_compensates_finished_writes_in_reverse_and_frees_their_keys(project):
    writes = [
        REFUND,
        call("flag.set", on=True),
        call("payment.refund", order_id="C", amount=13),
        call("payment.refund", order_id="B", amount=5),
    ]
    project.script("clerk", *writes, {"status": 400})
    flow = project.compile(UNDOING)
    run = flow.invoke("go")
    assert project.effects("payment.recall") == [{"refund_id": "R-B"}, {"refund_id": "R-A"}]
    assert (
        run.status == "failed_final"
        and 'Not undone: flag.set {"on":true}' in run.error
        and "HTTP 400" in run.error
    )
    project.script("clerk", REFUND, say())
    flow.invoke("go")
    assert project.paid() == [199, 5, 199]


def test_an_undo_passes_the_gate_and_runs_once_per_write(project):
    project.script("clerk", REFUND, call("payment.refund", order_id="B", amount=5), {"status": 400})
    project.compile(
        UNDOING.replace("    agent:", "      - {name: payment.recall, approval: true}\n    agent:")
    )
    run = project.compile().invoke("go")
    for decision in ("approve", "reject"):
        assert run.pending[0].tool == "payment.recall"
        run = project.compile().decide(run.pending[0].id, decision)
    assert project.effects("payment.recall") == [{"refund_id": "R-B"}]
    assert 'Not undone: payment.refund {"order_id":"A"' in run.error


def test_a_default_that_differs_each_time_does_not_unbind_an_approval(project):
    class Payment(BaseModel):
        reference: int = Field(default_factory=time.perf_counter_ns)

    paid = []

    @tool(risk="write_irreversible")
    def pay(payment: Payment):
        paid.append(payment.reference)

    project.script("clerk", call("pay", payment={}), say())
    flow = project.one_agent("pay", tools=[pay])
    request = flow.invoke("go").pending[0]
    assert flow.decide(request.id, "approve").status == "completed"
    assert paid == [request.args["payment"]["reference"]]


def test_a_clean_failure_of_an_automatic_retry_leaves_the_outcome_unknown(project):
    errors = iter([ConnectionResetError(), *[handrail.ToolError("nothing was sent")] * 2])

    @tool(risk="write_reversible", idempotent=True, once_per="order_id")
    def pay(order_id: str):
        raise next(errors)

    project.script("clerk", call("pay", order_id="A"))
    (request,) = project.one_agent("pay", tools=[pay]).invoke("go").pending
    assert request.kind == "outcome_unknown" and project.query("SELECT COUNT(*) FROM business_keys") == [(1,)]


def test_declaring_a_tool_idempotent_does_not_cover_a_write_sent_before(project):
    bank = Bank(project, "raises")
    run = bank.flow.invoke("go")
    project.query("DELETE FROM requests")  # as if the process had died before asking
    later = Bank(project, "answers", idempotent=True)
    assert later.flow.resume(run.run_id).pending[0].kind == "outcome_unknown" and later.keys == []


def test_arguments_are_compared_and_shown_unmasked(project):
    paid = []

    @tool(risk="write_irreversible", approval=False)
    def pay(iban: SecretStr, at: datetime):
        paid.append(iban.get_secret_value())

    calls = [("DE1", "2031-01-01T12:00Z"), ("FR2", "2031-01-01T12:00Z"), ("FR2", "2031-01-01T13:00+01:00")]
    project.script("clerk", together(*(call("pay", iban=iban, at=at) for iban, at in calls)), say())
    project.one_agent("pay", tools=[pay]).invoke("go")
    assert paid == ["DE1", "FR2"]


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
