"""The task API, against real server processes."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile

import pytest
from standardwebhooks import Webhook
from support.project import call, say, wait_until
from support.serving import events_of, serve, settled

SECRET = "whsec_" + "c2VjcmV0" * 5


def start(client, run_id, **more):
    response = client.post("/api/runs", json={"input": "go", "run_id": run_id, **more})
    assert response.status_code == 202, response.text
    return response.json()


@pytest.mark.databases("postgres")
def test_a_run_is_started_once_followed_caught_up_with_and_decided(project):
    project.one_agent("gate.wait, payment.refund")
    project.script(
        "clerk",
        call("gate.wait") | {"say": "one moment"},
        call("payment.refund", order_id="B", amount=899),
        say("it is paid"),
    )
    server, other = serve(project), serve(project)
    client = server.client()
    assert start(client, "r")["status"] != "completed" and start(client, "r")["run_id"] == "r"
    assert client.post("/api/runs", json={"input": "other", "run_id": "r"}).status_code == 409
    seen = list(takewhile(lambda event: event["kind"] != "tool_started", events_of(client, "r")))
    assert [event["data"]["text"] for event in seen if event["kind"] == "token"] == ["one", " moment"]

    (project.folder / "open").touch()
    rest = list(events_of(other.client(), "r", headers={"Last-Event-ID": str(seen[-2]["id"])}))
    assert [event["kind"] for event in rest] == [
        "token",
        "tool_started",
        "tool_finished",
        "request",
        "run_finished",
    ]
    assert list(events_of(client, "r")) == seen + rest[1:]

    (request,) = client.get("/api/requests").json()["requests"]
    address = f"/api/requests/{request['id']}"
    assert client.get(address).json()["value_schema"]["properties"]["amount"] == {"type": "number"}
    assert (
        client.post(f"{address}/decision", json={"decision": "edit", "value": {"amount": "x"}}).status_code
        == 422
    )
    project.cli("decide", request["id"], "edit", "--value", '{"amount": 600}')
    after = list(events_of(client, "r", params={"after": rest[-2]["id"]}))
    assert "".join(event["data"]["text"] for event in after if event["kind"] == "token") == "it is paid"
    assert client.post(f"{address}/decision", json={"decision": "approve"}).status_code == 409
    assert (project.paid(), project.effects("gate.wait")) == ([600], [{}])

    trace = client.get("/api/runs/r/trace").json()
    assert trace["path"] == {
        "nodes": {"clerk": "done"},
        "edges": [["__start__", "clerk"], ["clerk", "__end__"]],
    }
    assert (trace["requests"][0]["decision"], trace["writes"][0]["args"]["amount"]) == ("edit", 600)
    figures = client.get("/api/stats").json()
    assert figures["series"][-1]["calls"] == sum(tool["calls"] for tool in figures["tools"]) == 2
    metrics = client.get("/metrics").text
    assert 'handrail_tool_calls_total{flow="test",outcome="ok",tool="gate.wait"} 1.0' in metrics
    assert 'handrail_run_stops_total{flow="test",status="waiting_human"} 1.0' in metrics
    project.cli("erase", "--user", "operator")
    assert project.query("SELECT * FROM events") == []


@pytest.mark.databases
def test_runs_threads_and_requests_come_in_pages(project):
    flow = project.one_agent()
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    for number in range(7):
        flow.invoke("go", run_id=f"r/{number}", user="operator", thread=f"t{number}")
    client = serve(project).client()

    def listed(name, **params):
        rows, page = [], {"next": None}
        while not rows or page["next"]:
            page = client.get(
                f"/api/{name}", params={"limit": 3, **params, **({"cursor": page["next"]} if rows else {})}
            ).json()
            rows += page[name]
        return [row["run_id"] for row in rows]

    names = [f"r/{number}" for number in range(7)]
    assert listed("runs") == listed("threads") == listed("requests")[::-1] == names[::-1]
    assert client.post("/api/runs/r%2F3/cancel").json()["status"] == "cancelled"
    assert listed("runs", status="cancelled") == listed("runs", thread="t3") == ["r/3"]
    assert "r/3" not in listed("requests")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_restarted_server_picks_up_its_unfinished_runs(project, monkeypatch, ending):
    monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "2" if ending == signal.SIGKILL else "600")
    project.one_agent("gate.wait, payment.refund")
    project.script("clerk", call("payment.refund", order_id="A", amount=199), call("gate.wait"), say())
    first = serve(project)
    start(first.client(), "r")
    wait_until(lambda: project.effects("gate.wait"))
    first.process.send_signal(ending)
    first.process.wait()
    (project.folder / "open").touch()
    events = list(events_of(serve(project).client(), "r"))
    assert (events[-1]["data"]["status"], project.paid()) == ("completed", [199])
    assert [event["data"]["resumed"] for event in events if event["kind"] == "run_started"] == [False, True]
    assert "Traceback" not in first.log.read_text()


def test_cancel_drops_a_model_call_resume_goes_on_and_expiries_fire_by_themselves(project):
    project.one_agent(more="tool: {name: payment.refund, approval_timeout: 1s}")
    client = serve(project).client()
    project.script("clerk", say() | {"delay": 600})
    start(client, "slow")
    wait_until(lambda: project.model.requests)
    client.post("/api/runs/slow/cancel")
    assert settled(client, "slow")["status"] == "cancelled"
    assert client.post("/api/runs/slow/resume").status_code == 409

    project.script(
        "clerk", {"status": 401}, call("payment.refund", order_id="B", amount=899), say(), in_order=True
    )
    start(client, "r")
    assert settled(client, "r")["status"] == "failed_retryable"
    assert client.post("/api/runs/r/resume").status_code == 202
    wait_until(lambda: client.get("/api/runs/r").json()["status"] == "completed")
    assert "Nobody approved" in project.told()[0] and project.paid() == []


def test_bodies_and_runs_at_once_have_limits(project):
    project.one_agent("gate.wait")
    project.script("clerk", call("gate.wait"), say())
    server = serve(project, "flow.yaml", "--max-runs", 3, "--per-tenant", 2, users={"ana": [], "acme/bo": []})
    ana, bo, large = (
        server.client("ana"),
        server.client("acme/bo"),
        json.dumps({"input": "x" * 1_000_000}).encode(),
    )
    assert ana.post("/api/runs", content=large).status_code == 413
    assert ana.post("/test/invoke", content=iter([large[:9], large[9:]])).status_code == 413
    for body in (b"[" * 100_000, b'{"input": NaN}', b'{"input": "a", "input": "b"}', b"\xff"):
        assert ana.post("/test/invoke", content=body).status_code == 400
    assert ana.post("/test/batch", json={"inputs": [{"input": "go"}] * 3}).status_code == 422
    for client, run_id in [(ana, "a"), (ana, "b"), (bo, "c")]:
        start(client, run_id)
    assert start(ana, "a") and bo.post("/test/batch", json={"inputs": [{"input": "go"}]}).status_code == 429
    for client in (ana, bo):
        for path, body in [("/api/runs", {"input": "go"}), ("/test/stream", {"input": {"input": "go"}})]:
            refusal = client.post(path, json=body)
            assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
    (project.folder / "open").touch()
    assert settled(ana, "a")["status"] == settled(bo, "c")["status"] == "completed"
    assert start(ana, "d") and len(project.query("SELECT id FROM runs")) == 4


@pytest.mark.databases
def test_a_signed_webhook_announces_each_request_from_any_process_until_it_is_delivered(project, monkeypatch):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append(Webhook(SECRET).verify(body, dict(self.headers)))
            self.send_response(500 if len(received) == 1 else 204)
            self.end_headers()

    receiver = project.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    project.callback(receiver.shutdown)
    monkeypatch.setenv("HANDRAIL_WEBHOOK_URL", f"http://127.0.0.1:{receiver.server_port}/hook")
    flow = project.one_agent(more="fallback: {when: agent_error, action: notify.human}")
    assert "HANDRAIL_WEBHOOK_SECRET" in project.cli("serve", "flow.yaml", "--port", "0", expect=1).stderr
    monkeypatch.setenv("HANDRAIL_WEBHOOK_SECRET", SECRET)
    project.script("clerk", {"status": 401})
    (request,) = flow.invoke("go", tenant="acme").pending
    server = serve(project)
    wait_until(lambda: "HTTP 500" in server.log.read_text())
    project.query("UPDATE requests SET announce_at = announce_at - 15")
    wait_until(lambda: project.query("SELECT announce_at FROM requests") == [(None,)])
    assert len(received) == 2 and received[0] == received[1]
    assert [received[0]["data"][key] for key in ("id", "kind", "tenant")] == [request.id, "fallback", "acme"]
