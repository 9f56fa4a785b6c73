"""Whole programs that fork, start processes and exit while they use a flow."""

import subprocess
import sys
from textwrap import dedent

import pytest

FLOW = """
    flow: f
    tool: {name: payment.refund, once_per: order_id}
    step: {name: s, tool: payment.refund, args: {order_id: "{{ input }}", amount: 1}}
"""


def program(project, text):
    project.write("flow.yaml", FLOW)
    script = f"import handrail\nflow = handrail.compile('flow.yaml')\n{dedent(text)}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=90)


@pytest.mark.databases
def test_what_a_forked_child_commits_outlives_its_parents_close(project):
    done = program(
        project,
        """
        import multiprocessing
        fork = multiprocessing.get_context("fork")
        both = fork.Barrier(2)

        def child():
            flow.invoke("A")
            both.wait(), both.wait()
            flow.invoke("B", run_id="b")

        flow.invoke("first")
        process = fork.Process(target=child)
        process.start()
        both.wait(), flow.close(), both.wait()
        process.join()
        """,
    )
    flow = project.compile()
    assert flow.get("b").status == "completed", done.stderr
    assert "already taken" in flow.invoke("B").error and project.paid() == [1, 1, 1]


@pytest.mark.databases
def test_children_forked_while_runs_are_at_work_can_run_and_close(project):
    done = program(
        project,
        """
        import multiprocessing, threading, uuid
        stopping = threading.Event()

        def keep_busy():
            while not stopping.is_set():
                assert flow.invoke(uuid.uuid4().hex).status == "completed"

        def child():
            with flow:
                print(flow.invoke(uuid.uuid4().hex).status)

        flow.invoke("first")
        threading.Thread(target=keep_busy).start()
        for _ in range(6):
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start(), process.join()
        stopping.set()
        """,
    )
    assert done.stdout.split() == ["completed"] * 6 and "Traceback" not in done.stderr, done.stderr


def test_a_program_exits_with_a_stream_left_unfinished(project):
    done = program(project, "events = flow.stream('A'); next(events); raise SystemExit(7)")
    assert (done.returncode, done.stderr.count("Traceback")) == (7, 0)


@pytest.mark.parametrize("definition", ["def", "async def"])
def test_a_program_that_exits_first_finishes_its_write(project, definition):
    sleep = "time.sleep" if definition == "def" else "await asyncio.sleep"
    project.write("slow.yaml", "{flow: slow, step: {name: s, tool: pay}}")
    done = program(
        project,
        f"""
        import asyncio, threading, time
        begun = threading.Event()

        @handrail.tool(risk="write_reversible")
        {definition} pay():
            begun.set()
            {sleep}(0.5)
            return "paid"

        flow = handrail.compile("slow.yaml", tools=[pay])
        events = flow.stream("go")
        next(events)
        begun.wait()
        """,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert project.query("SELECT state FROM ledger") == [("done",)]
