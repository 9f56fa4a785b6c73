"""Refusals, failures and requests carry a code and its values, beside a sentence that says the same."""

import json
from pathlib import Path
from string import Formatter
from typing import get_args

import pytest
from support.project import call, say

from handrail.core.reasons import SENTENCES, Code, Reason
from handrail.storage.migrations.old_reasons import reason_of

LARGE = call("payment.refund", order_id="B", amount=899)
NO_ORDER = {"code": "tool_failed", "values": {"text": "There is no order Z."}}
FAILING = """
    flow: f
    step: {name: s, tool: order.query, args: {order_id: Z}}
    fallback: {when: tool_error, action: notify.human}
"""


def example(code):
    by_spec = {"": "x", "json": {"a": 1}, "list": ["a", "b"], "all": ["a", "b"], "past": "edit"}
    cause = Reason("max_steps", {"node": "n", "limit": 2}).as_data()
    fields = [(name, spec) for _, name, spec, _ in Formatter().parse(SENTENCES[code]) if name]
    return Reason(code, {name: cause if name == "cause" else by_spec.get(spec, 3) for name, spec in fields})


def finished(events):
    return [event.data for event in events if event.kind == "tool_finished"]


def test_every_code_has_a_sentence_and_is_in_the_docs():
    docs = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
    assert set(SENTENCES) == set(get_args(Code))
    assert [code for code in SENTENCES if not str(example(code)) or f"`{code}`" not in docs] == []


def test_the_migration_reads_a_requests_sentence_back():
    never_asked = {"bad_arguments", "no_such_tool", "rejected", "expired"}
    any_text = {"tool_failed", "review", "question", "undo", "writes_left"}
    reasons = [example(code) for code in SENTENCES.keys() - never_asked - any_text]
    assert [reason_of(str(each)) for each in reasons] == reasons


def test_a_step_leaves_out_the_advice_for_a_model():
    said, rejected = 'A person rejected this call, so it was not run. Their reason: "no".', {"comment": "no"}
    assert str(Reason("rejected", rejected)) == f"{said} Do not repeat it."
    assert str(Reason("rejected", rejected).leading_to("step_failed", node="s")) == f"step s failed: {said}"


@pytest.mark.databases
def test_codes_reach_requests_and_events_and_survive_a_restart(project):
    project.script("clerk", call("order.query", order_id="A"), call("order.query"), LARGE, say())
    flow, events = project.one_agent(), []
    run = flow.invoke("go", on_event=events.append)
    flow.close()
    (request,) = (flow := project.compile()).get(run.id).pending
    assert (request.code, request.values) == ("rule_applies", {"rule": "args.amount > 500"})
    assert [request] == run.pending and events[-1].data == request.as_data()
    run = flow.decide(request.id, "reject", "too much", by="ben", on_event=events.append)
    assert [each["code"] for each in finished(events)] == [None, "bad_arguments", "rejected"]
    assert finished(events)[-1]["values"] == {"comment": "too much"}
    assert (run.error, run.error_code, run.error_values) == (None, None, {})


@pytest.mark.databases
def test_a_failures_code_reaches_its_request_and_the_run_across_restarts(project):
    (request,) = project.compile(FAILING).invoke("go").pending
    failure = {"code": "step_failed", "values": {"node": "s", "cause": NO_ORDER}}
    assert {"code": request.code, "values": request.values} == failure
    run = project.compile().decide(request.id, "abort", by="ben")
    assert run.error == "step s failed: There is no order Z. (aborted by ben)"
    assert (run.error_code, run.error_values) == ("aborted", {"by": "ben", "cause": failure})
    assert project.compile().get(run.id) == run


def test_a_resumed_run_loses_its_code(project):
    project.script("clerk", call("order.query", order_id="A"), LARGE)
    flow = project.one_agent()
    for event in (events := flow.stream("go", run_id="r")):
        if event.kind == "run_started":
            break
    events.close()
    assert flow.get("r").error_code == "interrupted"
    assert flow.resume("r").error_code is flow.get("r").error_code is None


def test_requests_of_the_release_get_their_codes_and_its_errors_a_general_one(released):
    flow = released("desk")
    asked = [flow.get(run_id).pending[0] for run_id in ("approval", "review", "unknown", "fallback")]
    assert [each.code for each in asked] == ["rule_applies", "review", "outcome_unknown", "model_failed"]
    assert all(str(Reason(each.code, each.values)) == each.reason for each in asked)
    run = flow.get("retryable")
    assert (run.error_code, run.error_values) == ("other", {"text": run.error})


HIDING = """
    from handrail import tool

    @tool("look", risk="read_only", fields=["name"])
    def look():
        return {"name": "shown", "pin": "hush"}

    @tool("charge", risk="write_irreversible", approval=False, once_per=["order"])
    def charge(order: str, pin: str, note: str = ""):
        return {}
"""
PIN = "'{{ look.result.pin }}'"


@pytest.mark.parametrize(
    ("code", "nodes"),
    [
        ("review", f"]\nreview: {{name: b, ask: {PIN}}}\nroute: {{from: look, to: b}}"),
        ("question", f", {{name: b, tool: ask.human, args: {{question: {PIN}}}}}]\nroute: {{from: look, to: b}}"),
        *(
            (code, f""", {{name: a, tool: charge, args: {{order: o, pin: {PIN}}}}},
                {{name: b, tool: charge, args: {{order: {order}, pin: {PIN}, note: again}}}}]
route: [{{from: look, to: a}}, {{from: a, to: b}}]""")
            for code, order in [("key_used", "o"), ("similar_own_key", "O")]
        ),
    ],
    ids=["review", "question", "taken", "similar"],
)  # fmt: skip
def test_values_hold_nothing_that_fields_hide(project, code, nodes):
    project.write("tools.py", HIDING)
    flow, events = project.compile(f"flow: f\nstart: look\nstep: [{{name: look, tool: look}}{nodes}"), []
    run = flow.get(flow.invoke("go", on_event=events.append).id).narrowed()
    seen = [*(event.narrowed().data for event in events), *(each.as_data() for each in run.pending)]
    assert code in [each.get("code") for each in seen]
    assert "hush" not in json.dumps([run.error_values, *(each.get("values") for each in seen)])


@pytest.mark.databases
def test_erase_takes_even_a_short_name_and_comment_out_of_values(project):
    flow = project.compile("""
        flow: f
        step: {name: s, tool: payment.refund, args: {order_id: B, amount: 899}}
        fallback: {when: tool_error, action: notify.human}
    """)

    def rejected():
        return flow.decide(flow.invoke("go").pending[0].id, "reject", "nø!", by="Zø")

    waiting, aborted = rejected(), flow.decide(rejected().pending[0].id, "abort", by="Jo")
    assert waiting.pending[0].values["cause"]["values"] == {"comment": "nø!"}
    for name in ("Zø", "Jo"):
        project.json("erase", "--user", name)
    (request,), run = flow.get(waiting.id).pending, flow.get(aborted.id)
    assert request.values["cause"] == {"code": "rejected", "values": {"comment": None}}
    assert str(Reason(request.code, request.values)) == request.reason
    assert run.error_values == {"by": "(erased)", "cause": {"code": "step_failed", "values": request.values}}
    assert "nø!" not in project.stored()
    assert "nø!" not in flow.decide(request.id, "abort", by="ben").error
