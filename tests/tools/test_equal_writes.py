"""When an equal reversible write is a new one, and when it is a repeat."""

import pytest
from support.project import call, say, together

from handrail import ToolError, tool

pytestmark = pytest.mark.databases

A, B, SHIP = call("reserve", sku="a"), call("reserve", sku="b"), call("ship")
ON, OFF = call("flag.set", on=True), call("flag.set", on=False)
ORDER = call("order", skus=["a", "b"])
IN_TURN = """
    step:
      - {name: first, tool: reserve, args: {sku: a}}
      - {name: second, tool: reserve, args: {sku: b}}
      - {name: last, tool: ship}
    route: [{from: first, to: second}, {from: second, to: last}]
"""
FOR_EACH = """
    step:
      - {name: each, tool: reserve, for_each: input.skus, concurrency: 1, args: {sku: "{{ item }}"}}
      - {name: last, tool: ship}
    route: {from: each, to: last}
"""
either_composite = pytest.mark.parametrize("steps", [IN_TURN, FOR_EACH], ids=["in turn", "for_each"])


class Depot:
    """Its first `failures` shipments fail cleanly."""

    def __init__(self, project, failures=0):
        self.project, self.failures, self.done = project, failures, []
        self.tools = [self.reserve, self.release, self.ship, self.label]

    @tool(risk="write_reversible", undo="release")
    def reserve(self, sku: str, count: int = 1):
        self.done.append(f"+{sku}")

    @tool(risk="write_reversible")
    def release(self, sku: str):
        self.done.append(f"-{sku}")

    @tool(risk="write_reversible")
    def label(self):
        self.done.append("label")

    @tool(risk="write_reversible")
    def ship(self):
        self.failures -= 1
        if self.failures >= 0:
            raise ToolError("No van is free.")
        self.done.append("ship")

    def clerk(self, *turns, steps=IN_TURN):
        self.project.write("order.yaml", f'\n    flow: order\n    input: {{skus: "string[]"}}{steps}')
        self.project.script("clerk", *turns, say())
        more = """
            tool: {name: order, flow: order.yaml, risk: write_reversible}
            fallback: {when: agent_error, action: undo}
            limits: {max_repeats: 5}
        """
        return self.project.one_agent("reserve, release, ship, label, order", more, tools=self.tools)


@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize(
    "node",
    [
        'step: {name: each, tool: reserve, args: {sku: "{{ item }}"}',
        'step: {name: each, flow: one.yaml, args: {input: "{{ item }}"}',
        "agent: {name: each, system: clerk, tools: reserve",
    ],
    ids=["step", "sub-flow", "agent"],
)
def test_equal_for_each_items_are_separate_writes(project, node, concurrency):
    depot = Depot(project)
    project.write("one.yaml", '{flow: one, step: {name: s, tool: reserve, args: {sku: "{{ input }}"}}}')
    project.script("clerk", A, A, say())
    text = f'flow: f\ninput: {{skus: "string[]"}}\n{node}, for_each: input.skus, concurrency: {concurrency}}}'
    assert project.compile(text, tools=depot.tools).invoke({"skus": ["a"] * 3}).status == "completed"
    assert depot.done == ["+a"] * 3


@pytest.mark.parametrize(
    ("turns", "failures", "done"),
    [
        ([together(A, B)] * 2, 0, "+a +b"),
        ([together(A, B)] * 3, 0, "+a +b"),
        ([together(A, B, SHIP)] * 3, 2, "+a +b ship"),
        ([together(A, SHIP, B)] * 2, 1, "+a +b ship"),
        ([together(A, B), together(call("reserve", count=1, sku="a"), B)], 0, "+a +b"),
        ([together(A, B), together(A, B, SHIP)], 0, "+a +b ship"),
        ([together(A, B), together(call("reserve", count=2, sku="a"), B)], 0, "+a +b +a +b"),
    ],
    ids=["twice", "thrice", "last failed", "middle failed", "default spelled out", "and more", "changed"],
)
def test_a_turn_that_is_repeated_whole_does_not_repeat_its_finished_writes(project, turns, failures, done):
    depot = Depot(project, failures)
    assert depot.clerk(*turns).invoke("go").status == "completed"
    assert depot.done == done.split()


def test_a_read_between_the_two_turns_changes_nothing_and_the_model_is_told_of_the_repeat(project):
    turn = together(ON, call("echo"), OFF)
    project.script("clerk", turn, call("echo", value=1), turn, say())
    project.one_agent("flag.set, echo").invoke("go")
    assert project.effects("flag.set") == [{"on": True}, {"on": False}]
    assert ["already been made" in told for told in project.told()[4:]] == [True, False, True]


@pytest.mark.parametrize(
    "turns",
    [
        [together(ON, OFF, ON)],
        [ON, OFF, ON],
        [together(ON, OFF), ON],
        [ON, together(OFF, ON)],
        [together(ON, OFF, ON)] * 2,
    ],
    ids=["one turn", "three turns", "two and one", "one and two", "one turn, repeated"],
)
def test_on_off_on_runs_all_three(project, turns):
    project.script("clerk", *turns, say())
    assert project.one_agent("flag.set").invoke("go").status == "completed"
    assert [args["on"] for args in project.effects("flag.set")] == [True, False, True]


@either_composite
@pytest.mark.parametrize("failures", [1, 2])
def test_a_composite_called_again_after_failing_does_only_what_is_left(project, steps, failures):
    depot = Depot(project, failures)
    turns = [ORDER, call("label"), *[ORDER] * failures]
    assert depot.clerk(*turns, steps=steps).invoke("go").status == "completed"
    assert depot.done == ["+a", "+b", "label", "ship"]


def test_equal_items_of_a_composite_that_is_called_again_each_run_once(project):
    depot, order = Depot(project, failures=1), call("order", skus=["a", "a", "b"])
    assert depot.clerk(order, order, steps=FOR_EACH).invoke("go").status == "completed"
    assert depot.done == ["+a", "+a", "+b", "ship"]


@either_composite
def test_undo_after_a_composite_was_called_again_releases_each_part_once(project, steps):
    depot = Depot(project, failures=1)
    assert depot.clerk(ORDER, ORDER, {"status": 400}, steps=steps).invoke("go").status == "failed_final"
    assert depot.done == ["+a", "+b", "ship", "-b", "-a"]


@either_composite
@pytest.mark.parametrize(("decision", "again"), [("approve", ["+a", "+b"]), ("reject", [])])
@pytest.mark.parametrize(
    ("between", "effect"),
    [(call("release", sku="a"), "-a"), (call("reserve", sku="c"), "+c")],
    ids=["its undo", "the same tool"],
)
def test_a_person_decides_on_a_part_that_a_later_write_may_have_reversed(
    project, steps, between, effect, decision, again
):
    depot = Depot(project, failures=1)
    flow = depot.clerk(ORDER, between, ORDER, steps=steps)
    run = flow.invoke("go")
    for sku in "ab":
        assert run.status == "waiting_human", depot.done
        assert run.pending[0].args["sku"] == sku and "has run since" in run.pending[0].reason
        run = flow.decide(run.pending[0].id, decision)
    assert (run.status, depot.done) == ("completed", ["+a", "+b", effect, *again, "ship"])
