"""Never unapproved, and never as someone else."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import AfterValidator
from support.project import call, result, say, together

import handrail
from handrail import ToolContext, tool

pytestmark = pytest.mark.databases

LARGE = call("payment.refund", order_id="B", amount=899)
ALLOW = "tool: {name: payment.refund, allow: args.amount <= calls.order.query.data.amount}"


def refund(amount, order_id="B"):
    return call("payment.refund", order_id=order_id, amount=amount)


def test_approval_looks_at_the_call_not_at_what_an_earlier_agent_said(project):
    project.script("triage", result(amount=100))
    project.script("payer", LARGE, say())
    run = project.compile("""
        flow: f
        agent: [{name: triage, system: triage}, {name: payer, system: payer, tools: payment.refund}]
        route: {from: triage, to: payer, condition: triage.result.amount < 500}
    """).invoke("go")
    assert (run.status, run.pending[0].args["amount"], project.paid()) == ("waiting_human", 899, [])


def test_an_irreversible_write_needs_approval_unless_it_says_otherwise(project):
    tools = [
        tool(risk, risk=risk)(lambda: None)
        for risk in ("read_only", "write_reversible", "write_irreversible")
    ]
    project.script("clerk", together(call("read_only"), call("write_reversible"), call("write_irreversible")))
    run = project.compile(
        '{flow: f, agent: {name: a, system: clerk, tools: [read_only, "write_*"]}}', tools=tools
    ).invoke("go")
    assert ([request.tool for request in run.pending], run.usage.tool_calls) == (["write_irreversible"], 2)


def test_after_a_rejection_the_same_call_is_not_asked_again_and_a_smaller_one_waits(project):
    project.script("clerk", LARGE, LARGE, refund(499), refund(400), say())
    flow = project.one_agent()
    run = flow.decide(flow.invoke("go").pending[0].id, "reject", "ask for photos")
    assert all("ask for photos" in message for message in project.told())
    assert run.pending[0].args["amount"] == 499 and "was rejected" in run.pending[0].reason
    run = flow.decide(run.pending[0].id, "approve")
    assert (run.pending[0].args["amount"], project.paid()) == (400, [499])


def test_an_edit_is_validated_runs_as_edited_and_the_model_is_told(project):
    project.script("clerk", LARGE, refund(449), say())
    flow = project.one_agent()
    request = flow.invoke("go").pending[0]
    for wrong in ({"amount": "lots"}, {"amuont": 450}, None, "450"):
        with pytest.raises(handrail.InputError):
            flow.decide(request.id, "edit", wrong)
    with pytest.raises(handrail.InputError, match="use 'edit'"):
        flow.decide(request.id, "approve", {"amount": 450})
    run = flow.decide(request.id, "edit", {"amount": 450})
    assert (
        project.paid() == [450]
        and "changed the arguments" in project.told()[0]
        and "450" in project.told()[0]
    )
    assert "was edited" in run.pending[0].reason


@pytest.mark.parametrize(
    ("edit", "told"), [({"amount": 900}, "is not met"), ({"order_id": "A", "amount": 5}, "already taken")]
)
def test_an_edit_passes_allow_and_once_per_again(project, edit, told):
    lookups = [call("order.query", order_id=order) for order in "AB"]
    project.script("clerk", together(*lookups, refund(199, "A"), LARGE), say())
    flow = project.one_agent(more=ALLOW.replace("}", ", once_per: order_id}"))
    assert flow.decide(flow.invoke("go").pending[0].id, "edit", edit).status == "completed"
    assert project.paid() == [199] and told in project.told()[-1]


def test_expiry_rejects(project):
    project.script("clerk", LARGE, refund(499), say())
    flow = project.one_agent(more="tool: {name: payment.refund, approval_timeout: 1h}")
    run = flow.invoke("go")
    assert run.pending[0].expires_at == pytest.approx(time.time() + 3600, abs=100)
    project.query("UPDATE requests SET expires_at = 1")
    with pytest.raises(handrail.ConflictError, match="has expired"):
        flow.decide(run.pending[0].id, "approve")
    assert "left to expire" in flow.get(run.run_id).pending[0].reason and project.paid() == []


def test_the_approver_must_hold_the_permission_and_be_of_the_tenant(project):
    project.script("clerk", LARGE, say())
    flow = project.one_agent(more="tool: {name: payment.refund, approver: manager}")
    request = flow.invoke("go", tenant="acme", permissions={"manager"}).pending[0]
    with pytest.raises(handrail.PermissionDeniedError):
        flow.decide(request.id, "approve", permissions={"clerk"})
    with pytest.raises(handrail.NotFoundError):
        flow.decide(request.id, "approve", permissions={"manager"}, tenant="other")
    assert flow.decide(request.id, "approve", permissions="manager", tenant="acme").status == "completed"


@pytest.mark.parametrize(("order", "paid_between"), [((0, 1), [600]), ((1, 0), [])])
def test_several_requests_are_open_at_once_and_their_writes_keep_their_order(project, order, paid_between):
    project.script("clerk", together(refund(600), refund(600), refund(700)), say())
    flow = project.one_agent()
    requests = flow.invoke("go").pending
    assert [request.args["amount"] for request in requests] == [600, 700]
    assert flow.decide(requests[order[0]].id, "approve").pending == [requests[order[1]]]
    assert project.paid() == paid_between
    assert flow.decide(requests[order[1]].id, "approve").status == "completed" and project.paid() == [
        600,
        700,
    ]


def test_an_approval_sent_again_never_approves_a_later_call(project):
    project.script("clerk", LARGE, LARGE, say())
    flow = project.one_agent(more="tool: {name: payment.refund, repeatable: true}")
    first = flow.invoke("go").pending[0]
    second = flow.decide(first.id, "approve", by="ben").pending[0]
    with pytest.raises(handrail.ConflictError, match="by ben"):
        flow.decide(first.id, "approve")
    assert second.id != first.id and project.paid() == [899]


def test_of_eight_processes_that_answer_at_once_one_wins(project):
    project.script("clerk", LARGE, say())
    request = project.one_agent().invoke("go").pending[0]
    # Importing the tools is the last thing that each does before it decides.
    with (project.folder / "tools.py").open("a") as tools:
        tools.write('\nimport handrail.cli.running, handrail.models.endpoint\nrecord("ready")\n')
        tools.write(
            'while Path(os.environ["EFFECTS"]).read_text().count("ready") < 8:\n    time.sleep(0.002)\n'
        )
    decisions = ["approve", "reject"] * 4
    racers = [
        project.start("decide", request.id, decision, "--by", f"p{n}", "--json")
        for n, decision in enumerate(decisions)
    ]
    answers = [json.loads(racer.communicate()[0]) for racer in racers]
    (winner,) = (n for n, racer in enumerate(racers) if racer.returncode == 0)
    assert (
        sum(
            f"already answered '{decisions[winner]}' by p{winner}" in str(answer["error"])
            for answer in answers
        )
        == 7
    )
    assert project.paid() == [899] * (decisions[winner] == "approve")


def test_two_requests_of_one_run_can_be_decided_at_once(project):
    project.script("clerk", together(refund(600), refund(700)), say())
    requests = project.one_agent().invoke("go").pending
    with ThreadPoolExecutor() as pool:
        runs = list(
            pool.map(
                lambda flow, request: flow.decide(request.id, "approve"),
                [project.compile(), project.compile()],
                requests,
            )
        )
    assert "completed" in [run.status for run in runs] and project.paid() == [600, 700]


def test_an_agent_can_ask_the_user(project):
    project.script("clerk", call("ask.human", question="Which order?"), say())
    flow = project.one_agent("ask.human")
    (request,) = flow.invoke("go").pending
    assert (request.kind, request.reason, request.decisions) == ("question", "Which order?", ("answer",))
    assert project.compile().decide(request.id, "answer", "A").status == "completed"
    assert json.loads(project.told()[0])["data"] == "A"


@pytest.mark.parametrize(
    ("turns", "paid"),
    [
        ([refund(100, "A")], []),
        ([call("order.query", order_id="B"), refund(100, "A")], []),
        ([call("order.query", order_id="A"), call("order.query", order_id="B"), refund(400, "A")], []),
        ([call("order.query", order_id="C"), refund(1, "C")], []),
        ([call("order.query", order_id="A"), call("order.query", order_id="B"), refund(199, "A")], [199]),
        ([together(call("order.query", order_id="A"), refund(199, "A"))], [199]),
    ],
)
def test_a_refund_is_allowed_only_by_a_lookup_of_the_same_order(project, turns, paid):
    project.script("clerk", *turns, say())
    assert project.one_agent(more=ALLOW).invoke("go").status == "completed"
    assert project.paid() == paid and ("was refused" in project.told()[-1]) == (not paid)


def test_a_missing_value_needs_approval(project):
    project.script("clerk", refund(1), say())
    run = project.one_agent(more="tool: {name: payment.refund, approval: not user.claims.trusted}").invoke(
        "go"
    )
    assert "missing value" in run.pending[0].reason


def test_a_tool_is_not_offered_or_run_without_its_permission_or_outside_its_agent(project):
    project.script("clerk", together(refund(1), call("flag.set", on=True)), say())
    flow = project.one_agent(more="tool: {name: payment.refund, permission: pay}")
    flow.invoke("go", permissions={"other"})
    assert project.offered() == ["order_query"] and project.effects() == []
    assert (
        "lacks the permission 'pay'" in project.told()[0]
        and "your tools are: order_query." in project.told()[1]
    )
    flow.invoke("go", permissions={"pay"})
    assert project.paid() == [1]


def test_identity_comes_from_the_caller_and_lasts_across_a_resume(project):
    seen = []

    @tool(risk="write_irreversible", allow="args.warehouse in user.claims.warehouses")
    def move(warehouse: str, ctx: ToolContext):
        seen.append((ctx.run_id, ctx.tenant, ctx.user, ctx.permissions, ctx.claims))

    forged = call("move", warehouse="north", ctx={"user": "root"})
    project.script("clerk", forged, call("move", warehouse="south"), call("move", warehouse="north"), say())
    who = {"tenant": "acme", "user": "ana", "permissions": {"stock"}, "claims": {"warehouses": ["north"]}}
    run = project.one_agent("move", tools=[move]).invoke("go", run_id="r", **who)
    project.compile(tools=[move]).decide(run.pending[0].id, "approve", by="ben", permissions={"root"})
    assert seen == [("r", *who.values())]
    assert "ctx: unknown name" in project.told()[0] and "ctx" not in json.dumps(
        project.model.requests[0]["tools"]
    )


def test_an_edit_leaves_the_other_arguments_as_they_were_shown(project):
    paid = []

    @tool(risk="write_irreversible")
    def pay(amount: Annotated[int, AfterValidator(lambda dollars: dollars * 100)], note: str):
        paid.append((amount, note))

    project.script("clerk", call("pay", amount=9, note="old"), say())
    flow = project.one_agent("pay", tools=[pay])
    request = flow.invoke("go").pending[0]
    with pytest.raises(handrail.InputError, match="from 800 into 80000"):
        flow.decide(request.id, "edit", {"amount": 800})
    flow.decide(request.id, "edit", request.args | {"note": "new"})
    assert paid == [(900, "new")]


def test_a_lookup_that_left_the_order_out_allows_no_refund(project):
    schema = {"properties": {"order_id": {"type": "string"}, "tracking": {"type": "string"}}}
    lookup = tool("order.query", risk="read_only", parameters=schema)(lambda **by: {"amount": 5000})
    project.script("clerk", call("order.query", tracking="of-B"), refund(400, "A"), say())
    project.one_agent(more=ALLOW, tools=[lookup]).invoke("go")
    assert project.paid() == [] and "was refused" in project.told()[1]


def test_an_approver_added_by_a_deployment_covers_open_requests(project):
    project.script("clerk", LARGE, say())
    request = project.one_agent().invoke("go").pending[0]
    with pytest.raises(handrail.PermissionDeniedError):
        project.one_agent(more="tool: {name: payment.refund, approver: manager}").decide(
            request.id, "approve"
        )
