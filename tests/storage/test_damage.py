"""One damaged row gives an error that names it, and spoils no list."""

import pytest
from support.project import call, say, wait_until
from support.serving import serve, settled

import handrail

LARGE = call("payment.refund", order_id="B", amount=899)
OF_BAD = "(SELECT key FROM runs WHERE id = 'bad')"


def damage(project, table, column, where, junk=b"\xff\x00{"):
    value = f"'\\x{junk.hex()}'" if project.postgres_url else f"x'{junk.hex()}'"
    assert project.query(f"UPDATE {table} SET {column} = {value} WHERE {where} RETURNING 1")


def two_waiting_runs(project):
    project.script("clerk", LARGE, say())
    flow = project.one_agent()
    return flow, *(
        flow.invoke("go", run_id=name, thread=name, user="ana").pending[0] for name in ("bad", "good")
    )


@pytest.mark.databases
@pytest.mark.parametrize("junk", [b"\xff\x00{", b"7"], ids=["unreadable", "misshapen"])
@pytest.mark.parametrize(
    ("table", "column", "key", "named"),
    [
        ("runs", "grants", "key", "run bad"),
        ("run_data", "outcome", "run_key", "run bad"),
        ("requests", "detail", "run_key", "request req_"),
        ("checkpoints", "body", "thread_id", "a checkpoint"),
    ],
    ids=["identity", "outcome", "request", "checkpoint"],
)
def test_a_damaged_row_is_named_and_other_runs_go_on(project, table, column, key, named, junk):
    flow, bad, good = two_waiting_runs(project)
    flow.close()
    damage(project, table, column, f"{key} = {OF_BAD}", junk)
    flow = project.compile()
    with pytest.raises(handrail.StorageError, match=f"{named}.* is damaged"):
        flow.decide(bad.id, "approve")
    assert project.paid() == []
    assert (flow.decide(good.id, "approve").status, project.paid()) == ("completed", [899])


@pytest.mark.databases
def test_lists_read_neither_inputs_nor_results_and_outlast_any_damaged_row(project):
    _, bad, good = two_waiting_runs(project)
    ana = serve(project, users={"ana": ["requests:decide"]}).client("ana")

    def lists():
        return {
            name: ana.get(f"/api/{name}").raise_for_status().json()[name]
            for name in ("runs", "threads", "requests")
        }

    before = lists()
    assert [[each["preview"] for each in rows] for rows in before.values()] == [["go", "go"]] * 3
    for column in ("input", "outcome"):
        damage(project, "run_data", column, "1 = 1")
    damage(project, "checkpoints", "body", "1 = 1")
    assert lists() == before
    response = ana.get("/api/runs/bad")
    assert response.status_code == 503 and "run bad is damaged" in response.json()["error"]

    for column in ("grants", "preview"):
        damage(project, "runs", column, "id = 'bad'")
    damage(project, "requests", "detail", f"id = '{bad.id}'")
    after = lists()
    for name, rows in after.items():
        by_run = {each["run_id"]: each for each in rows}
        assert by_run["good"] in before[name] and by_run["bad"]["preview"] == "(damaged)"
    assert [each["id"] for each in after["requests"]] == [bad.id, good.id]
    assert f"request {bad.id} is damaged" in after["requests"][0]["reason"]
    assert f"request {bad.id} is damaged" in ana.get(f"/api/requests/{bad.id}").json()["error"]
    assert ana.get("/api/stats").status_code == 200
    assert [each["run_id"] for each in project.json("runs")["runs"]] == ["good", "bad"]
    assert "run bad is damaged" in project.cli("show", "bad", expect=1).stderr


def test_a_list_holds_only_the_beginning_of_a_long_input(project):
    project.script("clerk", say("long " * 1000))
    project.one_agent().invoke("beginning " + "x" * 50_000)
    listed = project.cli("runs", "--json").stdout
    assert '"completed"' in listed and len(listed) < 2000


def test_text_that_is_not_utf_8_spoils_no_list(project):
    two_waiting_runs(project)
    project.query("UPDATE runs SET user_id = CAST(x'ff61' AS TEXT) WHERE id = 'bad'")
    assert [each["run_id"] for each in project.json("runs")["runs"]] == ["good", "bad"]


@pytest.mark.databases
def test_a_damaged_memory_is_named_and_the_others_still_reach_the_model(project):
    project.script("clerk", say())
    flow, ana = project.one_agent(more="memory: {}"), ("default", "ana")
    for key in ("language", "nickname"):
        flow.store.put(ana, key, {"value": f"her {key}"})
    damage(project, "memory", "value", "key = 'nickname'")
    with pytest.raises(handrail.StorageError, match="the memory 'nickname' is damaged"):
        flow.store.get(ana, "nickname")
    assert [item.key for item in flow.store.search(ana)] == ["language"]
    assert flow.invoke("go", user="ana").status == "completed" and "her language" in str(
        project.model.requests
    )


@pytest.mark.databases
def test_a_damaged_audit_event_is_named(project):
    flow, *_ = two_waiting_runs(project)
    damage(project, "audit", "kept", f"run_key = {OF_BAD}")
    with pytest.raises(handrail.StorageError, match="an event in the audit trail is damaged"):
        flow.audit("bad")
    assert flow.audit("good") and flow.get("bad").status == "waiting_human"


def test_a_damaged_event_is_named_to_whoever_follows_its_run(project):
    project.script("clerk", say())
    project.one_agent()
    client = serve(project).client()
    for name in ("bad", "good"):
        client.post("/api/runs", json={"input": "go", "run_id": name})
        settled(client, name)
    damage(project, "events", "body", f"run_key = {OF_BAD}")
    assert settled(client, "good")["status"] == client.get("/api/runs/bad").json()["status"] == "completed"
    assert "an event of run bad is damaged" in client.get("/api/runs/bad/events").text


@pytest.mark.databases("postgres")
def test_a_damaged_run_that_is_due_keeps_no_other_from_being_picked_up(project):
    project.script("clerk", say())
    flow = project.one_agent()
    for name in ("bad", "good"):
        flow.submit("go", run_id=name)
    damage(project, "run_data", "input", f"run_key = {OF_BAD}")
    server = serve(project)
    assert settled(server.client(), "good")["status"] == "completed"
    assert wait_until(lambda: "run bad is damaged" in server.log.read_text())
    assert "Traceback" not in server.log.read_text()
