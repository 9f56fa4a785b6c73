import itertools

import pytest
from support.project import call, result, say

import handrail

pytestmark = pytest.mark.databases

PING_PONG = """
    flow: f
    agent: [{name: ping, system: ping}, {name: pong, system: pong}]
    route: [{from: ping, to: pong}, {from: pong, to: ping}]
"""
TO_A_PERSON = "fallback: {when: agent_error, action: notify.human}\n"
COSTLY = {"usage": {"prompt_tokens": 600, "completion_tokens": 400}}


def ever_new_calls(**extra):
    numbers = itertools.count()
    return lambda request: call("echo", value=next(numbers)) | extra


@pytest.mark.parametrize(
    ("limits", "named", "calls"), [("{}", "max_repeats (3)", 7), ("{max_repeats: 99}", "max_rounds (10)", 11)]
)
def test_agents_that_hand_over_for_ever_are_stopped(project, limits, named, calls):
    project.script("p", say())
    run = project.compile(f"{PING_PONG}    limits: {limits}").invoke("go")
    assert (run.status, run.output, run.usage.model_calls) == ("failed_final", None, calls)
    assert named in run.error


def test_an_agent_that_makes_one_call_for_ever_is_stopped(project):
    project.script("clerk", call("echo", value=1))
    run = project.one_agent("echo").invoke("go")
    assert (run.status, len(project.effects())) == ("failed_final", 3) and "max_repeats (3)" in run.error


@pytest.mark.parametrize(
    ("limits", "named", "calls"),
    [
        ("{}", "max_steps (25)", 25),
        ("{max_tokens: 2500}", "max_tokens (2500)", 3),
        ("{max_cost: 0.005}", "max_cost (0.005)", 2),
    ],
)
def test_an_agent_that_never_finishes_is_stopped(project, limits, named, calls):
    project.script("clerk", ever_new_calls(**COSTLY))
    run = project.one_agent(
        "echo", f"limits: {limits}\nmodel: {{name: m, price: {{input: 1, output: 6}}}}"
    ).invoke("go")
    assert (run.status, run.usage.model_calls) == ("failed_final", calls) and named in run.error
    assert run.usage.cost == pytest.approx(calls * 0.003)


def test_max_tokens_bites_when_the_provider_reports_no_usage(project):
    project.script("clerk", ever_new_calls(usage=None))
    assert "max_tokens" in project.one_agent("echo", "limits: {max_tokens: 500}").invoke("go").error


def test_the_deadline_cuts_a_model_call_short(project):
    project.script("clerk", say() | {"delay": 60})
    run = project.one_agent(more="limits: {deadline: 300ms}").invoke("go")
    assert run.status == "failed_final" and "deadline (0.3s)" in run.error


def test_waiting_for_a_person_does_not_count_toward_the_deadline(project):
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    flow = project.one_agent()
    request = flow.invoke("go").pending[0]
    project.query("UPDATE runs SET created_at = 0, updated_at = 0")
    assert flow.decide(request.id, "approve").status == "completed"


def test_a_persons_retry_goes_on_from_the_failed_call(project):
    project.script("clerk", call("payment.refund", order_id="A", amount=199), {"status": 400})
    flow = project.one_agent(more="tool: {name: payment.refund, repeatable: true}\n" + TO_A_PERSON)
    (request,) = flow.invoke("go").pending
    assert (request.kind, request.node) == ("fallback", "clerk") and "HTTP 400" in request.reason
    project.script("clerk", call("payment.refund", order_id="A", amount=199), say())
    assert project.compile().decide(request.id, "retry").output == "done"
    assert (project.paid(), len(project.model.requests)) == ([199], 3)


def test_a_person_can_answer_for_the_agent_or_abort(project):
    project.script("judge", {"status": 400})
    flow = project.compile("""
        flow: f
        agent: {name: judge, system: judge, output: {amount: number}}
        step: {name: pay, tool: payment.refund, args: {order_id: A, amount: "{{ judge.result.amount }}"}}
        route: {from: judge, to: pay}
        fallback: {when: agent_error, action: notify.human}
    """)
    request = flow.invoke("go").pending[0]
    with pytest.raises(handrail.InputError, match="'amount' is a required property"):
        flow.decide(request.id, "answer", {})
    assert flow.decide(request.id, "answer", {"amount": 20}).status == "completed" and project.paid() == [20]
    run = flow.decide(flow.invoke("go").pending[0].id, "abort", by="ben")
    assert run.status == "failed_final" and "aborted by ben" in run.error and flow.resume(run.run_id) == run


def test_retries_by_a_person_are_bounded_too(project):
    project.script("clerk", {"status": 400})
    flow = project.one_agent(more=TO_A_PERSON)
    run = flow.invoke("go")
    for _ in range(3):
        run = flow.decide(run.pending[0].id, "retry")
    assert run.status == "failed_retryable" and "max_repeats (3)" in run.error


@pytest.mark.parametrize("limits", ["{max_steps: 2}", "{max_tokens: 2000}"])
def test_a_retry_past_a_limit_grants_that_much_again(project, limits):
    project.script("clerk", ever_new_calls(**COSTLY))
    flow = project.one_agent("echo", f"limits: {limits}\n{TO_A_PERSON}")
    first = flow.invoke("go")
    second = flow.decide(first.pending[0].id, "retry")
    assert (first.usage.model_calls, second.usage.model_calls, second.status) == (2, 4, "waiting_human")


def test_a_retry_after_a_loop_takes_the_route(project):
    project.script("p", say())
    flow = project.compile(f"{PING_PONG}    {TO_A_PERSON}")
    assert flow.decide(flow.invoke("go").pending[0].id, "retry").usage.model_calls == 13


@pytest.mark.parametrize(
    ("turn", "handler"),
    [
        (call("nothing"), "tool_error"),
        (ever_new_calls(), "limit"),
        (call("echo"), "loop"),
        ({"status": 400}, "agent_error"),
    ],
)
def test_each_trigger_picks_its_own_rule(project, turn, handler):
    triggers = ["tool_error", "limit", "loop", "agent_error"]
    project.script("clerk", turn)
    steps = ", ".join(f"{{name: on_{name}, tool: echo, args: {{value: {name}}}}}" for name in triggers)
    rules = ", ".join(f"{{when: {name}, action: on_{name}, agent: clerk}}" for name in triggers)
    run = project.one_agent("echo", f"step: [{steps}]\nfallback: [{rules}]\nlimits: {{max_steps: 6}}").invoke(
        "go"
    )
    assert (run.status, run.output) == ("completed", {"value": handler})


def test_a_fallback_agent_is_told_why_and_a_fallback_that_leads_back_is_bounded(project):
    project.script("worker", {"status": 400})
    project.script("helper", result(again=True))
    run = project.compile("""
        flow: f
        agent: [{name: worker, system: worker}, {name: helper, system: helper}]
        route: {from: helper, to: worker, condition: helper.result.again}
        fallback: [{when: limit, action: fail}, {when: agent_error, action: helper}]
    """).invoke("go")
    assert "this failure: worker: the model" in project.model.requests[1]["messages"][1]["content"]
    assert (run.status, len(project.model.requests)) == (
        "failed_retryable",
        7,
    ) and "max_repeats (3)" in run.error
