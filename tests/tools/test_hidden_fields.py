"""What a tool's `fields` hides from the model is hidden from the run's own user, on every route."""

import json

import httpx
import pytest
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from support.project import Project, call, say
from support.serving import Server, events_of, serve, settled

TOOLS = """
    from handrail import tool

    @tool("look", risk="read_only", fields=["name", "cards.brand"], audit=["data.pin"])
    def look(who: str = "ana"):
        return {"name": "shown", "pin": "hush-1", "cards": [{"brand": "visa", "number": "hush-2"}]}

    @tool("wide", risk="read_only")
    def wide():
        return {"name": "shown", "pin": "hush-4"}

    @tool("issue", risk="write_reversible", fields=["name"], undo="revoke")
    def issue():
        return {"name": "shown", "pin": "hush-3"}

    @tool("revoke", risk="write_reversible")
    def revoke(pin: str):
        return {}

    @tool("charge", risk="write_irreversible", approver="charge")
    def charge(pin: str, note: str = ""):
        return {"charged": True}

    @tool("lost", risk="write_reversible", fields=["name"])
    def lost():
        raise OSError

    @tool("down", risk="read_only", retries=0)
    def down():
        raise OSError
"""
LOOK = "{name: look, tool: look}"


def after_look(step):
    return f"step: [{LOOK}, {{name: next, {step}}}]\nroute: {{from: look, to: next}}"


READS = {
    "agent": "agent: {name: clerk, system: looks, tools: [look, issue]}",
    "step": f"step: {LOOK}",
    "write": "step: {name: issue, tool: issue}",
    "branches": f"start: [look, issue]\nstep: [{LOOK}, {{name: issue, tool: issue}}]",
    "for-each": after_look("tool: look, for_each: look.result.cards, args: {who: '{{ item.number }}'}"),
    "sub-flow": "step: {name: inner, flow: step.yaml, args: {input: go}}",
    "sub-flow-input": after_look("flow: relay.yaml, args: {input: '{{ look.result.pin }}'}"),
    "composite": "tool: {name: both, flow: branches.yaml, risk: write_reversible}\nagent: {name: clerk, system: composes, tools: both}",
    "callers-fields": "tool: {name: wide, fields: [name]}\nstep: {name: inner, flow: wide.yaml, args: {input: go}}",
    "narrowed-composite": "tool: {name: some, flow: wide.yaml, risk: read_only, fields: [name]}\nstep: {name: s, tool: some, args: {input: go}}",
    "earlier-call": after_look("tool: look, args: {who: 'pin {{ calls.look.data.pin }}'}"),
    "undo": "step: [{name: issue, tool: issue}, {name: down, tool: down}]\nroute: {from: issue, to: down}\nfallback: {when: tool_error, action: undo}",
}  # fmt: skip
OTHERS = {
    "wide": "step: {name: wide, tool: wide}",
    "relay": "step: {name: look, tool: look, args: {who: '{{ input }}'}}",
    "approval": after_look("tool: charge, args: {pin: '{{ look.result.pin }}', note: '{{ look.result.name }}'}"),
    "review": f"step: {LOOK}\nreview: {{name: boss, approver: charge, ask: 'Is {{{{ look.result.pin }}}} right?'}}\nroute: {{from: look, to: boss}}",
    "unknown": "step: {name: lost, tool: lost}",
    "chat": f"start: talk\nagent: {{name: talk, system: talks, tools: look}}\nstep: {LOOK}\nroute: {{from: talk, to: look}}",
}  # fmt: skip
USERS = {"ana": [], "boss": ["charge", "requests:decide", "runs:manage"], "judge": ["charge"]}


def write_flows(project):
    project.write("tools.py", TOOLS)
    project.script("looks", call("look"), call("issue"), say("shown"))
    project.script("composes", call("both", input="go"), say("shown"))
    project.script("talks", call("look"), say())
    return [project.write(f"{name}.yaml", f"flow: {name}\n{text}") for name, text in (READS | OTHERS).items()]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hidden")
    with pytest.MonkeyPatch.context() as monkeypatch, Project(folder, monkeypatch) as project:
        monkeypatch.delenv("HANDRAIL_WEBHOOK_URL", raising=False)
        yield serve(project, *write_flows(project), users=USERS)


def start(client, flow, **more):
    response = client.post("/api/runs", json={"flow": flow, "input": "go", **more})
    assert response.status_code == 202, response.text
    return response.json()["run_id"]


def pages(client, run_id):
    """Each route that tells of the run, with what it tells. The events are first followed live."""
    seen = {"live": json.dumps(list(events_of(client, run_id)))}
    run = f"/api/runs/{run_id}"
    asked = [f"/api/requests/{each['id']}" for each in client.get(f"{run}/trace").json()["requests"]]
    for path in [run, f"{run}/trace", f"{run}/events", *asked]:
        seen[path.replace(run_id, "ID")] = client.get(path).raise_for_status().text
    return seen


def leaks(seen):
    return {
        name: text[max(0, at - 150) : at + 20]
        for name, text in seen.items()
        if (at := text.find("hush")) >= 0
    }


@pytest.mark.parametrize("flow", READS)
def test_the_task_api_hides_them_from_the_runs_user_but_not_from_a_manager(server, flow):
    ana = server.client("ana")
    own = pages(ana, run_id := start(ana, flow))
    assert leaks(own) == {} and "shown" in own["live"]
    assert settled(ana, run_id)["status"] == ("failed_final" if flow == "undo" else "completed")
    shown = set(leaks(pages(server.client("boss"), run_id)))
    assert "/api/runs/ID/events" in shown
    assert "/api/runs/ID/trace" in shown or "wide.yaml" in READS[flow]  # which audits nothing
    assert "hush" not in json.dumps(server.project.model.requests)


@pytest.mark.parametrize("flow", [*READS, "approval", "review"])
def test_no_route_of_langserve_shows_them_to_the_runs_user(server, flow):
    ana, one = server.client("ana"), {"input": "go"}
    seen = {
        route: ana.post(
            f"/{flow}/{route}", json={"inputs": [one]} if route == "batch" else {"input": one}
        ).text
        for route in ("invoke", "batch", "stream", "stream_events", "stream_log")
    }
    assert leaks(seen) == {} and all('"usage"' in text for text in seen.values())


def test_a_manager_does_not_see_them_in_a_run_of_their_own(server):
    boss = server.client("boss")
    own = pages(boss, run_id := start(boss, "step"))
    assert leaks(own) == {}
    assert settled(boss, run_id)["output"] == {"name": "shown", "cards": [{"brand": "visa"}]}


@pytest.mark.parametrize(
    ("flow", "field", "own", "whole", "decision"),
    [
        ("approval", "args", {"pin": "(hidden)", "note": "shown"}, {"pin": "hush-1", "note": "shown"}, {"decision": "approve"}),
        ("approval", "args", {"pin": "(hidden)", "note": "shown"}, {"pin": "hush-1", "note": "shown"}, {"decision": "edit", "value": {"pin": "hush-4"}}),
        ("approval", "args", {"pin": "(hidden)", "note": "shown"}, {"pin": "hush-1", "note": "shown"}, {"decision": "reject"}),
        ("review", "reason", "Is (unknown) right?", "Is hush-1 right?", {"decision": "approve"}),
    ],
    ids=["approved", "edited", "rejected", "review"],
)  # fmt: skip
def test_a_value_that_is_passed_on_is_shown_only_to_whoever_decides(
    server, flow, field, own, whole, decision
):
    ana, judge = server.client("ana"), server.client("judge")
    (request,) = settled(ana, run_id := start(ana, flow))["pending"]
    lists = {path: ana.get(path).raise_for_status().text for path in ("/api/requests", "/api/runs")}
    assert request[field] == own and leaks(pages(ana, run_id) | lists) == {}
    assert judge.get(f"/api/requests/{request['id']}").json()[field] == whole
    decided = judge.post(f"/{flow}/invoke", json={"input": {"request_id": request["id"], **decision}})
    assert decided.json()["output"]["results"]["look"]["pin"] == "hush-1"
    assert leaks(pages(ana, run_id)) == {}


def test_cancelling_or_starting_a_run_again_does_not_show_them(server):
    ana = server.client("ana")
    settled(ana, start(ana, "approval", run_id="again"))
    seen = {
        "start": ana.post("/api/runs", json={"flow": "approval", "input": "go", "run_id": "again"}).text,
        "invoke": ana.post("/approval/invoke", json={"input": {"input": "go", "run_id": "again"}}).text,
        "cancel": ana.post("/api/runs/again/cancel").text,
    }
    assert leaks(seen) == {} and all("shown" in text for text in seen.values())


def test_a_result_that_a_person_gives_for_an_unknown_outcome_is_narrowed_too(server):
    ana, boss = server.client("ana"), server.client("boss")
    (request,) = settled(ana, run_id := start(ana, "unknown"))["pending"]
    done = {"request_id": request["id"], "decision": "done", "value": {"name": "shown", "pin": "hush-5"}}
    assert boss.post("/unknown/invoke", json={"input": done}).json()["output"]["output"] == done["value"]
    assert leaks(pages(ana, run_id)) == {} and settled(ana, run_id)["output"] == {"name": "shown"}


def test_a_later_message_of_the_thread_does_not_bring_them_to_the_model(server):
    ana, requests = server.client("ana"), server.project.model.requests
    for _ in "12":
        assert settled(ana, start(ana, "chat", thread="t"))["status"] == "completed"
    answers = [each["content"] or "" for each in requests[-1]["messages"] if each["role"] == "assistant"]
    assert any("visa" in answer for answer in answers)
    assert "hush" not in json.dumps(requests[-1]) + ana.get("/api/threads").text


async def test_an_mcp_client_sees_them_neither_in_results_nor_in_requests(project):
    write_flows(project)
    project.write(
        "flow.yaml",
        f"""
        flow: whole
        start: [clerk, look]
        tool:
          - {{name: both, flow: branches.yaml, risk: write_reversible}}
          - {{name: pay, flow: approval.yaml, risk: write_irreversible, approval: false}}
        agent: {{name: clerk, system: looks, tools: [look, issue, both, pay]}}
        step: {LOOK}
        """,
    )
    server = Server(project, ["mcp", "flow.yaml", "--http"], USERS)
    async with (
        httpx.AsyncClient(headers=server.headers("ana")) as http,
        streamable_http_client(f"{server.url}/mcp", http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        calls = {"look": {}, "issue": {}} | {name: {"input": "go"} for name in ("both", "whole", "pay")}
        seen = {name: (await session.call_tool(name, args)).model_dump_json() for name, args in calls.items()}
    assert leaks(seen) == {} and all("shown" in text for text in seen.values()) and "(hidden)" in seen["pay"]
