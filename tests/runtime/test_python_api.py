import asyncio
import gc
import json
import subprocess
import sys
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langgraph.graph import START, StateGraph
from support.project import call, result, say, together, wait_until

import handrail

pytestmark = pytest.mark.databases

TWO_AGENTS = """
    flow: desk
    agent:
      - {name: triage, system: Sort the ticket., guardrails: Be brief., tools: order.query}
      - {name: payer, system: Pay the refund., tools: payment.refund}
    route:
      - {from: triage, to: payer, condition: triage.result.status == "refund"}
"""


@pytest.fixture
def desk(project):
    project.script("Sort", call("order.query", order_id="A"), result(status="refund", summary="cracked"))
    project.script("Pay", call("payment.refund", order_id="A", amount=199), say("paid in full"))
    return project.compile(TWO_AGENTS)


def test_a_run_gives_its_output_results_and_usage(project, desk):
    run = desk.invoke("my kettle")
    assert (run.status, run.output, run.error, run.pending) == ("completed", "paid in full", None, [])
    assert run.results == {"triage": {"status": "refund", "summary": "cracked"}, "payer": "paid in full"}
    assert (run.usage.model_calls, run.usage.tool_calls, project.paid()) == (4, 2, [199])
    assert desk.get(run.run_id) == run


def test_an_agent_sees_earlier_results_but_no_other_agents_prompt_or_tools(project, desk):
    desk.invoke("my kettle")
    first, last = project.model.requests[0], json.dumps(project.model.requests[-1])
    assert "- Be brief." in first["messages"][0]["content"]
    assert "cracked" in last and "my kettle" in last
    assert not any(secret in last for secret in ("Sort the ticket", "Be brief", "order_query"))
    assert (project.offered(0), project.offered()) == (["order_query", "final_answer"], ["payment_refund"])


def test_inferred_output_requires_what_routes_read_and_shows_values_as_examples(project, desk):
    desk.invoke("my kettle")
    schema = project.model.requests[0]["tools"][-1]["function"]["parameters"]
    assert schema["required"] == ["status"] and "summary" in schema["properties"]
    assert (
        schema["properties"]["status"]["examples"] == ["refund"]
        and "enum" not in schema["properties"]["status"]
    )


def test_no_matching_route_ends_the_run(project, desk):
    project.script("Sort", result(status="spam"))
    assert desk.invoke("buy pills").output == {"status": "spam"}


def test_stream_gives_events_tokens_and_then_the_run(desk):
    events = list(desk.stream("my kettle"))
    assert [(event.kind, event.node) for event in events if event.kind != "token"] == [
        ("run_started", None),
        *(
            (kind, "triage")
            for kind in ("node_started", "tool_started", "tool_finished", "node_finished", "route")
        ),
        *((kind, "payer") for kind in ("node_started", "tool_started", "tool_finished", "node_finished")),
        ("run_finished", None),
    ]
    assert [event.data["text"] for event in events if event.kind == "token"] == ["paid", " in", " full"]
    assert events[-1].run.output == "paid in full"


def test_leaving_a_stream_early_leaves_the_run_resumable(project, desk):
    project.script("Sort", result(status="refund") | {"delay": 30}, result(status="refund"), in_order=True)
    events = desk.stream("my kettle", run_id="r")
    next(events)
    wait_until(lambda: project.model.requests)
    events.close()
    assert desk.get("r").status == "failed_retryable"
    assert desk.resume("r").status == "completed"


async def test_async_twins_and_sync_calls_inside_a_running_loop(project, desk):
    assert (await desk.ainvoke("one")).status == "completed"
    assert [event async for event in desk.astream("two")][-1].run.status == "completed"
    assert [run.status for run in await desk.abatch(["three", "four"])] == ["completed"] * 2
    assert desk.invoke("as in a notebook").status == "completed"
    await desk.aclose()
    assert project.paid() == [199] * 5


def test_one_flow_serves_many_threads_and_event_loops(project, desk):
    threads = [threading.Thread(target=lambda: asyncio.run(desk.ainvoke("hi"))) for _ in range(4)]
    threads += [threading.Thread(target=desk.invoke, args=["hi"]) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert project.query("SELECT status, COUNT(*) FROM runs GROUP BY 1") == [("completed", 8)]


def test_batch_keeps_order_and_starts_nothing_if_an_input_is_wrong(project):
    flow = project.compile(
        '{flow: f, input: {n: integer}, step: {name: s, tool: echo, args: {value: "{{ input.n }}"}}}'
    )
    with pytest.raises(handrail.InputError, match="n: 'x' is not of type 'integer'"):
        flow.batch([{"n": 1}, {"n": "x"}])
    assert project.effects() == []
    assert [run.output["value"] for run in flow.batch([{"n": n} for n in range(30)], concurrency=7)] == list(
        range(30)
    )


def test_a_run_id_makes_starting_safe_to_repeat(project, desk):
    first = desk.invoke("my kettle", run_id="ticket-1", tenant="acme", user="u1")
    assert desk.invoke("my kettle", run_id="ticket-1", tenant="acme", user="u1") == first
    for changed in ({"input": "my toaster"}, {"user": "u2"}):
        with pytest.raises(handrail.ConflictError, match=f"different {next(iter(changed))}"):
            desk.invoke(
                **{"input": "my kettle", "run_id": "ticket-1", "tenant": "acme", "user": "u1"} | changed
            )
    assert project.paid() == [199]
    desk.invoke("my toaster", run_id="ticket-1", tenant="other")
    with pytest.raises(handrail.ConflictError, match="name the tenant"):
        desk.get("ticket-1")
    with pytest.raises(handrail.NotFoundError):
        desk.get("ticket-1", tenant="third")


def test_a_thread_is_one_users_conversation_with_one_run_at_a_time(project):
    flow = project.one_agent()
    project.script("clerk", say("hello Ana"))
    flow.invoke("I am Ana", thread="t", user="ana")
    project.script("clerk", call("payment.refund", order_id="B", amount=899))
    waiting = flow.invoke("refund B", thread="t", user="ana")
    assert [m["content"] for m in project.model.requests[-1]["messages"][1:]] == [
        "I am Ana",
        "hello Ana",
        "refund B",
    ]
    with pytest.raises(handrail.ConflictError, match="busy with run"):
        flow.invoke("hurry", thread="t", user="ana")
    with pytest.raises(handrail.ConflictError, match="another user"):
        flow.invoke("what did Ana say?", thread="t", user="eve")
    assert flow.cancel(waiting.run_id).pending == []
    with pytest.raises(handrail.ConflictError, match="its run has ended"):
        flow.decide(waiting.pending[0].id, "approve")
    project.script("clerk", say("fine"))
    assert flow.invoke("never mind", thread="t", user="ana").output == "fine" and project.paid() == []


@pytest.mark.parametrize(
    "options", [{"tenant": ""}, {"user": "a\nb"}, {"run_id": "x" * 201}, {"thread": 5}, {"claims": ["a"]}]
)
def test_bad_ids_are_refused(desk, options):
    with pytest.raises(handrail.InputError):
        desk.invoke("hi", **options)


def test_any_text_survives_the_database(project):
    text = "nul \0 half \ud83d emoji 😀 退款"
    flow = project.one_agent("echo, payment.refund")
    project.script(
        "clerk", call("echo", value=text), call("payment.refund", order_id="B", amount=899), say(text)
    )
    waiting = flow.invoke(text)
    run = project.compile().decide(waiting.pending[0].id, "reject", text)
    assert run.output == flow.get(run.run_id).output == text
    assert project.effects("echo") == [{"value": text}]


def test_langchain_callbacks_see_nodes_and_model_calls(desk):
    class Seen(BaseCallbackHandler):
        names, prompts = [], []

        def on_chain_start(self, serialized, inputs, **details):
            self.names.append(details["name"])

        def on_chat_model_start(self, serialized, messages, **details):
            self.prompts.append(messages[0])

    with get_usage_metadata_callback() as counted:
        run = desk.invoke("my kettle", config={"callbacks": [Seen()]})
    assert {"desk", "triage", "triage.tools", "payer"} <= set(Seen.names)
    assert [message.type for message in Seen.prompts[1]] == ["system", "human", "ai", "tool"]
    assert counted.usage_metadata["scripted"]["total_tokens"] == run.usage.tokens


async def test_a_flow_can_run_inside_another_graphs_node(project):
    flow = project.one_agent()
    project.script("clerk", together(call("payment.refund", order_id="B", amount=899)), say())

    async def node(state):
        waiting = await flow.ainvoke("refund")
        return {"status": (await flow.adecide(waiting.pending[0].id, "approve")).status}

    outer = StateGraph(dict).add_node(node).add_edge(START, "node").compile()
    assert await outer.ainvoke({}) == {"status": "completed"}


def test_a_listener_that_raises_does_not_break_the_run(desk):
    assert desk.invoke("hi", on_event=lambda event: 1 / 0).status == "completed"


def test_a_bad_flow_raises_with_all_its_diagnostics(project):
    with pytest.raises(handrail.FlowError) as raised:
        project.one_agent("order.querry", "route: {from: clerk, to: nobody}")
    assert [(d.code, d.line) for d in raised.value.diagnostics] == [("unknown-tool", 3), ("unknown-node", 4)]


def test_two_flows_each_get_their_own_tools_and_helpers(project):
    for name in ("one", "two"):
        project.write(f"{name}/helpers.py", f"NAME = '{name}'")
        project.write(
            f"{name}/tools.py",
            "import helpers, handrail\nwho = handrail.tool('who', risk='read_only')(lambda: helpers.NAME)",
        )
        project.write(f"{name}/flow.yaml", "{flow: f, step: {name: s, tool: who}}")
    flows = [project.enter_context(handrail.compile(f"{name}/flow.yaml")) for name in ("one", "two")]
    assert [flow.invoke("hi").output for flow in flows] == ["one", "two"]


async def test_a_stream_that_is_abandoned_can_be_resumed_at_once(project, desk):
    project.model.delay = 0.2
    async for event in desk.astream("my kettle", run_id="r"):
        if event.kind == "tool_started":
            break
    assert (await desk.aresume("r")).status == "completed" and project.paid() == [199]


def test_a_listener_that_exits_does_not_hang_the_run(desk):
    assert desk.invoke("hi", on_event=lambda event: sys.exit(1)).status == "completed"


def test_ctrl_c_waits_for_a_write_and_leaves_the_run_resumable(project):
    program = """
import handrail, os, time
@handrail.tool(risk="write_reversible")
def pay():
    os.kill(os.getpid(), 2)
    time.sleep(0.5)
    print("paid")
flow = handrail.compile("flow.yaml", tools=[pay])
try:
    flow.invoke("go", run_id="r")
except KeyboardInterrupt:
    print(flow.resume("r").status)
"""
    project.write("flow.yaml", "{flow: f, step: {name: s, tool: pay}}")
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        "paid",
        "completed",
    ]


@pytest.mark.parametrize(
    "options", [{"config": {"configurable": {"thread_id": "t"}}}, {"on_event": asyncio.sleep}]
)
def test_options_that_would_do_nothing_are_refused(project, desk, options):
    with pytest.raises(handrail.InputError):
        desk.invoke("hi", **options)


def test_the_collectors_thresholds_are_the_programs_own(project):
    look = handrail.tool("look", risk="read_only")(lambda: gc.get_threshold())
    run = project.compile("{flow: f, step: {name: s, tool: look}}", tools=[look]).invoke("go")
    assert tuple(run.output) == gc.get_threshold()
