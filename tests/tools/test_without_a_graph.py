"""The gate as one call: a tool, its arguments and a context give an outcome, or the requests to answer first."""

import pytest

from handrail.compiler.passes import compile_plan
from handrail.core.identity import Identity
from handrail.core.signals import Pause
from handrail.storage import audit, lifecycle, requests
from handrail.storage.leases import Lease
from handrail.storage.location import open_database
from handrail.storage.runs import RunRecord
from handrail.tools.call import Call
from handrail.tools.context import Place, RunContext, Shared
from handrail.tools.gate import call_tool

pytestmark = pytest.mark.databases
RULES = "{flow: f, tool: {name: payment.refund, allow: args.amount <= calls.order.query.data.amount}}"


@pytest.fixture
def call(project):
    compiled, database = compile_plan(project.write("flow.yaml", RULES)), open_database(project.url)
    project.callback(database.close)
    record = RunRecord("key", "run", Identity(), None, "f", compiled.text.digest, "")
    database.write_now(lifecycle.create, record, compiled.text)
    record.status = record.status.PLANNING
    run = RunContext(Shared(database), Lease(database, record))

    async def make(position, name, visit="v", earlier=(), **args):
        place = Place("node", visit, str(position), earlier=earlier)
        return await call_tool(Call(run, place, compiled.plan.registry.tools[name], args))

    make.run = run
    return make


async def test_a_rule_reads_the_calls_that_the_gate_has_stored_for_the_visits_that_it_is_given(project, call):
    await call(0, "order.query", order_id="A")
    assert (await call(1, "payment.refund", order_id="A", amount=200)).reason.code == "rule_not_met"
    assert (await call(0, "payment.refund", "w", order_id="A", amount=9)).reason.code == "rule_undecided"
    assert (await call(1, "payment.refund", "w", ["v"], order_id="A", amount=9)).verdict == "ok"
    await call.run.lease.save()
    trail = await call.run.database.read(audit.of_run, "key")
    assert [each.outcome for each in trail if each.kind != "status"] == ["ok", "refused", "refused", "ok"]


async def test_a_write_waits_for_its_request_and_is_made_once(project, call):
    await call(0, "order.query", order_id="B")
    with pytest.raises(Pause) as pause:
        await call(1, "payment.refund", order_id="B", amount=899)
    await call.run.database.write(requests.decide, *pause.value.request_ids, "approve", None, "ben")
    verdicts = [(await call(at, "payment.refund", order_id="B", amount=899)).verdict for at in (1, 1, 2)]
    assert (verdicts, project.paid()) == (["ok", "ok", "repeat"], [899])
