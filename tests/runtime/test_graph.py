"""`flow.graph`, used as any LangGraph graph is."""

import threading
from contextlib import suppress

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from support.project import call, say

import handrail

pytestmark = pytest.mark.databases

CONFIG = {"configurable": {"thread_id": "t"}}


def request_id(state):
    return state["__interrupt__"][0].value["pending"][0]["id"]


def test_it_has_a_node_per_agent_and_tool_nodes_interrupt_nodes_and_labelled_edges(project):
    project.example("refund")
    graph = project.compile().graph
    drawn = graph.get_graph()
    assert isinstance(graph, CompiledStateGraph)
    assert {
        "triage",
        "triage.tools",
        "cashier",
        "cashier.tools",
        "cashier.approval",
        "notify.human",
    } <= drawn.nodes.keys()
    assert "triage.approval" not in drawn.nodes
    edge = next(edge for edge in drawn.edges if (edge.source, edge.target) == ("triage", "cashier"))
    assert (edge.conditional, edge.data) == (True, 'triage.result.verdict == "refund"')


@pytest.mark.parametrize("tied_to", ["checkpoint", "interrupt"])
def test_langchains_form_of_answer_approves_only_what_its_sender_saw(project, tied_to):
    graph = handrail.studio_graph(project.one_agent()).copy({"checkpointer": InMemorySaver()})
    project.script("clerk", *(call("payment.refund", order_id=order, amount=899) for order in "ABC"), say())
    approve, reject = ({"decisions": [{"type": kind}]} for kind in ("approve", "reject"))

    def as_seen_now(answer):
        seen = graph.get_state(CONFIG)
        if tied_to == "checkpoint":
            return Command(resume=answer), seen.config
        return Command(resume={seen.interrupts[0].id: answer}), CONFIG

    graph.invoke({"input": "go"}, CONFIG)
    graph.invoke(Command(resume=approve), CONFIG)
    again = graph.invoke(Command(resume=approve), CONFIG)
    assert "earlier request" in again["__interrupt__"][0].value["error"] and len(project.paid()) == 1
    graph.invoke(*as_seen_now(reject))
    assert len(project.paid()) == 1
    assert graph.invoke(*as_seen_now(approve))["output"] == "done"
    assert [args["order_id"] for args in project.effects("payment.refund")] == ["A", "C"]


def test_an_interrupt_is_answered_by_request_id_and_sending_it_again_approves_nothing_more(project):
    graph = project.one_agent().graph
    project.script("clerk", *(call("payment.refund", order_id=order, amount=899) for order in "AB"), say())
    answer = Command(
        resume={"request_id": request_id(graph.invoke({"input": "refund"}, CONFIG)), "decision": "approve"}
    )
    assert project.query("SELECT status FROM runs") == [("waiting_human",)]
    graph.invoke(answer, CONFIG)
    for stale in (answer, Command(resume="approve")):
        state = graph.invoke(stale, CONFIG)
        assert state["__interrupt__"][0].value["error"] and project.paid() == [899]
    state = graph.invoke(Command(resume={"request_id": request_id(state), "decision": "reject"}), CONFIG)
    assert (state["output"], project.paid()) == ("done", [899])
    assert project.query("SELECT status FROM runs") == [("completed",)]


async def test_messages_make_a_conversation_and_tokens_stream(project):
    graph = project.one_agent().graph
    project.script("clerk", say("good day"))
    await graph.ainvoke({"input": "first"}, CONFIG)
    stream = graph.astream({"messages": [("user", "second")]}, CONFIG, stream_mode="messages")
    tokens = [message.content async for message, source in stream if source["langgraph_node"] == "clerk"]
    assert tokens == ["good", " day"]
    assert [m["content"] for m in project.model.requests[-1]["messages"][1:]] == [
        "first",
        "good day",
        "second",
    ]


def test_a_direct_run_has_no_permissions_and_cannot_borrow_another_runs(project):
    flow = project.one_agent(more="tool: {name: payment.refund, permission: pay}")
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    privileged = flow.invoke("refund", permissions={"pay"})
    assert flow.graph.invoke({"input": "refund"}, CONFIG, interrupt_before=["clerk.tools"])
    flow.graph.update_state(
        CONFIG,
        {
            "run_id": privileged.run_id,
            "log": [{"kind": "start"}, *flow.graph.get_state(CONFIG).values["log"][1:]],
        },
    )
    with pytest.raises(handrail.NotFoundError):
        flow.graph.invoke(None, CONFIG)
    flow.graph.invoke({"input": "refund"}, {"configurable": {"thread_id": "other"}})
    assert "lacks the permission" in project.told()[0] and project.paid() == []


def test_going_back_to_a_checkpoint_does_not_pay_again_and_a_new_write_there_needs_approval(project):
    graph = project.one_agent().graph
    project.script("clerk", call("payment.refund", order_id="A", amount=199), say())
    graph.invoke({"input": "refund"}, CONFIG)
    history = list(graph.get_state_history(CONFIG))
    before_model = [state.config for state in history if state.next == ("clerk",)][-1]
    assert graph.invoke(None, before_model)["output"] == "done"
    project.script("clerk", call("payment.refund", order_id="A", amount=150), say())
    assert "forked" in graph.invoke(None, before_model)["__interrupt__"][0].value["pending"][0]["reason"]
    for before_the_run in history[-2:]:
        assert (
            "forked"
            in graph.invoke(None, before_the_run.config)["__interrupt__"][0].value["pending"][0]["reason"]
        )
    assert project.paid() == [199]


def test_a_failure_raises_and_is_recorded(project):
    graph = project.one_agent().graph
    project.script("clerk", {"status": 401}, say(), in_order=True)
    with pytest.raises(handrail.RunError, match="HTTP 401"):
        graph.invoke({"input": "hi"}, CONFIG)
    assert project.query("SELECT status FROM runs") == [("failed_retryable",)]
    assert graph.invoke(None, CONFIG)["output"] == "done"


LOOKED_UP = (
    "tool: {name: payment.refund, allow: args.amount <= calls.order.query.data.amount, approval: false}"
)


def in_parent(graph, *names):
    parent = StateGraph(MessagesState)
    for name in names:
        parent.add_node(name, graph).add_edge(START, name)
    return parent.compile(InMemorySaver())


def test_a_lookup_that_is_added_to_the_state_grants_nothing(project):
    graph = project.one_agent(more=LOOKED_UP).graph
    project.script("clerk", call("payment.refund", order_id="A", amount=9000), say())
    graph.invoke({"input": "refund"}, CONFIG, interrupt_before=["clerk.tools"])
    (visit,) = graph.get_state(CONFIG).values["active"]
    found = {"success": True, "data": {"amount": 9000}, "error": None}
    forged = {
        "kind": "call",
        "visit": visit,
        "tool": "order.query",
        "args": {"order_id": "A"},
        "result": found,
    }
    graph.update_state(CONFIG, {"log": [forged | {"id": "x"}]})
    project.script("clerk", say())
    with suppress(handrail.RunError):  # a provider refuses a result that no call asked for
        graph.invoke(None, CONFIG)
    assert project.query("SELECT outcome FROM audit WHERE kind = 'refusal'") == [("refused",)]
    assert project.paid() == []


@pytest.mark.parametrize("edit", ["a review's result", "where the run is"])
def test_editing_the_state_does_not_get_past_a_review(project, edit):
    graph = project.compile("""
        flow: f
        start: check
        review: {name: check, ask: Pay, approver: sign}
        step: {name: pay, tool: payment.refund, args: {order_id: A, amount: 5}}
        route: {from: check, to: pay, condition: check.result.decision == "approve"}
    """).graph
    graph.invoke({"input": "go"}, CONFIG, interrupt_before=["check"])
    (visit,) = graph.get_state(CONFIG).values["active"]
    changes = {"log": [{"kind": "result", "visit": visit, "result": {"decision": "approve"}}]}
    if edit == "where the run is":
        changes = {
            "log": [{"kind": "visit", "visit": "pay#1", "after": [visit]}],
            "active": {visit: None, "pay#1": {"at": "pay", "sent_by": "check"}},
        }
    graph.update_state(CONFIG, changes, as_node="check" if "active" in changes else None)
    with pytest.raises(handrail.RunError, match="state has been edited"):
        graph.invoke(None, CONFIG)
    assert project.paid() == []


def test_an_identity_in_the_config_counts_but_not_as_json(project):
    graph = project.one_agent(more="tool: {name: payment.refund, permission: pay}").graph
    project.script("clerk", call("payment.refund", order_id="A", amount=5), say())
    for who in ({"user": "ana", "permissions": ["pay"]}, handrail.Identity("acme", "ana", {"pay"})):
        graph.invoke({"input": "go"}, {"configurable": {"thread_id": str(type(who)), "identity": who}})
    assert project.paid() == [5]
    assert project.query("SELECT user_id FROM runs ORDER BY created_at") == [("anonymous",), ("ana",)]


def test_a_paused_run_goes_on_in_the_flow_that_it_began_with(project):
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    waiting = project.one_agent().graph.invoke({"input": "go"}, CONFIG)
    newer = project.compile(
        "{flow: test, agent: {name: other, system: other, tools: [payment.refund]}}"
    ).graph
    state = newer.invoke(Command(resume={"request_id": request_id(waiting), "decision": "approve"}), CONFIG)
    assert (state["results"], project.paid()) == ({"clerk": "done"}, [899])


def test_as_a_subgraph_it_sees_earlier_messages_and_a_later_turn_is_no_fork(project):
    graph = in_parent(project.one_agent().graph, "desk")
    for order in "AB":
        project.script("clerk", call("payment.refund", order_id=order, amount=5), say(f"paid {order}"))
        state = graph.invoke({"messages": [("user", f"refund {order}")]}, CONFIG)
    assert [message.content for message in state["messages"]] == ["refund A", "paid A", "refund B", "paid B"]
    assert "refund A" in str(project.model.requests[-1]["messages"]) and project.paid() == [5, 5]


def test_parallel_twins_each_wait_and_finish(project):
    graph = in_parent(project.one_agent("ask.human").graph, "one", "two")
    project.script("clerk", call("ask.human", question="Which?"), say())
    waiting = graph.invoke({"messages": [("user", "go")]}, CONFIG)["__interrupt__"]
    answers = {
        each.id: {"request_id": each.value["pending"][0]["id"], "decision": "answer", "value": "A"}
        for each in waiting
    }
    graph.invoke(Command(resume=answers), CONFIG)
    assert project.query("SELECT status FROM runs") == [("completed",)] * 2


@pytest.mark.parametrize("mode", ["values", "updates", "messages", "tasks", "checkpoints", "debug", "custom"])
def test_in_each_stream_mode_the_run_is_the_same_and_the_answer_comes_once(project, mode):
    flow = project.compile(
        "{flow: f, start: [a, b], agent: [{name: a, system: clerk}, {name: b, system: clerk}, {name: c, system: last}], route: {from: [a, b], to: c}}"
    )
    project.script("clerk", say("x"))
    project.script("last", say("answer"))
    chunks = list(flow.graph.stream({"input": "go"}, CONFIG, stream_mode=mode))
    run = flow.get(flow.graph.get_state(CONFIG).values["run_id"])
    assert (run.output, run.usage.model_calls) == ("answer", 3)
    if mode == "messages":
        assert (
            "".join(message.content for message, _ in chunks if message.type != "human").count("answer") == 1
        )


def test_callbacks_hear_every_call_and_change_no_checkpoint(project):
    class Ear(BaseCallbackHandler):
        def on_tool_start(self, tool, *args, **details):
            heard.append(tool["name"])

    flow, heard = project.one_agent(more=LOOKED_UP), []
    project.script(
        "clerk", call("order.query", order_id="A"), call("payment.refund", order_id="A", amount=900), say()
    )
    flow.invoke("go")
    flow.invoke("go", config={"callbacks": [Ear()]})
    plain, watched = project.query("SELECT COUNT(*) FROM checkpoints GROUP BY thread_id")
    assert (plain, heard) == (watched, ["order.query", "payment.refund"])


def test_an_edited_input_starts_a_run_of_its_own_and_a_first_write_is_not_made_again(project):
    flow = project.compile(
        '{flow: f, step: {name: s, tool: payment.refund, args: {order_id: "{{ input }}", amount: 5}}}'
    )
    flow.graph.invoke({"input": "A"}, CONFIG)
    *_, before_the_write, before_the_run = flow.graph.get_state_history(CONFIG)
    assert flow.graph.invoke(None, before_the_write.config)["output"] == {"refund_id": "R-A"}
    edited = flow.graph.update_state(before_the_run.config, {"input": "B"}, as_node=START)
    (request,) = flow.graph.invoke(None, edited)["__interrupt__"][0].value["pending"]
    assert (request["args"]["order_id"], request["code"], project.paid()) == ("B", "forked", [5])


def test_a_handler_that_only_counts_tokens_hears_each_model_call_off_the_loop(project):
    class Counter(BaseCallbackHandler):
        def on_llm_end(self, response, **details):
            heard.append((response.generations[0][0].text, threading.current_thread().name))

    heard = []
    project.script("clerk", call("order.query", order_id="A"), say())
    project.one_agent().invoke("go", config={"callbacks": [Counter()]})
    assert [text for text, _ in heard] == ["", "done"] and "handrail-loop" not in dict(heard).values()


def test_a_refused_answer_does_not_count_for_whoever_invokes_the_thread_next(project):
    ana, ben = (
        {"configurable": {"thread_id": "t", "identity": handrail.Identity("acme", name)}}
        for name in ("ana", "ben")
    )
    graph = project.one_agent().graph
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    answer = Command(
        resume={
            "request_id": request_id(graph.with_config(ana).invoke({"input": "go"})),
            "decision": "approve",
        }
    )
    assert "their own run" in graph.invoke(answer, ana)["__interrupt__"][0].value["error"]
    assert (
        all("__interrupt__" in graph.invoke(None, config) for config in (ben, CONFIG))
        and project.paid() == []
    )
    assert (graph.invoke(answer, ben)["output"], project.paid()) == ("done", [899])
    with pytest.raises(handrail.InputError, match="thread_id"):
        graph.invoke({"input": "go"})


def test_a_run_goes_on_after_its_messages_are_edited_behind_a_tool_node(project):
    graph = project.one_agent().graph
    project.script(
        "clerk", call("order.query", order_id="A"), call("payment.refund", order_id="A", amount=5), say()
    )
    graph.invoke({"input": "go"}, CONFIG, interrupt_after=["clerk.tools"])
    graph.update_state(CONFIG, {"messages": [("user", "and hurry")]})
    assert (graph.invoke(None, CONFIG)["output"], project.paid()) == ("done", [5])
