import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.graph import START, StateGraph
from support.project import call, say, wait_until

import handrail
from handrail.checkpointers.saver import SqlSaver
from handrail.storage.location import open_database

pytestmark = pytest.mark.databases


@pytest.fixture
def database(project):
    database = open_database(project.url)
    yield database
    database.close()


async def test_the_saver_passes_langgraphs_conformance_suite(database):
    @checkpointer_test(name="SqlSaver")
    async def saver():
        yield SqlSaver(database)

    report = await validate(saver)
    assert [failure for outcome in report.results.values() for failure in outcome.failures] == []
    assert report.passed_all_base() and sum(outcome.tests_passed for outcome in report.results.values()) >= 58


@pytest.mark.parametrize(
    "channel", [operator.add, DeltaChannel(lambda old, new: old + [x for w in new for x in w])]
)
def test_the_saver_keeps_history_and_forks_of_any_graph(database, channel):
    State = TypedDict("State", {"seen": Annotated[list, channel]})  # noqa: UP013
    builder = StateGraph(State).add_sequence(
        [(name, lambda _, name=name: {"seen": [name]}) for name in "abc"]
    )
    graph, config = (
        builder.add_edge(START, "a").compile(SqlSaver(database)),
        {"configurable": {"thread_id": "t"}},
    )
    graph.invoke({"seen": ["in"]}, config)
    history = list(builder.compile(SqlSaver(database)).get_state_history(config))
    assert ["".join(state.values["seen"]) for state in history[:4]] == ["inabc", "inab", "ina", "in"]
    fork = graph.update_state(history[2].config, {"seen": ["!"]})
    assert "".join(graph.invoke(None, fork)["seen"]) == "ina!bc"
    assert "".join(graph.get_state(history[0].config).values["seen"]) == "inabc"


def test_each_message_is_stored_once_even_across_a_pause(project):
    flow = project.one_agent("echo, payment.refund")
    turns = [call("echo", value=n) | {"say": f"thought-{n}-"} for n in range(10)]
    project.script("clerk", *turns[:5], call("payment.refund", order_id="B", amount=899), *turns[5:], say())
    project.compile().decide(flow.invoke("go").pending[0].id, "approve")
    assert [project.stored().count(f"thought-{n}-") for n in range(10)] == [1] * 10


async def test_one_failing_job_does_not_take_its_batch_with_it(database):
    def insert(tx, number):
        tx.execute("INSERT INTO flows VALUES (?, '')", [str(number)])
        return 1 / number

    outcomes = await asyncio.gather(*(database.write(insert, n) for n in (1, 0, 2)), return_exceptions=True)
    assert outcomes[::2] == [1, 0.5] and isinstance(outcomes[1], ZeroDivisionError)
    assert database.read_now(lambda tx: tx.execute("SELECT digest FROM flows ORDER BY 1").fetchall()) == [
        ("1",),
        ("2",),
    ]


def test_commits_are_synced(project, database):
    question, answer = (
        ("SHOW synchronous_commit", "on") if project.postgres_url else ("PRAGMA synchronous", 2)
    )
    assert database.read_now(lambda tx: tx.execute(question).fetchone()) == (answer,)


def test_a_database_that_cannot_be_used_is_named(project):
    flow = project.one_agent("echo")
    project.script("clerk", say())
    flow.invoke("hi")
    project.query("INSERT INTO handrail_schema VALUES (99)")
    with pytest.raises(handrail.StorageError, match="schema version 99, from a newer Handrail"):
        project.compile().invoke("hi")
    with pytest.raises(handrail.StorageError, match=r"notes\.txt: file is not a database"):
        project.compile(db=project.write("notes.txt", "dear diary" * 100)).invoke("hi")
    with pytest.raises(handrail.ConfigError, match="'mysql' database URL") as raised:
        project.compile(db="mysql://root:hunter2@db/runs")
    assert "hunter2" not in str(raised.value)


async def test_an_owner_that_was_taken_over_writes_nothing_more(project):
    first = project.one_agent("gate.wait, payment.refund", "tool: {name: payment.refund, repeatable: true}")
    project.script("clerk", call("gate.wait"), call("payment.refund", order_id="A", amount=199), say())
    original = asyncio.create_task(first.ainvoke("go", run_id="r"))
    await asyncio.to_thread(wait_until, project.effects)
    second = project.compile()
    with pytest.raises(handrail.ConflictError, match="held by another process"):
        await second.aresume("r")
    takeover = asyncio.create_task(second.aresume("r", force=True))
    await asyncio.to_thread(wait_until, lambda: len(project.effects()) == 2)
    project.write("open", "")
    with pytest.raises(handrail.ConflictError, match="taken over"):
        await original
    assert ((await takeover).status, project.paid()) == ("completed", [199])
    assert project.query("SELECT COUNT(*) FROM checkpoints GROUP BY parent_id HAVING COUNT(*) > 1") == []


def test_a_waiting_run_finishes_on_its_own_text_under_todays_tool_rules(project):
    project.script(
        "clerk", *(call("payment.refund", order_id=o, amount=n) for o, n in [("B", 899), ("A", 199)]), say()
    )
    waiting = project.one_agent().invoke("go")
    deployed = project.compile("""
        flow: test
        tool: {name: payment.refund, allow: args.amount > 500}
        agent: {name: renamed, system: someone else, tools: payment.refund}
    """)
    assert deployed.decide(waiting.pending[0].id, "approve").results == {"clerk": "done"}
    assert project.paid() == [899] and "`args.amount > 500` is not met" in project.told()[1]


def test_a_run_whose_tool_is_gone_says_so_and_stays_answerable(project):
    project.script("clerk", call("payment.refund", order_id="B", amount=899), say())
    request = project.one_agent().invoke("go").pending[0]
    tools = (project.folder / "tools.py").read_text()
    project.write("tools.py", tools.replace('@tool("payment.refund"', '@tool("payment.other"'))
    with pytest.raises(handrail.ConfigError, match=r"no tool 'payment\.refund'"):
        project.one_agent("echo").decide(request.id, "approve")
    project.write("tools.py", tools)
    assert project.compile().decide(request.id, "approve").status == "completed"
