"""Statuses, leases, the audit trail, figures and removal."""

import asyncio
import json
import subprocess
import sys
import threading
import time

import pytest
from support.project import call, result, say, together, wait_until

import handrail
from handrail import Status, tool
from handrail.core.runs import FINAL, check_transition

pytestmark = pytest.mark.databases
LARGE = call("payment.refund", order_id="B", amount=899)


def test_no_status_follows_an_ending_and_a_waiting_run_cannot_just_complete():
    illegal = [(old, new) for old in FINAL for new in Status]
    for old, new in [
        *illegal,
        (Status.WAITING_HUMAN, Status.COMPLETED),
        (Status.RECEIVED, Status.TOOL_RUNNING),
    ]:
        with pytest.raises(handrail.ConflictError):
            check_transition("r", old, new)


def test_an_ended_run_cannot_be_cancelled_and_a_cancelled_one_does_not_resume(project):
    flow = project.one_agent()
    project.script("clerk", say())
    with pytest.raises(handrail.ConflictError, match="is completed, so it cannot become cancelled"):
        flow.cancel(flow.invoke("hi").run_id)
    project.script("clerk", LARGE)
    assert flow.resume(flow.cancel(flow.invoke("hi").run_id).run_id).status == "cancelled"


@pytest.mark.parametrize("during", ["the model", "an earlier call"])
def test_a_cancelled_run_makes_no_further_call_and_its_thread_goes_on(project, during):
    other = project.one_agent()

    def cancel():
        thread = threading.Thread(target=lambda: asyncio.run(other.acancel("r", by="ben")))
        thread.start()
        thread.join()

    flow = project.one_agent("stop, echo", tools=[tool("stop", risk="write_reversible")(cancel)])
    turn = together(call("stop"), call("echo"))
    project.script("clerk", (lambda request: cancel() or call("echo")) if during == "the model" else turn)
    assert flow.invoke("go", run_id="r", thread="t").status == "cancelled" and project.effects() == []
    trail = [(event.kind, event.actor, event.subject) for event in flow.audit("r")]
    assert ("status", "ben", "cancelled") in trail and ("model", "clerk", "scripted") in trail
    project.script("clerk", say())
    assert flow.invoke("and now?", thread="t").output == "done"


def test_of_messages_that_race_for_a_thread_one_runs_and_the_others_are_refused(project):
    project.script("clerk", LARGE)
    flows = [project.one_agent() for _ in range(4)]

    async def race():
        return await asyncio.gather(
            *(flow.ainvoke("hi", thread="t") for flow in flows), return_exceptions=True
        )

    assert sorted(type(outcome).__name__ for outcome in asyncio.run(race())) == ["ConflictError"] * 3 + [
        "Run"
    ]


async def test_a_heartbeat_keeps_the_lease_through_a_long_call(project):
    project.monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "2")
    project.script("clerk", call("gate.wait"), say())
    flow = project.one_agent("gate.wait")
    running = asyncio.create_task(flow.ainvoke("go", run_id="r"))
    await asyncio.sleep(3)
    with pytest.raises(handrail.ConflictError, match="held by another process"):
        await flow.aresume("r")
    project.write("open", "")
    assert (await running).status == "completed"


@pytest.fixture
def audited(project):
    project.script("triage", call("order.query"), call("order.query", order_id="B"), result(ok=True))
    project.script("payer", LARGE, call("payment.refund", order_id="B", amount=9000), say("private answer"))
    flow = project.compile("""
        flow: desk
        tool: {name: payment.refund, allow: args.amount < 1000, audit: [args.order_id, data.refund_id]}
        agent: [{name: triage, system: triage, tools: order.query}, {name: payer, system: payer, tools: payment.refund}]
        route: {from: triage, to: payer, condition: triage.result.ok}
    """)
    flow.decide(
        flow.invoke("private request", run_id="r", user="ana", tenant="acme").pending[0].id,
        "approve",
        by="ben",
    )
    return flow


def test_the_audit_trail_has_every_event_and_only_the_fields_that_the_flow_names(project, audited):
    events = audited.audit("r")
    assert [(e.kind, e.actor, e.outcome) for e in events if e.kind not in ("status", "model")] == [
        ("refusal", "triage", "bad_arguments"),
        ("tool", "triage", "ok"),
        ("route", "triage", None),
        ("request", "payer", "approval"),
        ("decision", "ben", "approve"),
        ("tool", "payer", "ok"),
        ("refusal", "payer", "refused"),
    ]
    statuses = [Status(event.subject) for event in events if event.kind == "status"]
    assert statuses[0] == "received" and statuses[-1] == "completed" and len(set(statuses)) == 7
    for old, new in zip(statuses, statuses[1:], strict=False):  # noqa: RUF007
        check_transition("r", old, new)
    calls = [event for event in events if event.kind in ("model", "tool")]
    assert len(calls) == 8 and all(event.digest and event.step and event.seconds for event in calls)
    assert [event.kept for event in calls if event.kept] == [{"args.order_id": "B", "data.refund_id": "R-B"}]
    assert "private" not in str(project.query("SELECT * FROM audit"))


def test_show_runs_and_stats(project, audited):
    audited.invoke("another", tenant="acme", user="bob", thread="t")
    timeline = project.cli("show", "r").stdout
    order = [
        "triage may not call order.query",
        "hands over to payer",
        "needs a person",
        "approve, by ben",
        "calls payment.refund: ok",
    ]
    assert sorted(order, key=timeline.index) == order
    for filters, users in [
        (["--user", "ana"], ["ana"]),
        (["--thread", "t", "--since", "1h"], ["bob"]),
        (["--flow", "other"], []),
    ]:
        assert [run["user"] for run in project.json("runs", *filters)["runs"]] == users
    figures = project.json("stats")
    (flow,), (query, refund) = figures["flows"], figures["tools"]
    assert [flow[key] for key in ("runs", "completed", "needed_person", "mean_steps")] == [2, 1, 2, 8]
    assert (query["calls"], query["bad_arguments"], refund["calls"], refund["refusals"]) == (4, 2, 2, 1)
    assert 0 <= refund["p50_ms"] <= refund["p95_ms"] and "order.query" in project.cli("stats").stdout


def test_no_interface_shows_one_tenant_anothers_data(project, audited):
    request = audited.invoke("private request", run_id="w", tenant="acme", user="ana", thread="t").pending[0]
    audited.store.put(("acme", "ana"), "private", {"value": 1})
    for method in (audited.get, audited.resume, audited.cancel, audited.audit):
        with pytest.raises(handrail.NotFoundError):
            method("w", tenant="zen")
    with pytest.raises(handrail.NotFoundError):
        audited.decide(request.id, "approve", tenant="zen")
    for command in (["show", "w"], ["cancel", "w"], ["decide", request.id, "approve"]):
        assert "there is no" in project.cli(*command, "--tenant", "zen", expect=1).stderr
    for command in ("runs", "stats", "memory"):
        assert not any(project.json(command, "--tenant", "zen").values())
    assert project.json("erase", "--tenant", "zen", "--user", "ana") == {"runs": 0, "memories": 0}
    assert audited.store.search(("zen",)) == [] and audited.store.get(("zen", "ana"), "private") is None
    with pytest.raises(handrail.InputError):
        audited.store.search(())
    audited.invoke("hello", run_id="w", tenant="zen", user="ana", thread="t")
    assert "private" not in json.dumps(project.model.requests[-4:])


def test_prune_keeps_live_runs_their_threads_and_business_keys(project):
    flow = project.compile("""
        flow: f
        input: {amounts: "number[]", order: string}
        tool: {name: payment.refund, once_per: order_id}
        step: {name: s, tool: payment.refund, for_each: input.amounts, args: {order_id: "{{ input.order }}", amount: "{{ item }}"}}
    """)
    for run_id, amount, thread in [("old-order", 5, "gone"), ("earlier", 5, "t"), ("waiting", 899, "t")]:
        flow.invoke({"amounts": [amount], "order": run_id}, run_id=run_id, thread=thread)
    assert project.json("prune", "--older-than", "1h") == {"runs": 0}
    assert "not a duration" in project.cli("prune", "--older-than", "30", expect=2).stderr
    assert project.json("prune", "--older-than", "1ms") == {"runs": 1} and "old-order" not in project.stored()
    assert "already taken" in flow.invoke({"amounts": [5], "order": "old-order"}, thread="gone").error
    assert flow.decide(flow.get("waiting").pending[0].id, "approve").status == "completed"


def test_erasing_a_user_leaves_nothing_of_them_and_all_of_others(project):
    flow = project.one_agent(more="tool: {name: payment.refund, once_per: order_id}")
    project.script("clerk", call("payment.refund", order_id="zelda-1", amount=5), LARGE, say())
    flow.invoke("I am zelda", user="zelda", thread="zelda-chat")
    flow.store.put(("default", "zelda"), "name", {"value": "zelda"})
    project.script("clerk", LARGE, say())
    other = flow.decide(flow.invoke("hi", user="bob").pending[0].id, "approve", by="zelda")
    assert project.json("erase", "--user", "zelda") == {"runs": 1, "memories": 1}
    assert "zelda" not in project.stored() and flow.get(other.run_id) == other
    flow.close()
    assert project.postgres_url or b"zelda" not in project.db.read_bytes()


def test_keys_written_into_a_flow_are_not_stored_and_a_waiting_run_uses_the_deployed_ones(project):
    def deploy(key, prompt):
        return project.compile(f"""
            flow: f
            model: [{{name: m, api_key: &key "{key}"}}, {{name: spare, api_key: *key}}]
            mcp: {{name: s, url: "http://127.0.0.1/unused", headers: {{Authorization: Bearer {key}}}}}
            agent: {{name: clerk, system: {prompt}, tools: payment.refund}}
        """)

    project.script("clerk", LARGE, say())
    request = deploy("first-secret", "clerk").invoke("go").pending[0]
    assert deploy("second-secret", "edited").decide(request.id, "approve").status == "completed"
    assert (
        project.model.headers[-1]["Authorization"] == "Bearer second-secret"
        and "-secret" not in project.stored()
    )


def test_odd_text_and_5_mb_pass_through_a_write_a_pause_and_a_new_process(project):
    text = "nul \0 half \ud83d emoji 😀 " + "".join(map(str, range(900_000)))
    big = tool("big", risk="write_reversible")(lambda: text)
    steps = "[{name: a, tool: big}, {name: b, tool: payment.refund, args: {order_id: B, amount: 899}}]"
    waiting = project.compile(f"{{flow: f, step: {steps}, route: {{from: a, to: b}}}}", tools=[big]).invoke(
        "go"
    )
    assert (
        len(text) > 5_000_000
        and project.compile(tools=[big]).decide(waiting.pending[0].id, "approve").results["a"] == text
    )


@pytest.mark.databases("sqlite")
def test_a_full_disk_stops_a_write_from_starting(project):
    project.write(
        "disk.py",
        """
        import resource
        def fill():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, -1))
    """,
    )
    project.one_agent("fill, payment.refund", 'tool: {name: fill, python: "disk.py:fill", risk: read_only}')
    project.script("clerk", together(call("fill"), call("payment.refund", order_id="A", amount=5)), say())
    assert (
        f"cannot use the database {project.db}"
        in project.cli("run", "flow.yaml", "go", "--run-id", "r", expect=1).stderr
    )
    project.write("disk.py", "def fill(): pass")
    assert (
        project.paid() == []
        and project.json("resume", "r", "--force")["status"] == "completed"
        and project.paid() == [5]
    )


@pytest.mark.databases("postgres")
@pytest.mark.parametrize("comes_back", [True, False])
def test_a_write_waits_for_the_database_and_does_not_start_without_it(project, cluster, comes_back):
    project.monkeypatch.setattr("handrail.storage.postgres.OUTAGE_SECONDS", 60 if comes_back else 0)

    @tool(risk="read_only")
    def outage():
        cluster.stop()
        if comes_back:
            threading.Thread(target=lambda: (time.sleep(1), cluster.start())).start()

    project.script("clerk", together(call("outage"), call("payment.refund", order_id="A", amount=5)), say())
    flow = project.one_agent("outage, payment.refund", tools=[outage])
    if comes_back:
        assert flow.invoke("go").status == "completed" and project.paid() == [5]
        return
    try:
        with pytest.raises(handrail.StorageError, match="cannot use the database test_") as raised:
            flow.invoke("go")
        assert (
            "hunter2" not in str(raised.value) + project.cli("runs", expect=1).stderr and project.paid() == []
        )
    finally:
        cluster.start()


@pytest.mark.databases("sqlite")
def test_spans_follow_the_genai_conventions_and_hold_no_content(project, audited):
    program = """
import handrail, json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(formatter=lambda s: s.to_json(None) + "\\n")))
trace.set_tracer_provider(provider)
handrail.compile("flow.yaml").invoke("private request", thread="t")
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    *inner, root = map(json.loads, output.splitlines())
    assert (root["name"], root["attributes"]["gen_ai.conversation.id"]) == ("invoke_workflow desk", "t")
    assert [span["name"] for span in inner[:2]] == ["chat scripted", "execute_tool order.query"]
    assert (
        inner[0]["attributes"]["gen_ai.usage.input_tokens"]
        and inner[1]["attributes"]["error.type"] == "bad_arguments"
    )
    assert {span["parent_id"] for span in inner} == {root["context"]["span_id"]} and "private" not in output


@pytest.mark.parametrize("written", ["sk-secret", "'sk-secret${NONE:-}'", "&key >-\n      sk-secret"])
def test_a_waiting_run_survives_its_key_moving_to_a_variable(project, written):
    agent = "agent:\n  name: clerk\n  tools: payment.refund\n  system: |\n    clerk\n    # Key rules\n"
    project.script("clerk", LARGE, say())
    old = f"flow: f # é\n# api_key: sk-secret-old\nmodel:\n  - name: m\n    api_key: {written}\n{agent}"
    request = project.compile(old).invoke("go").pending[0]
    project.monkeypatch.setenv("KEY", "sk-secret-new")
    deployed = project.compile(f"flow: f\nmodel:\n  - name: m\n    api_key: ${{KEY}}\n{agent}")
    assert deployed.decide(request.id, "approve").status == "completed"
    assert project.model.headers[-1]["Authorization"] == "Bearer sk-secret-new"
    assert "sk-secret" not in project.stored() and "# Key rules" in str(project.model.requests[-1])


def test_cancelling_drops_the_model_call_under_way(project):
    project.monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "2")
    project.script("clerk", LARGE | {"delay": 600})
    flow = project.one_agent()
    threading.Thread(target=lambda: wait_until(lambda: project.model.requests) and flow.cancel("r")).start()
    assert (flow.invoke("go", run_id="r").status, len(project.model.requests)) == ("cancelled", 1)


def test_a_new_message_sees_to_an_expired_request_on_its_thread(project):
    project.script("clerk", LARGE, say(), say("second"), in_order=True)
    flow = project.one_agent(more="tool: {name: payment.refund, approval_timeout: 100ms}")
    first = flow.invoke("go", thread="t")
    time.sleep(0.2)
    assert flow.invoke("again", thread="t").output == "second"
    assert (flow.get(first.run_id).status, project.paid()) == ("completed", [])


def test_allow_false_switches_a_tool_off_for_waiting_runs(project):
    project.script("clerk", LARGE, say())
    request = project.one_agent().invoke("go").pending[0]
    deployed = project.one_agent("order.query", "tool: {name: payment.refund, allow: false}")
    assert (deployed.decide(request.id, "approve").status, project.paid()) == ("completed", [])


@pytest.mark.parametrize("url", ["postgresql:/u:hunter2@/a", "host=h password=hunter2", "u:hunter2@h/a"])
def test_a_mistyped_address_is_not_taken_for_a_file_or_repeated(project, url):
    with pytest.raises(handrail.ConfigError, match="cannot use this") as caught:
        project.one_agent(db=url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.databases("postgres")
def test_a_database_that_cannot_hold_all_text_is_refused(project, cluster):
    project.script("clerk", say())
    flow = project.one_agent(db=cluster.new_database("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"))
    assert flow.get(flow.invoke("go", user="张").run_id).status == "completed"
    with pytest.raises(handrail.ConfigError, match="LATIN1"):
        project.one_agent(db=cluster.new_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")).invoke(
            "go"
        )
