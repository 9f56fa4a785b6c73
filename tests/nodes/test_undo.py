"""Compensating finished writes."""

from typing import Annotated

import pytest
from pydantic import AfterValidator
from support.project import call, say, wait_until

from handrail import ToolError, tool

pytestmark = pytest.mark.databases

REFUND = call("payment.refund", order_id="A", amount=199)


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


def undo_of(project, reserve, release, **args):
    project.script("clerk", call("reserve", **args), {"status": 400})
    tools = [tool(risk="write_reversible", undo="release")(reserve), tool(risk="write_reversible")(release)]
    return project.one_agent("reserve", "fallback: {when: agent_error, action: undo}", tools=tools).invoke(
        "go"
    )


@pytest.mark.parametrize(("args", "count"), [({"count": 5}, 5), ({"count": 0}, 0), ({}, 1)])
def test_an_undo_takes_the_writes_own_arguments_before_its_result(project, args, count):
    released = []

    def reserve(count: int = 1, shelf: str | None = None):
        return {"count": 95, "shelf": "top", "ticket": "T"}

    def release(count: int, shelf: str, ticket: str):
        released.append((count, shelf, ticket))

    assert "Undone: reserve" in undo_of(project, reserve, release, **args).error
    assert released == [(count, "top", "T")]


Dozens = Annotated[int, AfterValidator(lambda dozens: dozens * 12)]


@pytest.mark.parametrize("kind", [Dozens, int], ids=["both scale", "the write scales"])
def test_an_undo_gets_the_amount_that_the_write_got(project, kind):
    moved = []

    def reserve(count: Dozens):
        moved.append(count)

    def release(count: kind):
        moved.append(-count)

    undo_of(project, reserve, release, count=2)
    assert moved == [24, -24]


BRANCH = """
    flow: branch
    tool: {name: payment.refund, undo: payment.recall}
    step:
      - {name: before, tool: begin, args: {branch: "{{ input }}"}}
      - {name: pay, tool: payment.refund, args: {order_id: A, amount: 5}}
      - {name: after, tool: end, args: {branch: "{{ input }}"}}
    route: [{from: before, to: pay}, {from: pay, to: after}]
    fallback: {when: tool_error, action: undo}
"""


@pytest.mark.parametrize(
    ("failing", "recalls"),
    [(["maker"], 0), (["borrower"], 0), (["maker", "borrower"], 1), (["borrower", "maker"], 1)],
    ids=["maker", "borrower", "maker first", "borrower first"],
)
def test_a_write_that_two_branches_share_is_undone_only_when_both_undo(project, failing, recalls):
    paid, ended = set(), []

    @tool(risk="read_only")
    def begin(branch: str):
        wait_until(lambda: branch == "maker" or paid)

    @tool(risk="read_only")
    def end(branch: str):
        paid.add(branch)
        wait_until(lambda: len(paid) == 2 and (branch == failing[0] or ended))
        if branch in failing:
            raise ToolError("no stock")

    @tool(risk="read_only")
    def give_up():
        ended.append(project.effects("payment.recall"))

    project.write("branch.yaml", BRANCH)
    project.write(
        "attempt.yaml",
        """
        flow: attempt
        step: [{name: try, flow: branch.yaml, args: {input: "{{ input }}"}}, {name: give_up, tool: give_up}]
        fallback: {when: tool_error, action: give_up}
    """,
    )
    text = """
        flow: f
        start: [maker, borrower]
        step:
          - {name: maker, flow: attempt.yaml, args: {input: maker}}
          - {name: borrower, flow: attempt.yaml, args: {input: borrower}}
    """
    project.compile(text, tools=[begin, end, give_up]).invoke("go")
    assert project.paid() == [5] and ended[0] == []
    assert project.effects("payment.recall") == [{"refund_id": "R-A"}] * recalls
