"""`flow.graph`, used as any LangGraph graph is."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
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
    flow.graph.update_state(CONFIG, {"run_id": privileged.run_id})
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
