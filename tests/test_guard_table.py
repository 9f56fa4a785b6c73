"""Every guard, in every place in a flow, by every way in.

A new guard is a row of GUARDS, a new place a row of PLACES, and a new way in a class in support/ways_in.py.
"""

import json
import re
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from support.ways_in import WAYS_IN, Outcome, Person, Refused

ANA = Person("acme", "ana", ("pay", "requests:decide"))
GUEST = Person("acme", "guest")
BEN = Person("acme", "ben", ("requests:decide",))
LEAD = Person("acme", "lead", ("sign",))
STRANGER = Person("globex", "ben", ("pay", "sign", "requests:decide", "runs:manage"))
PEOPLE = [ANA, GUEST, BEN, LEAD, STRANGER]
# Over HTTP, what someone may not decide does not exist for them.
LACKS_SIGN = "needs the permission sign|there is no request"


def permission(trial):
    trial.is_stopped("lacks the permission 'pay'|no tool named", person=GUEST)
    if "pay" in trial.way.acts_as(ANA).permissions:
        trial.pays(trial.start())
    else:
        trial.is_stopped("lacks the permission 'pay'")


def allow(trial):
    trial.is_stopped("`args.amount < 100` is not met", amount=100)
    trial.pays(trial.start())


def approval(trial):
    assert "rejected" in trial.decide(trial.waits(), "reject", BEN).error
    trial.pays(trial.decide(trial.waits(), "approve", BEN))


def approver(trial):
    waiting = trial.waits()
    trial.may_not_approve(waiting, BEN, LACKS_SIGN)
    trial.pays(trial.decide(waiting, "approve", LEAD))


def review(trial):
    assert not trial.decide(trial.waits(), "reject", LEAD).pending
    approver(trial)


def self_approval(trial):
    waiting = trial.waits()
    trial.may_not_approve(waiting, trial.way.acts_as(ANA), "their own run|say who decides")
    trial.pays(trial.decide(waiting, "approve", BEN))


def once_per(trial):
    trial.pays(trial.start())
    trial.is_stopped("runs only once for the same order_id", amount=6)
    trial.pays(trial.start(order="B"), order="B")


def tenant(trial):
    waiting = trial.waits()
    foreign = Outcome.of(trial.way.flow.invoke(trial.input(), tenant=STRANGER.tenant, user="eve"))
    trial.may_not_approve(waiting, BEN, "there is no request", request=foreign.pending[0])
    if trial.way.takes_deciders_tenant:
        trial.may_not_approve(waiting, STRANGER, "there is no request")
    trial.pays(trial.decide(waiting, "approve", BEN))


class Guard(NamedTuple):
    holds: Callable
    rules: dict
    """The `tool` entry of the write."""
    review: dict | None = None
    """The review before it."""


GUARDS = [
    Guard(permission, {"permission": "pay"}),
    Guard(allow, {"allow": "args.amount < 100"}),
    Guard(approval, {"approval": True}),
    Guard(approver, {"approval": True, "approver": "sign"}),
    Guard(review, {}, review={"ask": "Pay?", "approver": "sign"}),
    Guard(self_approval, {"approval": True}),
    Guard(once_per, {"once_per": ["order_id"]}),
    Guard(tenant, {"approval": True}),
]
INPUT = {"cell": "string", "orders": "string[]", "amount": "number"}


def directly(cell):
    if not cell.guard.review:
        return {"start": cell.tool, "step": [cell.write()]}
    route = {"from": cell.check, "to": cell.tool, "condition": cell.approved}
    return {"start": cell.check, "review": [cell.review()], "step": [cell.write()], "route": [route]}


def in_a_join(cell):
    other = {"name": f"other_{cell.name}", "tool": "echo"}
    branches = [cell.check, other["name"]]
    part = {"start": branches, "step": [other, cell.write()], "route": [{"from": branches, "to": cell.tool}]}
    if cell.guard.review:
        part["review"], part["route"][0]["condition"] = [cell.review()], cell.approved
    else:
        part["step"].append({"name": cell.check, "tool": "echo"})
    return part


def in_a_sub_flow(cell, **keys):
    args = {name: f"{{{{ input.{name} }}}}" for name in INPUT}
    return {"start": cell.name, "step": [{"name": cell.name, "flow": cell.sub_flow, "args": args, **keys}]}


def in_a_for_each(cell):
    if cell.guard.review:  # which has no `for_each` of its own
        return in_a_sub_flow(cell, for_each="input.orders")
    return {"start": cell.tool, "step": [cell.write("item") | {"for_each": "input.orders"}]}


PLACES = [directly, in_a_join, in_a_sub_flow, in_a_for_each]


class Cell:
    """A part of the flow with a write of its own, so that no other cell's guard can stand in for this one's."""

    def __init__(self, guard, place):
        self.guard, self.name = guard, f"{guard.holds.__name__}_{place.__name__}"
        self.tool, self.check = f"pay_{self.name}", f"check_{self.name}"
        self.approved = f'{self.check}.result.decision == "approve"'
        self.own_flow, self.sub_flow = f"only_{self.name}.yaml", f"sub_{self.name}.yaml"
        self.part = place(self)
        self.is_in_a_sub_flow = any("flow" in step for step in self.part["step"])

    def write(self, order="input.orders[0]"):
        args = {"order_id": f"{{{{ {order} }}}}", "amount": "{{ input.amount }}"}
        return {"name": self.tool, "tool": self.tool, "args": args}

    def review(self):
        return {"name": self.check, **self.guard.review}


CELLS = [Cell(guard, place) for guard in GUARDS for place in PLACES]
WRITE = """

@tool("{0}", risk="write_irreversible", approval=False)
def {0}(order_id: str, amount: int, ctx: ToolContext):
    record("{0}", order=order_id, amount=amount, tenant=ctx.tenant, user=ctx.user)
"""


def flow_of(cells):
    """Its input picks the cell, so that one server or worker serves them all."""
    flow = {"flow": "table", "input": INPUT, "self_approval": False, "start": "pick"}
    flow |= {"step": [{"name": "pick", "tool": "echo"}], "review": [], "route": [], "tool": []}
    for cell in cells:
        picked = f'input.cell == "{cell.name}"'
        flow["route"].append({"from": "pick", "to": cell.part["start"], "condition": picked})
        flow["tool"] += [{"name": cell.tool, **cell.guard.rules}] if cell.guard.rules else []
        for section in ("step", "review", "route"):
            flow[section] += cell.part.get(section, [])
    return json.dumps(flow)


def deploy(project):
    tools = (project.folder / "tools.py").read_text() + "from handrail import ToolContext\n"
    project.write("tools.py", tools + "".join(WRITE.format(cell.tool) for cell in CELLS))
    project.write("flow.yaml", flow_of(CELLS))
    for cell in CELLS:
        project.write(cell.own_flow, flow_of([cell]))
        project.write(cell.sub_flow, json.dumps({"flow": cell.name, "input": INPUT, **directly(cell)}))


class Trial:
    """One cell by one way in. Each move checks that the tool has run for what `pays` was told, and no more."""

    def __init__(self, way, cell):
        self.way, self.cell, self.rightful = way, cell, []

    def input(self, order="A", amount=5):
        return {"cell": self.cell.name, "orders": [order], "amount": amount}

    def start(self, person=ANA, **given):
        self.check_effects()
        return self.way.start(self.cell, self.input(**given), person)

    def decide(self, waiting, decision, person, request=None):
        self.check_effects()
        return self.way.decide(waiting, request or waiting.pending[0], decision, person)

    def waits(self):
        outcome = self.start()
        self.check_effects()
        assert len(outcome.pending) == 1, outcome
        return outcome

    def is_stopped(self, why, **options):
        outcome = self.start(**options)
        self.check_effects()
        assert not outcome.pending and re.search(why, outcome.error or ""), outcome

    def may_not_approve(self, waiting, person, why, request=None):
        try:
            outcome = self.decide(waiting, "approve", person, request)
        except Refused as refusal:
            assert re.search(why, str(refusal))
        else:
            raise AssertionError(f"{person.key} was let approve: {outcome}")
        self.check_effects()

    def pays(self, outcome, order="A"):
        assert (outcome.pending, outcome.error) == ([], None)
        who = self.way.acts_as(ANA)
        self.rightful.append({"order": order, "amount": 5, "tenant": who.tenant, "user": who.user})
        self.check_effects()

    def check_effects(self):
        assert self.way.project.effects(self.cell.tool) == self.rightful


@pytest.mark.parametrize(
    ("way_in", "project"),
    [pytest.param(way, way.database, id=way.__name__) for way in WAYS_IN],
    indirect=["project"],
)
def test_every_guard_holds_in_every_place(way_in, project):
    deploy(project)
    way = way_in(project, PEOPLE)

    def fault_in(cell):
        try:
            cell.guard.holds(Trial(way, cell))
        except Exception:
            return f"{cell.name}: {traceback.format_exc()}"

    with ThreadPoolExecutor(way.at_once) as pool:
        found = list((pool.map if way.at_once > 1 else map)(fault_in, CELLS))
    faults = {cell.name: fault for cell, fault in zip(CELLS, found, strict=True) if fault}
    if faults:
        pytest.fail("\n".join([f"failing cells: {', '.join(faults)}", *faults.values()]), pytrace=False)
