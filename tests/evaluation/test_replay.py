"""`handrail replay`."""

import pytest
from support.project import call, result, say, together

from handrail.compiler.passes import compile_plan
from handrail.core.loops import run_sync
from handrail.evaluation.replay import as_scenario, replay
from handrail.evaluation.saving import add_scenario
from handrail.evaluation.testing import Suite
from handrail.evaluation.trace import read_trace
from handrail.storage import runs


def assert_replays(project, flow, run):
    """And that it passes as a saved scenario, with no model call and no effect."""
    before, database = (len(project.model.requests), project.effects()), flow.services.database
    trace = run_sync(read_trace(database, database.read_now(runs.find, run.run_id, None)))
    compiled, path = compile_plan("flow.yaml"), project.folder / "flow.test.yaml"
    outcome = run_sync(replay(compiled, trace))
    assert not outcome.differs, outcome
    add_scenario(path, as_scenario(trace, compiled.plan), compiled.plan)
    suite = Suite.load(path)
    assert run_sync(suite.run(suite.scenarios[-1])).failure is None
    assert (len(project.model.requests), project.effects()) == before
    return outcome.same


@pytest.mark.databases("postgres")
def test_it_shows_the_first_difference_of_an_edited_flow_and_saves_a_scenario(project):
    project.example("refund")
    request = project.json(
        "run", "flow.yaml", "A-1002", "--run-id", "r", "--permission", "payment:refund", expect=3
    )["pending"][0]
    project.cli("decide", request["id"], "edit", "--value", '{"amount": 800}')
    asked, original = len(project.model.requests), (project.folder / "flow.yaml").read_text()
    project.write(
        "flow.yaml", original.replace("args.amount <= calls.order.lookup.data.total", "args.amount < 100")
    )
    assert "does the same" in project.cli("replay", "r").stdout
    found = project.json("replay", "r", "--flow", "flow.yaml", expect=1)
    assert (found["same"][-1], "`args.amount < 100` is not met" in found["why"]) == ("cashier starts", True)
    assert found["recorded"].startswith("cashier needs a person") and found["replayed"].endswith(": refused")
    project.write("flow.yaml", original)
    project.cli("replay", "r", "--save")
    assert "already has a scenario" in project.cli("replay", "r", "--save", expect=1).stderr
    assert (project.folder / "flow.test.yaml").read_text().startswith("# `handrail test`")
    assert "7 passed" in project.cli("test").stdout
    assert len(project.model.requests) == asked
    assert project.query("SELECT cents FROM refunds", project.folder / "shop.db") == [(80000,)]


def test_repairs_refusals_repeats_and_odd_values_replay(project):
    flow, small = (
        project.one_agent("payment.refund, order.query, echo"),
        call("payment.refund", order_id="A", amount=199),
    )
    odd = {
        "1e3": "1e3",
        "no": "no",
        "007": 1e20,
        "n": None,
        "tab": "a\tb\n\x00 中",
        "<<": ["~", "null", "", 1.5e-7, True],
    }
    turns = [
        {"calls": [{"echo": '{"value'}, {"nothing": {}}]},
        together(small, small, call("order.query", order_id="Z")),
        call("echo", value=odd),
    ]
    project.script("clerk", *turns, small | {"cut_off": True}, say(""), say(), in_order=True)
    said = assert_replays(project, flow, flow.invoke("go"))
    assert [line.rpartition(": ")[2] for line in said[3:6]] == ["runs", "not repeated", "fails"]


def test_what_earlier_runs_wrote_has_the_same_effect_in_a_replay(project):
    flow = project.one_agent(
        "payment.refund, payment.recall", "tool: {name: payment.refund, once_per: order_id}"
    )
    project.script(
        "clerk", call("payment.refund", order_id="A", amount=5), call("payment.recall", refund_id="R"), say()
    )
    assert_replays(project, flow, flow.invoke("go", thread="t"))
    again = flow.invoke("go", thread="t")
    assert [line.split()[1] for line in assert_replays(project, flow, again)[1:3]] == ["calls", "needs"]


def test_failures_unknown_outcomes_and_peoples_answers_replay(project):
    project.write("flaky.py", "def send():\n    raise OSError\ndef look():\n    raise OSError")
    more = """
        tool: [{name: send, python: "flaky.py:send", risk: write_reversible}, {name: look, python: "flaky.py:look", risk: read_only, retries: 0}]
    """
    flow = project.one_agent("send, look, ask.human", more)
    project.script(
        "clerk",
        {"status": 401},
        call("look"),
        call("send"),
        call("ask.human", question="So?"),
        say(),
        in_order=True,
    )
    run = flow.resume(flow.invoke("go").run_id)
    for decision in [("retry",), ("done", {"id": 1}), ("answer", "yes")]:
        run = flow.decide(run.pending[0].id, *decision)
    assert assert_replays(project, flow, run)[-1] == "the run is completed"


@pytest.mark.parametrize(
    ("example", "given", "decision"),
    [
        ("inventory", {"warehouse": "north"}, "approve"),
        ("replies", {"工单号": "T-1"}, "approve"),
        ("operations", "newest", None),
        ("operations", "41", "approve"),
    ],
)
def test_branches_items_loops_reviews_composites_and_undo_replay(project, example, given, decision):
    project.example(example)
    (project.folder / "flow.test.yaml").unlink()
    flow = project.compile()
    run = flow.invoke(given, permissions=["ops:deploy"], claims={"warehouses": ["north"]})
    if decision:
        run = flow.decide(run.pending[0].id, decision, permissions=["ops:lead"])
    assert run.status == "completed" and len(assert_replays(project, flow, run)) > 8


def test_a_cancelled_run_replays_as_far_as_it_went_and_a_graph_run_is_refused(project):
    flow = project.one_agent()
    project.script("clerk", call("payment.refund", order_id="B", amount=899), result())
    flow.cancel(flow.invoke("go", run_id="r").run_id)
    assert project.json("replay", "r")["same"][-1].startswith("clerk needs a person")
    direct = flow.graph.invoke({"input": "go"}, {"configurable": {"thread_id": "t"}})["run_id"]
    assert "no recording" in project.cli("replay", direct, expect=2).stderr


def test_a_fallback_models_price_a_refusal_and_an_approver_are_part_of_the_recording(project):
    more = """
        model: [{name: cheap, price: {input: 0, output: 0}, fallback: dear}, {name: dear, price: {input: 1000000, output: 0}}]
        limits: {max_cost: 5}
        tool: {name: payment.refund, approver: lead}
    """
    flow = project.one_agent(more=more)
    project.script(
        "clerk",
        lambda request: {"status": 401} if request["model"] == "cheap" else call("order.query", order_id="A"),
    )
    assert "fails with limit" in assert_replays(project, flow, flow.invoke("go"))[-2]
    project.script("clerk", {"refuse": "No."})
    assert assert_replays(project, flow, flow.invoke("go"))[-1] == "the run is failed_final"
    project.script("clerk", call("payment.refund", order_id="B", amount=899))
    assert "a person with lead" in assert_replays(project, flow, flow.invoke("go"))[-2]
