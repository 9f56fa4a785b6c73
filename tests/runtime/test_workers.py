"""Real worker processes on PostgreSQL. `make chaos-test` runs the chaos test at full size."""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter

import pytest
from support.project import HANDRAIL, call, say, wait_until

import handrail

pytestmark = pytest.mark.databases("postgres")
IS_FULL = bool(os.environ.get("HANDRAIL_FULL_CHAOS_TEST"))
LARGE = call("payment.refund", order_id="B", amount=899)


def start_worker(project, *options):
    log = project.enter_context((project.folder / "workers.log").open("a"))
    worker = project.enter_context(
        subprocess.Popen([*HANDRAIL, "worker", "flow.yaml", *options], stdout=log, stderr=log)
    )
    project.callback(worker.kill)
    return worker


def statuses(project):
    return dict(project.query("SELECT status, COUNT(*) FROM runs GROUP BY 1"))


@pytest.mark.databases("sqlite")
def test_without_postgresql_it_says_so(project):
    with pytest.raises(handrail.ConfigError, match="needs a postgresql://"):
        project.one_agent().submit("hi")
    assert "needs a postgresql://" in project.cli("worker", "flow.yaml", expect=1).stderr


def test_a_worker_runs_what_is_submitted_and_expires_requests_by_itself(project):
    project.script("clerk", LARGE, say())
    flow = project.one_agent(more="tool: {name: payment.refund, approval_timeout: 1s}")
    assert (
        flow.submit("go", run_id="r") == flow.submit("go", run_id="r") and flow.get("r").status == "received"
    )
    flow.cancel(project.json("run", "flow.yaml", "never mind", "--submit")["run_id"])
    start_worker(project)
    wait_until(lambda: flow.get("r").status == "completed")
    assert "Nobody approved" in project.told()[0] and (project.paid(), len(project.model.requests)) == ([], 2)


def test_a_run_whose_tool_is_gone_says_so_and_stays_resumable(project):
    project.script("clerk", say())
    extra = handrail.tool("extra", risk="read_only")(lambda: None)
    flow = project.one_agent("extra", tools=[extra])
    flow.submit("go", run_id="r")
    project.one_agent()
    start_worker(project)
    assert "no tool 'extra'" in wait_until(lambda: flow.get("r").error)
    project.query("UPDATE runs SET created_at = 1, due_at = 1")
    wait_until(lambda: flow.get("r").status == "failed_retryable")
    assert flow.resume("r").status == "completed"


def test_a_run_from_a_newer_deployment_waits_for_one_of_its_workers(project):
    project.monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", "3")
    project.script("clerk", say())
    extra = handrail.tool("extra", risk="read_only")(lambda: None)
    flow = project.one_agent("extra", tools=[extra])
    flow.submit("go", run_id="r")
    other = project.one_agent()
    start_worker(project)
    wait_until(lambda: flow.get("r").error)
    stopping = threading.Event()
    newer = threading.Thread(target=flow.work, args=[stopping])
    newer.start()
    try:
        wait_until(lambda: flow.get("r").status == "completed")
        with pytest.raises(handrail.ConfigError, match="already a worker"):
            other.work(stopping)
    finally:
        stopping.set()
        newer.join()


def test_concurrency_is_limited_per_worker_and_per_tenant(project):
    project.script("clerk", call("gate.wait"), say())
    flow = project.one_agent("gate.wait")
    for tenant in ["big"] * 6 + ["small", "other", "last"]:
        flow.submit("go", tenant=tenant)

    def at_work(count):
        wait_until(lambda: len(project.effects()) >= count)
        time.sleep(1.5)
        return Counter(
            tenant for (tenant,) in project.query("SELECT tenant FROM runs WHERE status <> 'received'")
        )

    start_worker(project, "--concurrency", "3", "--per-tenant", "2")
    assert at_work(3).total() == 3
    start_worker(project, "--concurrency", "3", "--per-tenant", "2")
    assert at_work(5) == {"big": 2, "small": 1, "other": 1, "last": 1}
    project.write("open", "")
    wait_until(lambda: statuses(project) == {"completed": 9})


def test_sigterm_finishes_short_runs_takes_no_new_ones_and_hands_long_ones_back(project):
    project.script("clerk", call("gate.wait"), say())
    project.script("clerk", say() | {"delay": 600}, say(), message="long", in_order=True)
    flow = project.one_agent("gate.wait")
    for name in ("short", "long"):
        flow.submit(name, run_id=name)
    worker = start_worker(project, "--grace", "4")
    wait_until(lambda: len(project.model.requests) == 2 and project.effects())
    worker.terminate()
    time.sleep(1)
    flow.submit("late", run_id="late")
    project.write("open", "")
    assert worker.wait(60) == 0
    assert [flow.get(name).status for name in ("short", "long", "late")] == [
        "completed",
        "received",
        "received",
    ]
    start_worker(project)
    wait_until(lambda: statuses(project) == {"completed": 3})


@pytest.mark.timeout(1800 if IS_FULL else 300)
def test_chaos_pays_nothing_twice_and_forks_no_history(project, cluster):
    total, lease, chance = 2000 if IS_FULL else 120, 5 if IS_FULL else 3, random.Random(5)
    project.monkeypatch.setenv("HANDRAIL_LEASE_SECONDS", str(lease))
    project.write(
        "bank.py",
        """
        import asyncio, tools
        async def refund(order_id: str):
            await asyncio.sleep(0.1)
            tools.record("payment.refund", order_id=order_id)
            await asyncio.sleep(0.1)
    """,
    )
    project.model.delay = 0.1
    project.script("triage", call("order.query", order_id="A"), say())
    project.script(
        "payer",
        lambda request: call("pay", order_id=request["messages"][1]["content"].split()[0]),
        call("flag.set", on=True),
        say(),
    )
    flow = project.compile("""
        flow: refunds
        tool: {name: pay, python: "bank.py:refund", risk: write_irreversible, approval: false}
        agent: [{name: triage, system: triage, tools: order.query}, {name: payer, system: payer, tools: [pay, flag.set]}]
        route: {from: triage, to: payer}
    """)
    for number in range(total):
        flow.submit(f"order-{number}", run_id=f"order-{number}", tenant=f"t{number % 5}")
    options = ["--concurrency", "10" if IS_FULL else "3"]
    workers = [start_worker(project, *options) for _ in range(4)]

    def kill():
        victim = chance.randrange(1, 4)
        workers[victim].kill()
        workers[victim] = start_worker(project, *options)

    def pause():
        workers[0].send_signal(signal.SIGSTOP)
        time.sleep(lease * 2)
        workers[0].send_signal(signal.SIGCONT)

    def restart_database():
        cluster.stop()
        cluster.start()

    troubles = [kill, restart_database, kill, pause] + [
        kill,
        kill,
        restart_database,
        kill,
        pause,
        kill,
    ] * IS_FULL
    for number, trouble in enumerate(troubles, 1):
        wait_until(
            lambda number=number: (
                len(project.effects("payment.refund")) >= total * number / (len(troubles) + 2)
            ),
            200,
        )
        trouble()
    wait_until(lambda: statuses(project).keys() <= {"completed", "waiting_human"}, 600 if IS_FULL else 120)

    paid = Counter(args["order_id"] for args in project.effects("payment.refund"))
    runs = [flow.get(f"order-{number}") for number in range(total)]
    assert max(paid.values()) == 1 and all(paid[run.run_id] for run in runs if run.status == "completed")
    assert {request.kind for run in runs for request in run.pending} <= {"outcome_unknown"}
    assert project.query("SELECT 1 FROM checkpoints GROUP BY thread_id, parent_id HAVING COUNT(*) > 1") == []
    ((taken_over,),) = project.query("SELECT COUNT(*) FROM audit WHERE outcome = 'taken over'")
    print(
        f"{statuses(project)}; {len(paid)} refunds; {taken_over} take-overs; {Counter(t.__name__ for t in troubles)}"
    )
    assert taken_over and workers[0].poll() is None
