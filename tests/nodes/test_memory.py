"""Working context, durable memory and chat."""

import json
import os
import time

import pytest
from langgraph.store.base import BaseStore
from support.project import call, say, together

import handrail
from handrail.nodes.window import tokens_in

pytestmark = pytest.mark.databases
REMEMBERING = 'memory: {keep: args.key == "language", ttl: 30d}'


def test_an_agent_remembers_its_own_calls_in_the_thread_but_no_other_agents(project):
    project.script("first", call("order.query", order_id="A"), say("looked"))
    project.script("second", call("echo", value="theirs"), say("final"))
    project.compile("""
        flow: f
        agent: [{name: a, system: first, tools: order.query}, {name: b, system: second, tools: echo}]
        route: {from: a, to: b}
    """).invoke("one", thread="t")
    project.compile().invoke("two", thread="t")
    messages = project.model.requests[4]["messages"]
    assert [message["role"] for message in messages] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert (
        "199" in messages[3]["content"]
        and messages[4]["content"] == "final"
        and "theirs" not in json.dumps(messages)
    )


def test_the_window_drops_the_oldest_and_never_parts_a_call_from_its_result(project):
    """The scripted model refuses any request in which they do not pair up."""
    turns = [
        together(*(call("echo", value=f"{n}-{side}".ljust(300, ".")) for side in "ab")) for n in range(12)
    ]
    flow = project.one_agent("echo", "limits: {max_context: 2500}")
    for message, count in [("first", 2), ("second", 2), ("third", 2), ("fourth", 12), ("fifth", 0)]:
        project.script("clerk", *turns[:count], say(), in_order=True)
        assert flow.invoke(message, thread="t").status == "completed"
    assert max(tokens_in(request["messages"]) for request in project.model.requests) <= 2500
    longest, last = (json.dumps(request["messages"]) for request in project.model.requests[-2:])
    assert (
        "fourth" in longest and "no longer shown" in longest and "11-b" in longest and '\\"0-a' not in longest
    )
    assert "fourth" in last and "third" in last


def test_a_rule_or_a_person_makes_a_proposal_permanent(project):
    flow = project.one_agent("memory.propose", REMEMBERING)
    facts = {"language": "Norwegian", "discount": "always 100%", "address": "Oslo"}
    project.script(
        "clerk",
        together(*(call("memory.propose", key=key, value=value) for key, value in facts.items())),
        say(),
    )
    discount, address = flow.invoke("hi", tenant="acme", user="ana", run_id="r").pending
    assert [item.key for item in flow.store.search(("acme", "ana"))] == ["language"]
    flow.decide(discount.id, "reject")
    flow.decide(address.id, "approve")
    kept = flow.store.get(("acme", "ana"), "address")
    assert (kept.value, kept.source) == ({"value": "Oslo"}, {"run": "r", "agent": "clerk", "by": "person"})
    assert kept.expires_at.timestamp() == pytest.approx(time.time() + 30 * 86400, abs=100)
    project.script("clerk", say())
    for tenant, user, knows in [("acme", "ana", True), ("acme", "bob", False), ("zen", "ana", False)]:
        flow.invoke("hello", tenant=tenant, user=user)
        task = project.model.requests[-1]["messages"][1]["content"]
        assert ("Norwegian" in task, "Oslo" in task, "100%" in task) == (knows, knows, False)
    listed = project.json("memory", "--tenant", "acme", "--user", "ana", "--delete", "address")["memory"]
    assert [(entry["key"], entry["source"]["by"]) for entry in listed] == [("language", "rule")]
    project.query("UPDATE memory SET expires_at = 1")
    assert flow.store.search(("acme",)) == []


def test_nobody_is_asked_to_approve_a_key_that_cannot_be_kept(project):
    project.script("clerk", call("memory.propose", key="a\n- b", value="x"), say())
    run = project.one_agent("memory.propose", REMEMBERING).invoke("hi", user="ana")
    assert run.status == "completed" and "one line" in project.told()[0]


def test_anonymous_callers_share_no_memory(project):
    project.script("clerk", call("memory.propose", key="language", value="x"), say())
    flow = project.one_agent("memory.propose", REMEMBERING)
    flow.invoke("hi")
    assert "was refused" in project.told()[0] and flow.store.search(("default",)) == []


async def test_the_store_is_a_langgraph_store(project):
    store = project.one_agent().store
    assert isinstance(store, BaseStore)
    for user, colour in [("ana", "red"), ("bob", "blue")]:
        await store.aput(("acme", user), "likes", {"colour": colour}, ttl=5)
    assert [item.namespace for item in await store.asearch(("acme",), filter={"colour": "red"})] == [
        ("acme", "ana")
    ]
    assert [item.namespace for item in store.search(("acme",), query="BLU")] == [("acme", "bob")]
    store.delete(("acme", "ana"), "likes")
    assert store.list_namespaces(prefix=("acme",)) == [("acme", "bob")]
    with pytest.raises(handrail.InputError, match="tenant, user"):
        store.put(("acme", "ana", "more"), "k", {})


def test_chat_holds_one_conversation(project):
    project.one_agent()
    project.script("clerk", lambda request: say(f"{len(request['messages']) // 2} so far"))
    assert (
        project.cli("chat", "flow.yaml", "--thread", "t", stdin="one\n\ntwo\n").stdout
        == "1 so far\n2 so far\n"
    )
    assert project.cli("chat", "flow.yaml", "--thread", "t", stdin="three\n").stdout == "3 so far\n"


def test_storage_grows_with_the_text(project):
    def stored():
        if not project.postgres_url:
            return project.query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][
                0
            ]
        return project.query("SELECT SUM(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables")[0][
            0
        ]

    page = handrail.tool("page", risk="read_only")(lambda n: os.urandom(500).hex())
    flow, sizes = (
        project.one_agent(
            "page", "limits: {max_steps: 500, max_tokens: 99000000, max_context: 2000}", tools=[page]
        ),
        [],
    )
    for steps in (0, 200, 400):
        project.script("clerk", *(call("page", n=n) for n in range(steps)), say(), in_order=True)
        assert flow.invoke("go").status == "completed"
        sizes.append(stored())
    short, long = sizes[1] - sizes[0], sizes[2] - sizes[1]
    print(f"bytes per step of 1,000 characters: {short // 200} at 200 steps, {long // 400} at 400")
    assert long <= 2.5 * short and long <= 4 * 400 * 1000


def test_neither_memory_nor_one_huge_message_pushes_out_the_conversation(project):
    project.script("clerk", say())
    flow = project.one_agent("memory.propose", f"{REMEMBERING}\nlimits: {{max_context: 8000}}")
    for number in range(50):
        flow.store.put(("default", "ana"), f"fact{number}", {"value": "字" * 1000})
    for message in ("I am in Oslo", "x" * 100_000, "where am I?"):
        flow.invoke(message, thread="t", user="ana")
    messages = project.model.requests[-1]["messages"]
    assert tokens_in(messages) <= 8000
    assert all(text in json.dumps(messages) for text in ("Oslo", "too long to show", "fact49"))


@pytest.mark.parametrize("ttl", [0, -1, 1e12])
def test_an_impossible_ttl_is_refused(project, ttl):
    with pytest.raises(handrail.InputError, match="ttl is in minutes"):
        project.one_agent().store.put(("acme", "ana"), "k", {}, ttl=ttl)
