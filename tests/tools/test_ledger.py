"""Never twice."""

import time
from datetime import datetime
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr
from support.project import call, say, together

import handrail
from handrail import tool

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


def test_a_run_cancelled_while_the_model_thinks_makes_no_further_call(project):
    flow = project.one_agent()

    def cancel_meanwhile(request):
        project.cli("cancel", "r")
        return together(call("order.query", order_id="A"), REFUND)

    project.script("clerk", cancel_meanwhile)
    assert flow.invoke("go", run_id="r").status == "cancelled" and project.effects() == []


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


def test_arguments_are_compared_and_shown_unmasked(project):
    paid = []

    @tool(risk="write_irreversible", approval=False)
    def pay(iban: SecretStr, at: datetime):
        paid.append(iban.get_secret_value())

    calls = [("DE1", "2031-01-01T12:00Z"), ("FR2", "2031-01-01T12:00Z"), ("FR2", "2031-01-01T13:00+01:00")]
    project.script("clerk", together(*(call("pay", iban=iban, at=at) for iban, at in calls)), say())
    project.one_agent("pay", tools=[pay]).invoke("go")
    assert paid == ["DE1", "FR2"]


@pytest.mark.parametrize("approval", [False, True])
def test_a_repeated_call_is_equal_although_a_default_is_made_up_for_each(project, approval):
    made = []

    @handrail.tool(risk="write_irreversible", approval=approval)
    def pay(amount: int, reference: str = Field(default_factory=lambda: uuid4().hex)):
        made.append(reference)

    project.script("clerk", call("pay", amount=5), call("pay", amount=5), say())
    flow = project.one_agent("pay", tools=[pay])
    run = flow.invoke("go")
    for request in run.pending:
        run = flow.decide(request.id, "approve")
        assert made == [request.args["reference"]]
    assert (run.status, len(made)) == ("completed", 1)
