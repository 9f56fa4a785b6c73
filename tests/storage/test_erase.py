"""`handrail erase` leaves neither a person's name nor what they wrote."""

import re
import subprocess
import sys
import zlib

import pytest
from langgraph.types import Command
from support.project import call, say
from support.serving import serve, settled

LARGE = call("payment.refund", order_id="B", amount=899)
COMMENT = 'my "aunt" knows quokkas'
REVIEWED = """
    flow: f
    start: first
    review: [{name: first, ask: May I}, {name: second, ask: Really}]
    step: {name: pay, tool: payment.refund, args: {order_id: ORDER, amount: 5}}
    route:
      - {from: first, to: pay, condition: first.result.decision == "approve"}
      - {from: pay, to: second}
"""


def traces(project):
    events = [zlib.decompress(body) for (body,) in project.query("SELECT body FROM events")]
    stored = project.stored() + str(events)
    return re.findall(".{0,150}(?:zelda|quokkas).{0,30}", stored)


def erase(project, user="zelda"):
    return project.json("erase", "--user", user)


@pytest.mark.databases
def test_the_name_and_comments_leave_the_ended_and_waiting_runs_of_others(project):
    def decided(flow, decision, value=None, **who):
        return flow.decide(flow.invoke("go", **who).pending[0].id, decision, value, by="zelda")

    reviewed = project.compile(REVIEWED)
    waiting, rejected = [decided(reviewed, each, COMMENT, user="bob") for each in ("approve", "reject")]
    elsewhere = reviewed.decide(reviewed.invoke("go").pending[0].id, "reject", "not today", by="zeldina")
    cancelled = reviewed.cancel(reviewed.invoke("go").id, by="zelda")
    project.script("clerk", LARGE, say(f"zelda said: {COMMENT}"))
    told = decided(agent := project.one_agent(), "reject", COMMENT)
    assert "zelda" in project.stored() and "quokkas" in project.stored()

    assert erase(project) == {"runs": 0, "memories": 0}
    assert traces(project) == []
    assert reviewed.get(rejected.id).output == {"decision": "reject", "by": "(erased)", "comment": None}
    assert agent.get(told.id).output == "(erased) said: (erased)"
    assert reviewed.get(elsewhere.id) == elsewhere and reviewed.get(cancelled.id).status == "cancelled"
    assert reviewed.decide(waiting.pending[0].id, "approve", by="carl").status == "completed"
    assert project.paid() == [5] and traces(project) == []


@pytest.mark.databases
def test_they_leave_the_error_of_a_run_that_the_person_aborted(project):
    flow = project.compile("""
        flow: f
        step: {name: s, tool: order.query, args: {order_id: Z}}
        fallback: {when: tool_error, action: notify.human}
    """)
    run = flow.decide(flow.invoke("go").pending[0].id, "abort", COMMENT, by="zelda")
    assert "aborted by zelda" in run.error
    erase(project)
    assert "aborted by (erased)" in flow.get(run.id).error
    assert traces(project) == []


@pytest.mark.databases
def test_a_namesake_in_another_tenant_is_left_alone(project):
    flow = project.compile(REVIEWED)
    own = flow.invoke("go", tenant="acme", user="zelda")
    decided = flow.decide(flow.invoke("go", tenant="acme").pending[0].id, "reject", COMMENT, by="zelda")
    assert erase(project) == {"runs": 0, "memories": 0}
    assert (flow.get(own.id), flow.get(decided.id)) == (own, decided)


def test_they_leave_stored_events_also_where_a_name_is_split_between_tokens(project):
    name = "zelda-of-the-very-long-name"
    project.script("clerk", LARGE, say(f"It was {name} who said that {COMMENT}."))
    project.one_agent()
    server = serve(project, users={"bob": [], name: ["requests:decide"]})
    bob = server.client("bob")
    bob.post("/api/runs", json={"input": "go", "run_id": "r"})
    (request,) = settled(bob, "r")["pending"]
    server.client(name).post(
        f"/api/requests/{request['id']}/decision", json={"decision": "reject", "value": COMMENT}
    )
    assert name in settled(bob, "r")["output"]
    erase(project, name)
    seen = "".join(
        bob.get(f"/api/runs/r{route}").raise_for_status().text for route in ("", "/trace", "/events")
    )
    assert "zelda" not in seen and "quokkas" not in seen and traces(project) == []
    assert settled(bob, "r")["output"] == "It was (erased) who said that (erased)."


@pytest.mark.databases
@pytest.mark.parametrize("is_waiting", [True, False], ids=["waiting", "ended"])
def test_they_have_left_a_thread_of_flow_graph_once_its_run_has_ended(project, is_waiting):
    def answer(state, decision, **more):
        request = state["__interrupt__"][0].value["pending"][0]["id"]
        return graph.invoke(Command(resume={"request_id": request, "decision": decision, **more}), config)

    graph, config = project.compile(REVIEWED).graph, {"configurable": {"thread_id": "t"}}
    state = answer(graph.invoke({"input": "go"}, config), "approve", by="zelda", value=COMMENT)
    assert all(word in str(traces(project)) for word in ("zelda", "quokkas"))
    if is_waiting:
        erase(project)
    assert answer(state, "approve", by="carl")["output"]["by"] == "carl" and project.paid() == [5]
    if not is_waiting:
        erase(project)
    assert traces(project) == []
    assert "zelda" not in str(list(graph.get_state_history(config)))


def test_a_run_goes_on_although_a_review_has_the_persons_name(project):
    flow = project.compile(REVIEWED)
    waiting = flow.decide(flow.invoke("go").pending[0].id, "approve", by="first")
    assert "live_runs" not in erase(project, "first")
    run = flow.decide(waiting.pending[0].id, "approve", by="carl")
    assert run.results["first"] == {"decision": "approve", "by": "(erased)", "comment": None}
    assert (run.status, project.paid()) == ("completed", [5])


@pytest.mark.databases
@pytest.mark.parametrize(("field", "ending"), [("by", "approve"), ("comment", "cancel")])
def test_a_live_run_whose_call_holds_them_keeps_them_until_it_ends(project, field, ending):
    flow = project.compile(
        REVIEWED.replace("ORDER, amount: 5", f'"{{{{ first.result.{field} }}}}", amount: 899')
    )
    (request,) = flow.decide(flow.invoke("go").pending[0].id, "approve", COMMENT, by="zelda").pending
    assert erase(project)["live_runs"] == 1
    run = flow.decide(request.id, "approve", by="carl")
    assert [each.node for each in run.pending] == ["second"]
    run = flow.cancel(run.id) if ending == "cancel" else flow.decide(run.pending[0].id, "approve", by="carl")
    assert project.effects("payment.refund") == [
        {"order_id": "zelda" if field == "by" else COMMENT, "amount": 899}
    ]
    assert run.pending == [] and traces(project) == []


def test_nothing_is_left_in_the_file_or_its_log_while_another_process_has_it_open(project):
    flow = project.compile(REVIEWED)
    flow.invoke("go", user="bob")
    holding = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); print(c.execute('SELECT 1 FROM runs').fetchall(), flush=True); input()"
    holder = project.enter_context(
        subprocess.Popen(
            [sys.executable, "-c", holding, project.db], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
    )
    project.callback(holder.kill)
    assert holder.stdout.readline()
    flow.invoke("I keep wombats. " * 5000, user="zelda", thread="zelda-chat")
    flow.store.put(("default", "zelda"), "pets", {"value": "wombats"})
    flow.decide(flow.invoke("go", user="bob").pending[0].id, "reject", COMMENT, by="zelda")
    flow.close()

    def on_disk():
        content = b"".join(file.read_bytes() for file in project.folder.glob("runs.db*"))
        return [word for word in (b"zelda", b"wombats", b"quokkas") if word in content]

    assert len(on_disk()) == 3
    assert erase(project) == {"runs": 1, "memories": 1}
    assert on_disk() == [] and holder.poll() is None
