"""Compensating finished writes."""

import pytest
from support.project import call, say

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
