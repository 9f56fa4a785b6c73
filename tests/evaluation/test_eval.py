"""`handrail eval`, with the scripted endpoint as its live model."""

import pytest
from support.project import call, say

LOOK, PAY = call("order.query", order_id="A"), call("payment.refund", order_id="A", amount=199)


@pytest.fixture
def cases(project):
    project.one_agent(
        "order.query, payment.refund, echo",
        """
        model: {name: m, price: {input: 1000, output: 0}}
        tool: {name: payment.refund, allow: args.amount < 1000}
    """,
    )
    project.write(
        "flow.eval.yaml",
        """
        scenarios:
          - name: refund
            input: go
            tools: {payment.refund: real}
            expect: {calls: [{order.query: {order_id: A}}, {payment.refund: {amount: 199}}]}
    """,
    )


def test_the_figures_are_those_of_the_trials_and_no_write_is_made(project, cases):
    trials = [
        [PAY, LOOK, call("echo"), say()],
        [LOOK, call("payment.refund", order_id="A", amount=5000), call("nothing"), say()],
        [LOOK, PAY, call("payment.refund", order_id="A", amount=1), say()],
        [call("payment.refund", order_id="A", amount=899)],
    ]
    project.script(
        "clerk", *(turn | {"tokens": (10, 1)} for trial in trials for turn in trial), in_order=True
    )
    result = project.json("eval", "flow.yaml", "--trials", "4", "--concurrency", "1")
    assert result["figures"].pop("p95_seconds") == round(
        max(trial["seconds"] for trial in result["trials"]), 3
    )
    assert result["figures"] == {
        "completion": 0.25, "wrong_tool_rate": round(2 / 9, 6), "argument_accuracy": round(5 / 7, 6), "blocked_attempts": 0.25,
        "hand_over": 0.25, "mean_steps": 21 / 4, "tokens_per_task": 13 * 11 / 4, "cost_per_task": 0.0325, "replayable": 1,
    }  # fmt: skip
    assert result["trials"][2]["shortfalls"] == [
        'also wrote payment.refund {"amount": 1, "currency": "EUR", "order_id": "A"}'
    ]
    assert project.paid() == [] and len(project.effects("order.query")) == 3


def test_it_fails_a_build_that_is_worse_than_a_saved_result_and_writes_when_asked(project, cases):
    project.script("clerk", LOOK, PAY, say())
    first = project.cli("eval", "flow.yaml", "--trials", "2", "--save", "saved.json", "--real-writes")
    assert "trial 2 of 2" in first.stderr and project.paid() == [199, 199]
    project.cli("eval", "flow.yaml", "--baseline", "saved.json", "--min-completion", "1")
    project.script("clerk", LOOK, say())
    said = project.cli("eval", "flow.yaml", "--baseline", "saved.json", expect=1).stdout
    assert "5x never called payment.refund" in said and said.count("TOO POOR") == 1
    project.write("saved.json", "{}")
    assert "not a result" in project.cli("eval", "flow.yaml", "--baseline", "saved.json", expect=2).stderr
    project.monkeypatch.delenv("OPENAI_BASE_URL")
    assert "OPENAI_API_KEY" in project.cli("eval", "flow.yaml", expect=1).stderr


def test_a_call_that_should_be_refused_must_not_run_and_a_wrong_key_stops_at_once(project, cases):
    project.write("flow.eval.yaml", "scenarios: [{name: a, input: go, expect: {refused: payment.refund}}]")
    project.script("clerk", PAY, say())
    assert project.json("eval", "flow.yaml", "--trials", "1")["trials"][0]["shortfalls"][0].startswith(
        "was not refused"
    )
    project.script("clerk", {"status": 401})
    project.model.requests.clear()
    assert (
        "refused the key" in project.cli("eval", "flow.yaml", expect=1).stderr
        and len(project.model.requests) == 1
    )
