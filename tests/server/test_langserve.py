"""LangServe's own client, against a real server process."""

import functools
import operator
import re

import httpx
import jsonschema
import pytest
from langserve import RemoteRunnable
from support.project import call, say, wait_until
from support.serving import serve, settled

USERS = {"ana": ["payment:refund"], "ben": ["requests:decide"]}


def remote(server, user, flow="after-sales"):
    return RemoteRunnable(f"{server.url}/{flow}", headers=server.headers(user))


async def test_it_invokes_batches_streams_streams_events_and_approves(project):
    project.example("refund")
    server = serve(project, users=USERS)
    ana, ben = remote(server, "ana"), remote(server, "ben")

    waiting = ana.invoke({"input": "Order A-1002 never came", "thread": "t"})
    assert (waiting["status"], waiting["pending"][0]["args"]["amount"]) == ("waiting_human", 899)
    approval = {"request_id": waiting["pending"][0]["id"], "decision": "approve"}
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        list(ana.stream(approval))
    chunks = list(ben.stream(approval))
    whole = functools.reduce(operator.add, chunks)
    assert (chunks[-1]["status"], whole["run_id"]) == ("completed", waiting["run_id"])
    assert "".join(e["data"]["text"] for e in whole["events"] if e["kind"] == "token") == whole["output"]

    first, again, second = ben.batch([{"input": "A-1003"}, approval, {"input": "A-1003", "run_id": "mine"}])
    assert (first["output"]["verdict"], second["run_id"]) == ("no_refund", "mine")
    assert again["status"] is None and "already answered" in again["error"]

    events = [event async for event in ana.astream_events({"input": "Order A-1001 arrived cracked"})]
    assert (events[0]["event"], events[-1]["data"]["output"]["status"]) == ("on_chain_start", "completed")
    tools = [event["name"] for event in events if event["event"] == "on_tool_end"]
    assert tools[:3] == ["order.lookup", "parcel.track", "payment.refund"]
    text = "".join(e["data"]["chunk"].content for e in events if e["event"] == "on_chat_model_stream")
    assert text == events[-1]["data"]["output"]["output"]
    assert "You read complaints" not in str(events)
    assert project.query("SELECT cents, paid_by FROM refunds", project.folder / "shop.db") == [
        (89900, "ana"),
        (19900, "ana"),
    ]
    assert server.log.read_text() == ""


async def test_schemas_are_true_and_a_waiting_run_is_reported_in_every_way(project):
    project.write(
        "models.py",
        "from pydantic import BaseModel\nclass Line(BaseModel):\n    sku: str\nclass Order(BaseModel):\n    lines: list[Line]\n    note: str | None = None",
    )
    project.one_agent(more="input: models.py:Order")
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    server = serve(project)
    client, flow, good = server.client(), remote(server, None, "test"), {"input": {"lines": [{"sku": "a"}]}}
    schema = jsonschema.Draft202012Validator(client.get("/test/input_schema").json())
    assert schema.is_valid(good) and schema.is_valid({"request_id": "r", "decision": "approve"})
    for bad in ({}, {"input": "text"}, {"input": {"lines": [{}]}}, good | {"user": "root"}):
        assert not schema.is_valid(bad)
        for path, body in [
            ("invoke", {"input": bad}),
            ("stream", {"input": bad}),
            ("batch", {"inputs": [good, bad]}),
        ]:
            assert client.post(f"/test/{path}", json=body).status_code == 422
    assert project.query("SELECT id FROM runs") == []
    jsonschema.validate(flow.invoke(good), client.get("/test/output_schema").json())
    events = [event async for event in flow.astream_events(good)]
    assert "request" in [event["name"] for event in events if event["event"] == "on_custom_event"]
    assert events[-1]["data"]["output"]["pending"][0]["kind"] == "approval"
    log = functools.reduce(operator.add, [patch async for patch in flow.astream_log(good)])
    assert log.state["final_output"]["status"] == "waiting_human"
    with httpx.Client(base_url=server.url) as browser:
        browser.get(server.link)
        form = re.search("INPUT_SCHEMA = (.*)", browser.get("/test/playground/").text)[1]
    assert '"note"' in form and "null" not in form and "anyOf" not in form  # with either, it draws nothing


def test_a_client_that_leaves_a_stream_does_not_stop_the_run(project):
    project.one_agent("gate.wait, echo")
    project.script("clerk", call("gate.wait"), call("echo", value=2**80), say("lone \ud800"))
    server = serve(project)
    client = server.client()
    for path in ("stream", "stream_events"):
        with client.stream(
            "POST", f"/test/{path}", json={"input": {"input": "go", "run_id": path}}
        ) as response:
            next(response.iter_lines())
    wait_until(lambda: len(project.effects("gate.wait")) == 2)
    (project.folder / "open").touch()
    assert [settled(client, path)["output"] for path in ("stream", "stream_events")] == ["lone ?"] * 2
    assert client.post("/test/invoke", json={"input": {"input": "go"}}).json()["output"]["output"] == "lone ?"
    assert server.log.read_text() == ""
