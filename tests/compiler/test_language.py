"""Branches, joins, conditions, templates and `for_each`."""

import asyncio
import json
import signal
from collections import Counter

import pytest
from support.project import call, result, say, wait_until
from support.steps import echoes, pay, visited

from handrail import tool

pytestmark = pytest.mark.databases


def test_parallel_agents_work_at_once_and_their_join_fires_once_with_all_results(project):
    everyone = asyncio.Barrier(3)

    @tool(risk="read_only", retries=0)
    async def meet():
        await everyone.wait()

    project.script("worker", call("meet"), lambda request: say(request["messages"][0]["content"]))
    project.script("boss", say())
    agents = ", ".join(f"{{name: {name}, system: worker {name}, tools: meet}}" for name in "abc")
    text = f"{{flow: f, start: [a, b, c], agent: [{agents}, {{name: boss, system: boss}}], route: {{from: [a, b, c], to: boss}}}}"
    run = project.compile(text, tools=[meet]).invoke("go")
    assert (run.output, run.usage.model_calls) == ("done", 7)
    assert project.model.requests[-1]["messages"][1]["content"].endswith(
        '- a: "worker a"\n- b: "worker b"\n- c: "worker c"'
    )


def test_branches_that_end_apart_give_a_map_and_do_not_see_each_other(project):
    project.script("right", say("right"))
    run = project.compile(f"""
        flow: f
        start: top
        step: [{echoes("top", "left", "late")}]
        agent: {{name: right, system: right}}
        route: [{{from: top, to: [left, late]}}, {{from: late, to: right}}]
    """).invoke("go")
    assert run.output == {"left": {"value": "left"}, "right": "right"}
    assert "left" not in json.dumps(project.model.requests)


@pytest.mark.parametrize(("message", "middle"), [("short", ["a"]), ("long", ["a", "b", "b2", "b3"])])
def test_a_join_waits_only_for_branches_that_were_started(project, message, middle):
    project.compile(f"""
        flow: f
        step: [{echoes("top", "a", "b", "b2", "b3", "joined")}]
        route:
          - {{from: top, to: a, condition: input == "short"}}
          - {{from: top, to: [a, b]}}
          - {{from: b, to: b2}}
          - {{from: b2, to: b3}}
          - {{from: [a, b3], to: joined}}
    """).invoke(message)
    assert sorted(visited(project)[1:-1]) == middle and visited(project)[-1] == "joined"


def test_chained_joins_in_a_loop_each_fire_once_a_round(project):
    rounds = iter([True, True, False])
    again = tool("again", risk="read_only")(lambda: next(rounds))
    text = f"""
        flow: f
        step: [{echoes("top", "a", "b", "c", "ab")}, {{name: last, tool: again}}]
        route:
          - {{from: top, to: [a, b, c]}}
          - {{from: [a, b], to: ab}}
          - {{from: [ab, c], to: last}}
          - {{from: last, to: top, condition: last.result}}
        limits: {{max_rounds: 20}}
    """
    assert project.compile(text, tools=[again]).invoke("go").output is False
    assert Counter(visited(project)) == dict.fromkeys(["top", "a", "b", "c", "ab"], 3)


def test_a_join_waits_while_one_branch_waits_for_a_person(project):
    flow = project.compile(f"""
        flow: f
        start: [a, manager, big]
        step: [{echoes("a", "joined")}, {pay("big", 899)}]
        review: {{name: manager, ask: Go ahead?}}
        route: {{from: [a, manager, big], to: joined, condition: manager.result.decision == "approve" and calls.payment.refund.success}}
    """)
    requests = {request.kind: request.id for request in flow.invoke("go").pending}
    assert project.compile().decide(requests["approval"], "approve").status == "waiting_human"
    assert (project.paid(), visited(project)) == ([899], ["a"])
    run = project.compile().decide(requests["review"], "approve", "fine", by="ben")
    assert visited(project) == ["a", "joined"] and run.results["manager"] == {
        "decision": "approve",
        "by": "ben",
        "comment": "fine",
    }


def test_the_same_irreversible_call_from_two_branches_runs_once(project):
    paid = []

    @tool("payment.refund", risk="write_irreversible", approval=False)
    async def slowly(order_id: str, amount: float):
        await asyncio.sleep(0.05)
        paid.append(amount)
        return len(paid)

    flow = project.compile(
        f"{{flow: f, start: [a, b], step: [{pay('a', 5)}, {pay('b', 5)}]}}", tools=[slowly]
    )
    assert flow.invoke("go").output == {"a": 1, "b": 1}
    assert flow.graph.invoke({"input": "go"}, {"configurable": {"thread_id": "t"}})["output"] == {
        "a": 2,
        "b": 2,
    }


def test_when_one_branch_fails_the_other_stops_and_resume_goes_on_with_both(project):
    project.script("shaky", {"status": 400}, say(), in_order=True)
    flow = project.compile(f"""
        flow: f
        start: [shaky, a]
        agent: {{name: shaky, system: shaky}}
        step: [{echoes("a", "b")}]
        route: {{from: a, to: b}}
    """)
    run = flow.invoke("go")
    assert (run.status, visited(project)) == ("failed_retryable", ["a"])
    assert flow.resume(run.run_id).output == {"shaky": "done", "b": {"value": "b"}} and visited(project) == [
        "a",
        "b",
    ]


def test_unknown_takes_no_route_but_one_into_a_review_and_is_logged(project, caplog):
    flow = project.compile(f"""
        flow: f
        input: {{amount: "number?"}}
        step: [{echoes("top", "small", "other")}]
        review: {{name: manager, ask: "{{{{ input.amount }}}}?", timeout: 1h}}
        route:
          - {{from: top, to: small, condition: not input.amount > 500}}
          - {{from: top, to: manager, condition: input.amount > 5000}}
          - {{from: manager, to: other, condition: manager.result.decision == "timeout"}}
    """)
    run = flow.invoke({})
    assert run.pending[0].reason == "(unknown)?" and "no value for input.amount" in caplog.text
    project.query("UPDATE requests SET expires_at = 1")
    assert flow.resume(run.run_id).output == {"value": "other"}


def test_a_loops_last_round_is_unknown_to_conditions_but_agents_still_see_it(project):
    project.script("writer", result(check=True), result(check=False), in_order=True)
    project.script("critic", result(again=True, note="too long"))
    project.compile(f"""
        flow: f
        agent: [{{name: writer, system: "writer: {{{{ critic.result.note }}}}"}}, {{name: critic, system: critic}}]
        step: [{echoes("decide")}]
        route:
          - {{from: writer, to: critic, condition: writer.result.check}}
          - {{from: writer, to: decide}}
          - {{from: critic, to: decide}}
          - {{from: decide, to: writer, condition: critic.result.again}}
    """).invoke("go")
    assert [request["messages"][0]["content"].split("\n")[0] for request in project.model.requests] == [
        "writer: (unknown)",
        "critic",
        "writer: too long",
    ]


def test_templates_insert_values_keep_types_and_are_never_read_again(project):
    run = project.compile(r"""
        flow: f
        input: {n: number, text: string, note: "string?"}
        step:
          name: s
          tool: echo
          args:
            value:
              alone: "{{ input.n }}"
              inside: "{{input.n}} and {{ input.text }}, {\"json\": {\"a\": 1}}, {{\"b\"}}, \\{{ kept }}"
              optional: "{{ input.note }}"
              typed: [1, 2.5, true, null, no, 0123, 12:30, "7", "{{ user.id }}"]
    """).invoke({"n": 3, "text": "{{ user.id }}"}, user="ana")
    assert run.output["value"] == {
        "alone": 3,
        "inside": '3 and {{ user.id }}, {"json": {"a": 1}}, {{"b"}}, {{ kept }}',
        "typed": [1, 2.5, True, None, "no", "0123", "12:30", "7", "ana"],
    }


def test_a_step_does_not_fall_back_on_a_default_when_a_value_is_missing(project):
    steps = '{name: a, tool: echo}, {name: b, tool: payment.refund, args: {order_id: 77, amount: 1, currency: "{{ a.result.currency }}"}}'
    run = project.compile(f"{{flow: f, step: [{steps}], route: {{from: a, to: b}}}}").invoke("go")
    assert (
        run.status == "failed_final"
        and "a.result.currency has no value" in run.error
        and project.paid() == []
    )


def test_for_each_keeps_order_bounds_concurrency_and_infers_its_items(project):
    at_work, most = [], []

    @tool(risk="read_only")
    async def work(size: int):
        at_work.append(size)
        most.append(len(at_work))
        await asyncio.sleep(0.1 / size)
        at_work.remove(size)
        return size

    project.script("planner", result(boxes=[{"size": size} for size in range(1, 10)]))
    text = """
        flow: f
        agent: {name: planner, system: planner}
        step: {name: each, tool: work, for_each: planner.result.boxes, concurrency: 3, args: {size: "{{ item.size }}"}}
        route: {from: planner, to: each}
    """
    assert (project.compile(text, tools=[work]).invoke("go").output, max(most)) == (list(range(1, 10)), 3)
    boxes = project.model.requests[0]["tools"][0]["function"]["parameters"]["properties"]["boxes"]
    assert boxes["items"]["properties"] == {"size": {"type": "integer"}}


def test_each_item_has_its_own_limits_calls_and_prompt(project):
    for order, amount in [("A", 199), ("B", 499)]:
        project.script(
            f"order {order}",
            call("order.query", order_id=order),
            call("payment.refund", order_id=order, amount=amount),
            say(order),
        )
    project.script("order C", call("payment.refund", order_id="A", amount=1), say("C"))
    flow = project.compile("""
        flow: f
        input: {orders: "string[]"}
        tool: {name: payment.refund, allow: args.amount <= calls.order.query.data.amount}
        agent: {name: a, system: "order {{ item }}", for_each: input.orders, concurrency: 1, tools: [order.query, payment.refund]}
        limits: {max_steps: 3}
    """)
    assert flow.invoke({"orders": ["A", "B", "C"]}).output == ["A", "B", "C"] and project.paid() == [199, 499]
    assert (
        project.model.requests[-1]["messages"][1]["content"]
        == '{"orders":"(3 items)"}\n\nWork on this item only: "C"'
    )
    assert flow.invoke({"orders": []}).output == []


def test_items_wait_for_people_one_by_one_and_an_equal_call_in_another_item_is_doubtful(project):
    flow = project.compile(
        f'{{flow: f, input: {{amounts: "number[]"}}, step: {pay("s", "{{ item }}")[:-1]}, for_each: input.amounts}}}}'
    )
    run = flow.invoke({"amounts": [5, 600, 5, 700]})
    requests = {request.args["amount"]: request for request in run.pending}
    assert project.paid() == [5] and "another for_each item" in requests[5].reason
    for amount in (700, 5, 600):
        run = project.compile().decide(requests[amount].id, "approve")
        assert project.paid()[-1] == amount
    assert len(run.output) == 4 and project.paid() == [5, 700, 5, 600]


def test_a_person_answers_for_one_failed_item_and_the_rest_are_not_redone(project):
    project.script("item", result(n=1))
    project.script("item 2", {"status": 400})
    flow = project.compile("""
        flow: f
        input: {items: "integer[]"}
        agent: {name: a, system: "item {{ item }}", for_each: input.items, output: {n: integer}}
        fallback: {when: agent_error, action: notify.human}
    """)
    (request,) = flow.invoke({"items": [1, 2, 3]}).pending
    assert flow.decide(request.id, "answer", {"n": "9"}).output == [{"n": 1}, {"n": 9}, {"n": 1}]
    assert len(project.model.requests) == 3


@pytest.mark.databases("sqlite")
def test_for_each_over_500_items_survives_a_kill_without_redoing_finished_items(project):
    project.write(
        "flow.yaml",
        """
        flow: f
        input: {items: "integer[]"}
        agent: {name: a, system: "item {{ item }}.", for_each: input.items}
    """,
    )

    def numbers():
        return [int(request["messages"][0]["content"].split()[1][:-1]) for request in project.model.requests]

    project.script(
        "item",
        lambda request: say(request["messages"][0]["content"]) | {"delay": 600 * (numbers()[-1] >= 300)},
    )
    process = project.start(
        "run", "flow.yaml", json.dumps({"items": list(range(500))}), "--run-id", "r", "--json"
    )
    wait_until(lambda: process.stderr.readline().startswith("a [307]"))
    wait_until(lambda: len(numbers()) == 308)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    project.script("item", lambda request: say(request["messages"][0]["content"]))
    assert project.json("resume", "r", "--force")["output"] == [f"item {n}." for n in range(500)]
    assert sorted(numbers()[308:]) == list(range(300, 500))
