"""Playing a scenario: one run, with its people's decisions made as it asks for them."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from handrail.compiler.passes import Compiled
from handrail.core.data import digest
from handrail.core.errors import HandrailError
from handrail.core.runs import Request, Run, Status
from handrail.core.slots import slot_at
from handrail.evaluation.scenarios import Answer, Scenario, fits
from handrail.evaluation.stubs import RealTools, StubbedServices
from handrail.evaluation.trace import Trace, read_trace
from handrail.nodes.plan import Plan
from handrail.runtime import operations
from handrail.runtime.executor import Observer
from handrail.runtime.inputs import new_run, start_as
from handrail.runtime.services import Services
from handrail.storage import ledger, lifecycle, requests, runs
from handrail.storage.business_keys import Rule
from handrail.storage.database import Transaction
from handrail.storage.ledger import Write
from handrail.storage.runs import RunRecord
from handrail.tools.tool import succeeded
from handrail.tools.validation import Mismatch

THREAD = "scenario"


@dataclass(frozen=True)
class Played:
    trace: Trace
    problems: list[str]
    """Where the scenario and the run did not meet."""
    unused: list[Answer]
    stubs: StubbedServices


async def play(
    compiled: Compiled, scenario: Scenario, real: RealTools, live: Services | None = None
) -> Played:
    """The model is scripted, unless `live` provides one."""
    services, unused, problems = StubbedServices(compiled, scenario, real, live), list(scenario.people), []
    start = start_as(scenario.identity) | {"thread": THREAD}
    record = new_run(compiled.plan, compiled.text, scenario.input, start)
    with closing(services.database):
        if scenario.already:
            await _make_earlier_run(services, scenario, record)
        run = await operations.begin(services, record, Observer())
        while step := _next_answer(run, unused):
            unused.remove(step[0])
            try:
                run = await _give(services, run, *step)
            except HandrailError as error:
                problems.append(f"the decision '{step[0].decision}' was refused: {error}")
                break
        trace = await read_trace(services.database, record)
    return Played(trace, [*services.unscripted, *problems], unused, services)


def _next_answer(run: Run, unused: Sequence[Answer]) -> tuple[Answer, Request | None] | None:
    for answer in unused:
        if answer.decision == "resume":
            if run.status == Status.FAILED_RETRYABLE:
                return answer, None
            continue
        for request in run.pending:
            if answer.about in (None, request.tool, request.node) and fits(answer.args, request.args or {}):
                return answer, request
    return None


async def _give(services: Services, run: Run, answer: Answer, request: Request | None) -> Run:
    if request and answer.decision != "expire":
        decider = operations.trusted_decider(answer.by, request.approvers)
        return await operations.decide(
            services, request.id, answer.decision, answer.value, decider, None, Observer()
        )
    if request:
        await services.database.write(requests.expire_now, request.id)
    return await operations.resume(services, run.run_id, False, None, Observer())


def once_rules(root: Plan, name: str) -> list[Rule]:
    return [rule for tool, rule in root.once_rules if tool == name]


async def _make_earlier_run(services: Services, scenario: Scenario, later: RunRecord) -> None:
    earlier, root, writes = replace(later, key=runs.new_key(), id="earlier"), services.deployed, list[Write]()
    for name, given in (pair for call in scenario.already for pair in call.items()):
        args: dict[str, Any] = given or {}
        for home in [plan for plan in root.family() if plan.registry.declared(name)][:1]:
            with suppress(Mismatch):  # those of its business key are enough
                args = (await services.tool(home, name, earlier)).arguments.check(args).plain
        writes.append(
            Write(
                earlier.key, slot_at("", str(len(writes))), name, digest(name, args), args, name, "", "", ""
            )
        )

    def insert(tx: Transaction) -> None:
        lifecycle.create(tx, earlier, services.text)
        for write in writes:
            done = replace(write, state="done", result=succeeded(None))
            ledger.begin(tx, done, later.identity.tenant, once_rules(root, write.tool))
        lifecycle.close(tx, earlier, Status.CANCELLED)

    await services.database.write(insert)
