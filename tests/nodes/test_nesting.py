"""Approvals, limits, fallbacks and undo across sub-flows, composite tools, items and branches."""

import pytest
from support.project import call, say
from support.steps import echoes, pay, visited

from handrail import ToolError, tool

pytestmark = pytest.mark.databases

PAYING = f"""
    flow: paying
    description: Look an order up and refund it.
    input: {{order: string, amount: number}}
    step: [{{name: look, tool: order.query, args: {{order_id: "{{{{ input.order }}}}"}}}}, {pay("pay", "{{ input.amount }}", "{{ input.order }}")}, {echoes("after")}]
    route: [{{from: look, to: pay}}, {{from: pay, to: after}}]
"""


def test_approvals_identity_and_the_ledger_carry_through_a_sub_flow(project):
    project.write("paying.yaml", PAYING)
    flow = project.compile(f"""
        flow: f
        tool: {{name: payment.refund, permission: pay}}
        step: [{{name: sub, flow: paying.yaml, args: {{order: B, amount: 899}}}}, {pay("again", 899, "B")}]
        route: {{from: sub, to: again, condition: sub.result.value == "after"}}
    """)
    assert "lacks the permission 'pay'" in flow.invoke("go").error
    (request,) = flow.invoke("go", permissions={"pay"}).pending
    project.write("paying.yaml", PAYING.replace("value: after", "value: edited"))
    assert project.json("decide", request.id, "approve")["output"] == {"refund_id": "R-B"}
    assert project.paid() == [899] and len(project.effects("order.query")) == 2


def test_limits_and_models_carry_into_a_sub_flow_and_a_retry_goes_on_inside_it(project):
    project.write("inner.yaml", "{flow: inner, agent: {name: a, model: fast, system: inner, tools: echo}}")
    project.script("inner", *(call("echo", value=n) for n in range(3)), say())
    flow = project.compile("""
        flow: f
        model: {name: fast, id: quick-1}
        step: {name: sub, flow: inner.yaml, args: {input: "Do {{ input }}"}}
        fallback: {when: limit, action: notify.human}
        limits: {max_steps: 2}
    """)
    (request,) = flow.invoke("this").pending
    assert request.node == "sub" and "max_steps (2)" in request.reason
    run = flow.decide(request.id, "retry")
    assert (run.output, run.usage.model_calls, visited(project)) == ("done", 4, [0, 1, 2])
    assert (project.model.requests[0]["model"], project.model.requests[0]["messages"][1]["content"]) == (
        "quick-1",
        "Do this",
    )


def test_a_composite_tool_is_one_tool_whose_parts_each_pass_the_gate(project):
    project.write("paying.yaml", PAYING)
    large = call("settle", order="B", amount=899)
    project.script("clerk", call("settle", order="A", amount=13), large, large, say())
    flow = project.one_agent(
        "settle", "tool: {name: settle, flow: paying.yaml, risk: write_irreversible, approval: false}"
    )
    (request,) = flow.invoke("go").pending
    assert (
        project.model.requests[0]["tools"][0]["function"]["description"] == "Look an order up and refund it."
    )
    assert (request.tool, visited(project)) == (
        "payment.refund",
        [],
    ) and "The bank declined" in project.told()[0]
    assert project.compile().decide(request.id, "approve").status == "completed"
    assert (project.paid(), visited(project), len(project.effects("order.query"))) == ([899], ["after"], 2)


def test_undo_reaches_into_sub_flows_and_stops_other_branches(project):
    project.write("paying.yaml", PAYING + "    tool: {name: payment.refund, undo: payment.recall}")
    run = project.compile(f"""
        flow: f
        step: [{{name: sub, flow: paying.yaml, args: {{order: A, amount: 5}}}}, {pay("fails", 13)}, {echoes("side", "never")}]
        route: [{{from: sub, to: [fails, side]}}, {{from: side, to: never}}]
        fallback: {{when: tool_error, action: undo}}
    """).invoke("go")
    assert run.status == "failed_final" and project.effects("payment.recall") == [{"refund_id": "R-A"}]
    assert visited(project) == ["after", "side"]


def test_a_calling_flows_rules_add_to_a_sub_flows(project):
    project.write(
        "paying.yaml", PAYING + "    tool: {name: payment.refund, approver: cfo, once_per: order_id}"
    )
    flow = project.compile("""
        flow: f
        input: {amount: number}
        tool: {name: payment.refund, approver: lead, once_per: [order_id, amount], undo: payment.recall}
        step: [{name: sub, flow: paying.yaml, args: {order: B, amount: "{{ input.amount }}"}}, {name: bad, tool: order.query, args: {order_id: C}}]
        route: {from: sub, to: bad, condition: input.amount == 1}
        fallback: {when: tool_error, action: undo}
    """)
    assert "Undone: payment.refund" in flow.invoke({"amount": 1}).error
    (request,) = flow.invoke({"amount": 899}).pending
    assert request.approvers == ("cfo", "lead")
    flow.decide(request.id, "approve", permissions={"cfo", "lead"})
    assert "already taken" in flow.invoke({"amount": 5}).error and project.paid() == [1, 899]


def test_a_reversible_composite_is_not_repeated_and_its_parts_narrow_its_result(project):
    project.write(
        "inner.yaml",
        """
        flow: inner
        tool: {name: order.query, fields: nothing}
        step: [{name: a, tool: flag.set, args: {on: true}}, {name: b, tool: flag.set, args: {on: false}}, {name: c, tool: order.query, args: {order_id: A}}]
        route: [{from: a, to: b}, {from: b, to: c}]
    """,
    )
    project.script("clerk", call("both", input=""), call("both", input=""), say())
    project.one_agent("both", "tool: {name: both, flow: inner.yaml, risk: write_reversible}").invoke("go")
    assert len(project.effects("flag.set")) == 2 and "199" not in str(project.told())


def test_a_composite_whose_parts_are_all_undone_frees_its_business_key(project):
    project.write("paying.yaml", PAYING + "    tool: {name: payment.refund, undo: payment.recall}")
    project.script("clerk", call("settle", order="A", amount=5), {"status": 400})
    more = "tool: {name: settle, flow: paying.yaml, risk: write_reversible, once_per: order}\nfallback: {when: agent_error, action: undo}"
    flow = project.one_agent("settle", more)
    assert ["Not undone" in flow.invoke("go").error for _ in range(2)] == [
        False,
        False,
    ] and project.paid() == [5, 5]


def test_requests_that_a_fallback_leaves_behind_are_withdrawn(project):
    flow = project.compile(f"""
        flow: f
        input: {{amounts: "number[]"}}
        step: {pay("s", "{{ item }}")[:-1]}, for_each: input.amounts}}
        review: {{name: manager, ask: What now}}
        fallback: {{when: tool_error, action: manager}}
    """)
    requests = flow.invoke({"amounts": [600, 600]}).pending
    assert sum("an equal call" in request.reason for request in requests) == 1
    assert [request.kind for request in flow.decide(requests[0].id, "reject").pending] == ["review"]


def test_a_retry_of_a_sub_flow_that_undid_itself_starts_it_over(project):
    answers = iter([False, True])

    @tool(risk="read_only")
    def verify():
        if not next(answers):
            raise ToolError("unhealthy")
        return "healthy"

    project.write(
        "inner.yaml",
        f"""
        flow: inner
        tool: {{name: payment.refund, undo: payment.recall}}
        step: [{pay("pay", 5)}, {{name: verify, tool: verify}}]
        route: {{from: pay, to: verify}}
        fallback: {{when: tool_error, action: undo}}
    """,
    )
    text = "{flow: f, step: {name: s, flow: inner.yaml, args: {input: go}}, fallback: {when: tool_error, action: notify.human}}"
    flow = project.compile(text, tools=[verify])
    assert flow.decide(flow.invoke("go").pending[0].id, "retry").output == "healthy"
    assert [name for name, _ in project.effects()] == ["payment.refund", "payment.recall", "payment.refund"]


def test_a_limit_of_the_whole_run_is_one_request_for_all_items(project):
    project.script("", say() | {"usage": {"prompt_tokens": 50, "completion_tokens": 50}})
    flow = project.compile("""
        flow: f
        input: {items: "any[]"}
        agent: {name: a, for_each: input.items, concurrency: 2}
        fallback: {when: limit, action: notify.human}
        limits: {max_tokens: 1000}
    """)
    (request,) = flow.invoke({"items": list(range(18))}).pending
    assert flow.decide(request.id, "retry").output == ["done"] * 18


def test_two_branches_that_fail_together_share_one_undo(project):
    flow = project.compile(f"""
        flow: f
        tool: [{{name: payment.refund, undo: payment.recall}}, {{name: payment.recall, approval: true}}]
        step: [{pay("top", 5)}, {pay("a", 13, "B")}, {pay("b", 13, "C")}]
        route: {{from: top, to: [a, b]}}
        fallback: {{when: tool_error, action: undo}}
    """)
    (request,) = flow.invoke("go").pending
    assert (
        flow.decide(request.id, "approve").status == "failed_final"
        and len(project.effects("payment.recall")) == 1
    )
