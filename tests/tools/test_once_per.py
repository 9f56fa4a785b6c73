"""A `once_per` key belongs to its tool, on the whole database."""

import pytest
from support.project import call, say, together

import handrail

pytestmark = pytest.mark.databases

ONCE = ", once_per: order_id"


def refunds(project, rules="", name="refunds"):
    text = f"""
        flow: {name}
        input: {{order: string, amount: number}}
        tool: {{name: payment.refund{rules}}}
        step: {{name: pay, tool: payment.refund, args: {{order_id: "{{{{ input.order }}}}", amount: "{{{{ input.amount }}}}"}}}}
    """
    return project.enter_context(handrail.compile(project.write(f"{name}.yaml", text)))


def refund(flow, order, amount=5, **start):
    return flow.invoke({"order": order, "amount": amount}, **start)


def orders(project):
    return [args["order_id"] for args in project.effects("payment.refund")]


def test_a_key_holds_in_both_directions_for_a_flow_without_the_rule(project):
    strict, lax = refunds(project, ONCE), refunds(project, name="lax")
    refund(strict, "A")
    assert "already taken" in refund(lax, "A", 6).error
    refund(lax, "B")
    assert "already taken" in refund(strict, "B", 6).error
    assert "already taken" in refund(lax, "B", 7).error
    assert refund(lax, "a").pending and orders(project) == ["A", "B"]


def test_flows_with_different_rules_are_each_held_to_both(project):
    by_order, by_amount = refunds(project, ONCE), refunds(project, ", once_per: amount", "other")
    refund(by_order, "A", 1)
    refund(by_amount, "B", 2)
    assert "same order_id" in refund(by_amount, "A", 3).error
    assert "same amount" in refund(by_order, "C", 2).error
    assert project.paid() == [1, 2]


@pytest.mark.parametrize("earlier", ["refunds", "other"])
def test_a_new_rule_covers_the_writes_that_stand_in_the_ledger(project, earlier):
    before = refunds(project, name=earlier)
    for order, amount in [("A", 1), ("A", 2), ("B", 3), ("declined", 13)]:
        refund(before, order, amount, tenant="acme")
    flow = refunds(project, ONCE)
    assert all("already taken" in refund(flow, order, tenant="acme").error for order in "AB")
    assert "differs only in case" in refund(flow, "b", tenant="acme").pending[0].reason
    assert refund(flow, "declined", tenant="acme").status == refund(flow, "A").status == "completed"
    assert orders(project) == ["A", "A", "B", "declined", "A"]


def test_a_new_rule_covers_an_earlier_write_with_an_unknown_outcome(project):
    sent = []

    @handrail.tool(risk="write_reversible")
    def pay(order: str):
        sent.append(order)
        raise ConnectionResetError

    project.script("clerk", call("pay", order="A"), say())
    project.one_agent("pay", tools=[pay]).invoke("go")
    project.one_agent("pay", "tool: {name: pay, once_per: order}", tools=[pay]).invoke("go")
    assert sent == ["A"] and "no known outcome" in project.told()[0]


def test_removing_the_rule_lifts_it_and_putting_it_back_covers_the_time_between(project):
    refund(refunds(project, ONCE), "A")
    without = refunds(project)
    assert [refund(without, order).status for order in "AB"] == ["completed"] * 2
    again = refunds(project, ONCE)
    assert all("already taken" in refund(again, order).error for order in "AB")
    assert orders(project) == ["A", "A", "B"]


def test_a_rule_stays_while_another_flow_has_it(project):
    refund(refunds(project, ONCE), "A")
    refund(refunds(project, ONCE, "other"), "B")
    assert "already taken" in refund(refunds(project), "A").error and orders(project) == ["A", "B"]


def test_a_key_that_differs_only_in_case_width_or_outer_spaces_goes_to_a_person(project):
    flow = refunds(project, f"{ONCE}, approval: false")
    refund(flow, "Straße-1")
    near = [
        "straße-1",
        "STRASSE-1",
        " Straße-1",
        "Straße-1\t\n",
        "\u3000Straße-1\u00a0",
        "\uff33traße-\uff11",
    ]
    for order in near:
        (request,) = refund(flow, order).pending
        assert request.args["order_id"] == order and "differs only in case" in request.reason
    for order in ("Straße-2", "Stra ße-1"):
        refund(flow, order)
    refund(flow, "straße-1", tenant="other")
    assert orders(project) == ["Straße-1", "Straße-2", "Stra ße-1", "straße-1"]


def test_a_near_spelling_runs_as_written_only_if_approved_and_is_then_taken_itself(project):
    flow = refunds(project, ONCE)
    refund(flow, "A")
    assert "rejected" in flow.decide(refund(flow, "A ").pending[0].id, "reject").error
    assert flow.decide(refund(flow, "a").pending[0].id, "approve").status == "completed"
    assert all("already taken" in refund(flow, order).error for order in "Aa")
    assert refund(flow, " a").pending and orders(project) == ["A", "a"]


def test_only_its_own_user_is_told_the_spelling_that_was_taken(project):
    flow = refunds(project, ONCE)
    refund(flow, "Ab", user="ana")
    assert '"Ab"' in refund(flow, "ab", user="ana").pending[0].reason
    assert '"Ab"' not in refund(flow, "ab", user="eve").pending[0].reason


@pytest.mark.parametrize(("decision", "paid"), [("approve", ["A", "a"]), ("reject", ["A"])])
def test_an_approval_that_was_asked_before_the_near_spelling_ran_is_asked_again(project, decision, paid):
    flow = refunds(project, ONCE)
    first, second = (refund(flow, order, 899).pending[0] for order in "Aa")
    flow.decide(first.id, "approve")
    (again,) = flow.decide(second.id, "approve").pending
    assert "differs only in case" in again.reason and orders(project) == ["A"]
    assert flow.decide(again.id, decision).pending == [] and orders(project) == paid


def test_an_edit_to_a_near_spelling_is_asked_about_and_runs_as_edited(project):
    flow = refunds(project, ONCE)
    refund(flow, "A")
    (again,) = flow.decide(refund(flow, "B", 899).pending[0].id, "edit", {"order_id": "a"}).pending
    assert "differs only in case" in again.reason and orders(project) == ["A"]
    assert flow.decide(again.id, "approve").status == "completed" and orders(project) == ["A", "a"]


def test_runs_racing_with_near_spellings_pay_once(project):
    spellings = [" " * spaces + order for spaces in range(5) for order in "Aa"]
    runs = refunds(project, ONCE).batch([{"order": order, "amount": 5} for order in spellings])
    assert sorted(run.status for run in runs) == ["completed"] + ["waiting_human"] * 9
    assert project.paid() == [5]


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(("amount", "decision"), [(5, "approve"), (5, "reject"), (899, "approve")])
def test_a_run_with_a_near_spelling_replays_the_same(project, amount, decision):
    flow = refunds(project, ONCE)
    first, run = refund(flow, "A", amount), refund(flow, "a", amount, run_id="r")
    for request in first.pending:
        flow.decide(request.id, "approve")
    while run.pending:
        run = flow.decide(run.pending[0].id, decision)
    paid = project.paid()
    assert "does the same" in project.cli("replay", "r").stdout and project.paid() == paid


def test_near_spellings_in_one_turn_pay_once(project):
    calls = (call("payment.refund", order_id=order, amount=5) for order in "Aa")
    project.script("clerk", together(*calls), say())
    run = project.one_agent(more=f"tool: {{name: payment.refund{ONCE}}}").invoke("go")
    assert run.pending[0].args["order_id"] == "a" and orders(project) == ["A"]


def test_another_file_with_the_same_flow_name_does_not_lift_a_rule(project):
    refund(refunds(project, ONCE), "A")
    copy = project.write("copy.yaml", (project.folder / "refunds.yaml").read_text().replace(ONCE, ""))
    assert "already taken" in refund(project.enter_context(handrail.compile(copy)), "A").error
