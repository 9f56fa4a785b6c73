"""Databases from each schema version, each with a waiting run. They are never regenerated.

`stored/waiting` was written by the released 0.1.0, and holds a run at each place where one can wait. Its
`audit.json` has the trails as that version read them.
"""

import json
import shutil

import pytest
from langgraph.types import Command
from support.project import call, result, say
from support.stored import FIXTURES, WAITING, load

from handrail.storage.migrations import migrations

pytestmark = pytest.mark.databases


@pytest.mark.parametrize("version", range(1, len(migrations()) + 1))
def test_a_waiting_run_from_each_schema_version_opens_whole_and_finishes(project, version):
    load(project, FIXTURES / f"schema-{version}.sql")
    shutil.copy(FIXTURES / "flow.yaml", project.folder)
    flow = project.compile()
    project.script("clerk", call("payment.refund", order_id="A", amount=199), say("both paid"), in_order=True)
    (request,) = flow.get("waiting").pending
    assert (flow.get("earlier").output, request.args["amount"]) == ("hello", 899)
    assert flow.store.get(("acme", "ana"), "language").value == {"value": "Norwegian"}
    run = flow.decide(request.id, "approve", by="ben")
    assert (run.status, run.output, project.paid()) == ("completed", "both paid", [899])
    assert (
        "already been made" in project.told()[-1]
        and project.model.requests[-1]["messages"][2]["content"] == "hello"
    )
    assert [event.subject for event in flow.audit("waiting") if event.kind == "tool"].count(
        "payment.refund"
    ) == 3
    project.script("clerk", call("payment.refund", order_id="A", amount=1), say())
    project.script("sorter", result(has_orders=False))
    flow.invoke("again", tenant="acme", user="ana", permissions={"pay"})
    assert "already taken" in project.told()[-1]


def refund(order_id, amount):
    return {"order_id": order_id, "amount": amount, "currency": "EUR"}


def payment(order_id, amount):
    return "payment.refund", {"order_id": order_id, "amount": amount}


def go_on(flow, run_id, decision, value=None):
    if decision == "resume":
        return flow.resume(run_id)
    (request,) = flow.get(run_id).pending
    return flow.decide(request.id, decision, value, by="eva")


def said(project):
    """What the user and the agent said in the model's last request."""
    messages = project.model.requests[-1]["messages"]
    return [each["content"] for each in messages if each["role"] in ("user", "assistant") and each["content"]]


def data_told(project):
    return [json.loads(text)["data"] for text in project.told()]


PAID_A, PAID_B = {"refund_id": "R-A"}, {"refund_id": "R-B"}
BEFORE_B = [{"amount": 199}, {"amount": 899}, PAID_A]
"""What a clerk had been told when it stopped: both orders were looked up, and A was paid."""


def test_every_run_of_the_release_opens_whole(project, released):
    flow = released("desk")
    large = refund("B", 899)
    expected = {
        "approval": ("waiting_human", [("approval", "clerk", large)], {}),
        "review": ("waiting_human", [("review", "manager", None)], {"first": PAID_A}),
        "unknown": ("waiting_human", [("outcome_unknown", "clerk", refund("B", 300))], {}),
        "nested": ("waiting_human", [("approval", "pay", large)], {"first": PAID_A}),
        "items": ("waiting_human", [("approval", "clerk", large)], {}),
        "parallel": ("waiting_human", [("approval", "large", large)], {"small": PAID_A}),
        "fallback": ("waiting_human", [("fallback", "clerk", None)], {}),
        "retryable": ("failed_retryable", [], {}),
        "chat": ("completed", [], {"clerk": "noted"}),
        "key-taken": ("completed", [], {"clerk": "paid"}),
        "key-refused": ("completed", [], {"clerk": "refused"}),
        "asked-once": ("completed", [], {"clerk": "paid"}),
        "asked-twice": ("completed", [], {"clerk": "paid again"}),
    }
    runs = {run_id: flow.get(run_id) for run_id in expected}
    assert {
        run_id: (run.status, [(each.kind, each.node, each.args) for each in run.pending], run.results)
        for run_id, run in runs.items()
    } == expected
    assert {
        run_id: [" ".join(filter(None, (e.kind, e.actor, e.subject, e.outcome))) for e in flow.audit(run_id)]
        for run_id in expected
    } == json.loads((WAITING / "audit.json").read_text("utf-8"))
    assert (runs["review"].pending[0].reason, runs["chat"].output) == ("Add to R-A?", "noted")
    assert "HTTP 503" in runs["retryable"].error
    assert (runs["items"].usage.model_calls, runs["items"].usage.tool_calls) == (5, 3)
    assert (project.effects(), project.model.requests) == ([], [])


@pytest.mark.parametrize(
    ("run_id", "name", "effects", "results"),
    [
        ("review", "review", [payment("R-A", 20)], {"first": PAID_A, "manager": {"decision": "approve", "by": "eva", "comment": None}, "second": {"refund_id": "R-R-A"}}),
        ("nested", "outer", [payment("B", 899), payment("R-B", 20)], {"first": PAID_A, "nested": PAID_B, "last": {"refund_id": "R-R-B"}}),
        ("parallel", "parallel", [payment("B", 899), ("echo", {"value": "R-A R-B"})], {"small": PAID_A, "large": PAID_B, "both": {"value": "R-A R-B"}}),
    ],
    ids=["review", "nested", "parallel"],
)  # fmt: skip
def test_steps_of_the_release_do_only_what_is_left(project, released, run_id, name, effects, results):
    run = go_on(released(name), run_id, "approve")
    assert (run.status, run.pending, run.results) == ("completed", [], results)
    assert project.effects() == effects


@pytest.mark.parametrize(
    ("run_id", "name", "decision", "value", "turns", "paid"),
    [
        ("approval", "desk", "approve", None, [], [899]),
        ("unknown", "desk", "retry", None, [], [300]),
        ("unknown", "desk", "done", PAID_B, [], []),
        ("fallback", "fallback", "retry", None, [call("payment.refund", order_id="B", amount=300)], [300]),
        ("retryable", "desk", "resume", None, [call("payment.refund", order_id="B", amount=300)], [300]),
    ],
    ids=["approval", "unknown-retry", "unknown-done", "fallback", "retryable"],
)
def test_an_agent_of_the_release_keeps_its_lookups_and_pays_nothing_twice(
    project, released, run_id, name, decision, value, turns, paid
):
    within, again, beyond = (call("payment.refund", order_id="A", amount=each) for each in (1, 199, 200))
    project.script("clerk", *turns, within, again, beyond, say("both paid"), in_order=True)
    run = go_on(released(name), run_id, decision, value)
    assert (run.status, run.pending, run.output) == ("completed", [], "both paid")
    assert project.effects() == [*(payment("B", amount) for amount in paid), payment("A", 1)]
    assert data_told(project) == [*BEFORE_B, PAID_B, PAID_A, PAID_A, None]
    assert "already been made" in project.told()[-2] and "refused, because its rule" in project.told()[-1]
    assert said(project) == ["refund both"]


@pytest.mark.parametrize(
    ("decision", "value", "paid"),
    [("approve", None, [899]), ("edit", {"amount": 898}, [898]), ("edit", {"amount": 900}, [])],
    ids=["approve", "edit-within", "edit-beyond"],
)
def test_an_item_of_the_release_goes_on_alone_under_its_own_lookup(project, released, decision, value, paid):
    project.script("clerk for B", say("B settled"))
    run = go_on(released("items"), "items", decision, value)
    assert (run.status, run.output) == ("completed", ["A paid", "B settled"])
    assert project.effects() == [payment("B", amount) for amount in paid]
    assert data_told(project) == [{"amount": 899}, PAID_B if paid else None]
    assert len(project.model.requests) == 1


def test_a_graph_thread_of_the_release_finishes_and_takes_another_turn(project, released):
    graph, config = released("desk").graph, {"configurable": {"thread_id": "direct"}}
    (interrupt,) = graph.get_state(config).interrupts
    (request,) = interrupt.value["pending"]
    assert (request["kind"], request["args"]) == ("approval", refund("B", 899))
    within, again = (call("payment.refund", order_id="A", amount=each) for each in (1, 199))
    project.script("clerk", within, again, say("both paid"), in_order=True)
    state = graph.invoke(Command(resume={"request_id": request["id"], "decision": "approve"}), config)
    assert (state["output"], "__interrupt__" in state) == ("both paid", False)
    assert data_told(project) == [*BEFORE_B, PAID_B, PAID_A, PAID_A]
    assert said(project) == ["hi", "hello", "refund both"]
    project.script("clerk", say("welcome"))
    assert graph.invoke({"input": "thanks"}, config)["output"] == "welcome"
    assert said(project) == ["hi", "hello", "refund both", "both paid", "thanks"]
    assert project.effects() == [payment("B", 899), payment("A", 1)]


def test_an_agent_sees_the_thread_and_the_memory_of_the_release(project, released):
    flow = released("desk")
    project.script("clerk", say("hei"))
    assert flow.invoke("and now?", tenant="acme", user="ana", thread="chat").output == "hei"
    *history, task = said(project)
    assert history == ["I speak Norwegian", "noted"] and task.startswith("and now?")
    assert data_told(project)[0] == {"amount": 199}
    flow.invoke("a new talk", tenant="acme", user="ana")
    assert "Bokmål" in str(project.model.requests[-1]["messages"])
    assert flow.store.get(("acme", "ana"), "language").value == {"value": "Bokmål"}


def test_runs_of_the_release_that_met_another_runs_write_replay_the_same(project, released):
    replays = {
        ": refused": project.start("replay", "key-refused", "--flow", "once.yaml", "--json"),
        "needs a person": project.start("replay", "asked-twice", "--flow", "desk.yaml", "--json"),
    }
    for cause, process in replays.items():
        output, errors = process.communicate()
        assert process.returncode == 0, output + errors
        replay = json.loads(output)
        assert (replay["differs"], replay["same"][-1]) == (False, "the run is completed")
        assert any(cause in sentence for sentence in replay["same"])
    assert (project.effects(), project.model.requests) == ([], [])
